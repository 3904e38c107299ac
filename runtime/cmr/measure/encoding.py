"""Tokenizes twin files for a saved model, with every check that needs no weights."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from transformers import AutoConfig, AutoTokenizer

from ....spec.chats import Side, Twin
from ....spec.errors import InputError
from ....spec.kinds.cmr.method import Decision
from ....spec.phrases import one_line
from ..calls import can_read_calls
from ..training.data import stop_tokens
from ..training.student import ModelSource
from ..tree import Tokens
from ..twins import ChatEncoder, EncodedFamily, context_length
from .checkpoints import Checkpoint, Place


@dataclass(frozen=True)
class Rendering:
    """How twins become tokens, and which decision is read after them."""

    chat_template: str | None  # the text of one to use in place of the tokenizer's
    template_kwargs: Mapping[str, Any]
    decision: Decision


class EncodedFile(NamedTuple):
    path: Path
    twins: Sequence[Twin]
    family: EncodedFamily
    starts: list[Tokens]  # where sampling starts, for each of `family.sides`
    reads_calls: bool  # the decision is to call, in a format that `read_markup` knows

    @property
    def places(self) -> list[str]:
        """The file and line of each of `family.sides`."""
        return [twin.where for twin in self.twins] * (2 if self.family.neg else 1)


class EncodedModel:
    """A checkpoint's tokenizer, and the twins in its tokens. Raises InputError."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        tokenizer: Place,
        files: Mapping[Path, Sequence[Twin]],
        rendering: Rendering,
    ) -> None:
        self.checkpoint, self.name = checkpoint, one_line(checkpoint.name)
        self.source = ModelSource(*checkpoint.model)
        self.tokenizer: Any = ModelSource(*tokenizer).load(AutoTokenizer)
        if rendering.chat_template:
            self.tokenizer.chat_template = rendering.chat_template
        config = self.source.load(AutoConfig).get_text_config()
        self.stop_tokens = stop_tokens(self.tokenizer, config, self.source)
        self._encoder = ChatEncoder(
            self.tokenizer, rendering.template_kwargs, context_length(config)
        )
        try:
            self.files = [self._encode(*each, rendering.decision) for each in files.items()]
        except InputError as error:
            raise InputError(f"{self.name} cannot be measured on these twins:\n{error}") from None
        used = (each for file in self.files for each in (*file.family.sides, file.family.tokens))
        if max(map(max, used)) >= config.vocab_size:
            raise InputError(
                f"The tokenizer of {one_line(tokenizer.name)} gives tokens that {self.name} does "
                "not have. Give that model's own as --tokenizer."
            )

    def text_of(self, tokens: Sequence[int]) -> str:
        return self.tokenizer.decode(list(tokens), clean_up_tokenization_spaces=False)

    def require_room(self, new_tokens: int) -> None:
        """Refuse samples of this length that would pass the model's context length."""
        limit = self._encoder.max_length
        for file in (each for each in self.files if each.family.point.kind == "call"):
            length, where = max(zip(map(len, file.starts), file.places, strict=True))
            if limit and length + new_tokens > limit:
                raise InputError(
                    f"{where}: {length} tokens and a sample of {new_tokens} pass the context "
                    f"length of {self.name}, {limit}. Lower --max-new-tokens, or give --samples 0."
                )

    def require_alike(self, other: "EncodedModel") -> None:
        """Refuse to compare margins that are read after other tokens, or are of other tokens."""
        both = f"{self.name} and {other.name}"
        for ours, theirs in zip(self.files, other.files, strict=True):
            for where, a, b in zip(
                ours.places, ours.family.sides, theirs.family.sides, strict=True
            ):
                if self.text_of(a) != other.text_of(b):
                    raise InputError(
                        f"{where}: the chat templates of {both} render this twin differently, "
                        "which would pass for drift. Give one for both as --chat-template."
                    )
                if a != b:
                    raise InputError(
                        f"{where}: the tokenizers of {both} split this twin differently, so their "
                        "margins cannot be paired. Measure each model on its own."
                    )
            if ours.family.point != theirs.family.point:
                raise InputError(
                    f"{one_line(str(ours.path))}: {both} decide at different tokens, "
                    f"{ours.family.point} and {theirs.family.point}. Give one template for both as "
                    "--chat-template, or measure each model on its own."
                )

    def _encode(self, path: Path, twins: Sequence[Twin], decision: Decision) -> EncodedFile:
        family = self._encoder.encode_family(path, decision, pos_only=True)
        if family.point.kind != "call":
            return EncodedFile(path, twins, family, family.sides, reads_calls=False)
        # A call may follow text, so a sample is the whole turn.
        sides: list[Side] = [twin.pos for twin in twins]
        sides += [twin.neg for twin in twins if family.neg and twin.neg]
        starts = [self._encoder.encode(side) for side in sides]
        is_known = can_read_calls(self._encoder, sides[0], family.point)
        return EncodedFile(path, twins, family, starts, is_known)
