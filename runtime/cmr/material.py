"""An arm's input files as tokens. Whatever the tokenizer can refuse is refused here."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from transformers import AutoConfig, AutoTokenizer, GenerationConfig

from ...spec.chats import Chat, Prompt, Side, read_chats, read_prompts, read_twins
from ...spec.cmr_settings import CmrSettings
from ...spec.errors import InputError
from ..user_code import blame
from .losses import Example
from .reward import CALL_TAG, load_reward
from .sampling import until_stop
from .student import Source
from .tree import Tokens
from .twins import Family, check_tools_rendered, context_length, encode, encode_family


@dataclass(frozen=True)
class Question:
    row: Prompt
    tokens: Tokens


class Material:
    """Loads the model's tokenizer and configuration, but not its weights."""

    def __init__(self, settings: CmrSettings, base: Path, source: Source) -> None:
        self._settings, self._base = settings, base
        self.tokenizer: Any = source.load(AutoTokenizer)
        if settings.chat_template:
            template = base / settings.chat_template
            self.tokenizer.chat_template = template.read_text(encoding="utf-8-sig")
        config = source.load(AutoConfig).get_text_config()
        self._context = context_length(config)
        if (settings.training.layers or 0) > config.num_hidden_layers:
            raise InputError(
                f"training.layers is {settings.training.layers}, but {settings.model} has only "
                f"{config.num_hidden_layers}."
            )
        self.stop_tokens = _stop_tokens(self.tokenizer, config, source)
        self.measured = {
            name: self.family(twins.held_out, twins.decision_token, pos_only=twins.pos_only)
            for name, twins in settings.twins.items()
        }
        self.prompts = self._questions(settings.prompts)
        self.held_out_prompts = self._questions(settings.held_out_prompts)
        self.reward = load_reward(settings.reward, base)
        self.opener = self._opener()

    def family(self, path: str, decision_token: str, *, pos_only: bool) -> Family:
        return encode_family(
            self.tokenizer,
            self._base / path,
            decision_token=decision_token,
            pos_only=pos_only,
            template_kwargs=self._settings.chat_template_kwargs,
            context_length=self._context,
        )

    def demonstrations(self) -> list[Example]:
        warmup = self._settings.warmup
        chats = read_chats(self._base / warmup.data) if warmup else []
        return [self._demonstration(chat) for chat in chats]

    def text_of(self, completion: Tokens) -> str:
        """Special tokens stay, since a call's tags may be among them."""
        said = [token for token in completion if token not in self.stop_tokens]
        return self.tokenizer.decode(said, clean_up_tokenization_spaces=False)

    def _opener(self) -> int:
        """The token that opens a call: that of the first family that decides at a turn's start."""
        for name, twins in self._settings.twins.items():
            if not read_twins(self._base / twins.held_out)[0].pos.prefix_calls:
                return self.measured[name].token
        return self.tokenizer.encode(CALL_TAG, add_special_tokens=False)[0]

    def _questions(self, path: str) -> list[Question]:
        room = self._settings.training.max_new_tokens
        return [
            Question(row, self._encode(row.side, room, row.where))
            for row in read_prompts(self._base / path)
        ]

    def _encode(self, side: Side, room: int, where: str) -> Tokens:
        options = self._settings.chat_template_kwargs
        with blame(f"{where}: the chat template"):
            check_tools_rendered(self.tokenizer, side, options, where)
            tokens = encode(self.tokenizer, side, options)
        if self._context and len(tokens) + room > self._context:
            raise InputError(
                f"{where}: {len(tokens)} tokens and a completion of {room} pass the model's "
                f"context length of {self._context}. Shorten or remove the row."
            )
        return tokens

    def _demonstration(self, chat: Chat) -> Example:
        def render(*turns: dict[str, Any]) -> str:
            return self.tokenizer.apply_chat_template(
                [*chat.side.messages, *turns],
                tools=chat.side.tools or None,
                tokenize=False,
                add_generation_prompt=not turns,
                **self._settings.chat_template_kwargs,
            )

        with blame(f"{chat.where}: the chat template"):
            prompt, whole = render(), render(chat.reply)
        reply = whole.removeprefix(prompt)
        called = [call["function"]["name"] for call in chat.reply.get("tool_calls", [])]
        if reply in (whole, "") or not all(name in reply for name in called):
            raise InputError(
                f"{chat.where}: the chat template does not render the last turn, with its calls, "
                "as a continuation of the prompt. Set chat_template to one that does."
            )
        tokens = self.tokenizer.encode(reply, add_special_tokens=False)
        completion = until_stop(tokens, self.stop_tokens)
        return Example(self._encode(chat.side, len(completion), chat.where), completion, 1.0)


def _stop_tokens(tokenizer: Any, config: Any, source: Source) -> frozenset[int]:
    declared = getattr(config, "eos_token_id", None)
    with suppress(InputError):  # a model need not have this file
        declared = source.load(GenerationConfig).eos_token_id or declared
    tokens = {tokenizer.eos_token_id, *(declared if isinstance(declared, list) else [declared])}
    if tokens == {None}:
        raise InputError(f"{source.name} has no end-of-sequence token, so no completion would end.")
    return frozenset(tokens - {None})
