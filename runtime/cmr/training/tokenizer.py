"""Loads what turns chats into a saved model's tokens, and its completions into text."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from transformers import AutoConfig, AutoTokenizer, GenerationConfig

from ....spec.errors import InputError
from ..tree import Tokens
from ..twins import ChatEncoder, context_length
from .student import ModelSource


class ModelTokenizer:
    """A model's tokenizer, configuration, chat encoder and stop tokens. Loads no weights."""

    def __init__(
        self,
        model: ModelSource,
        tokenizer: ModelSource,
        chat_template: str | None,  # the text of one to use in place of the tokenizer's
        template_kwargs: Mapping[str, Any],
    ) -> None:
        self.tokenizer: Any = tokenizer.load(AutoTokenizer)
        if chat_template:
            self.tokenizer.chat_template = chat_template
        self.config = model.load(AutoConfig).get_text_config()
        self.encoder = ChatEncoder(self.tokenizer, template_kwargs, context_length(self.config))
        self.stop_tokens = self._stop_tokens(model)

    def text_of(self, completion: Tokens) -> str:
        """Decode a completion without its stop token. Other special tokens may be call tags."""
        said = [token for token in completion if token not in self.stop_tokens]
        return self.tokenizer.decode(said, clean_up_tokenization_spaces=False)

    def _stop_tokens(self, model: ModelSource) -> frozenset[int]:
        declared = getattr(self.config, "eos_token_id", None)
        with suppress(InputError):  # a model need not have this file
            declared = model.load(GenerationConfig).eos_token_id or declared
        listed = declared if isinstance(declared, list) else [declared]
        if tokens := [it for it in (self.tokenizer.eos_token_id, *listed) if it is not None]:
            return frozenset(tokens)
        raise InputError(f"{model.name} has no end-of-sequence token, so no completion would end.")
