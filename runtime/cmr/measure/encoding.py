"""Tokenizes twin files for a saved model, with every check that needs no weights."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from ....spec.chats import Side, Twin
from ....spec.errors import InputError
from ....spec.kinds.cmr.method import Decision
from ....spec.phrases import one_line
from ..calls import CallStart, call_start
from ..training.student import ModelSource
from ..training.tokenizer import ModelTokenizer
from ..tree import Tokens
from ..twins import EncodedFamily
from .checkpoints import Checkpoint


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
    calls: list[CallStart]  # after each of `starts`, if the decision is to call

    @property
    def places(self) -> list[str]:
        """The file and line of each of `family.sides`."""
        return [twin.where for twin in self.twins] * (2 if self.family.neg else 1)


class EncodedModel(ModelTokenizer):
    """A checkpoint's tokenizer, and the twins in its tokens. Raises InputError."""

    def __init__(
        self, checkpoint: Checkpoint, files: Mapping[Path, Sequence[Twin]], rendering: Rendering
    ) -> None:
        self.checkpoint, self.name = checkpoint, one_line(checkpoint.name)
        self.source, tokenizer = ModelSource(*checkpoint.model), ModelSource(*checkpoint.tokenizer)
        super().__init__(self.source, tokenizer, rendering.chat_template, rendering.template_kwargs)
        try:
            self.files = [self._encode(*each, rendering.decision) for each in files.items()]
        except InputError as error:
            raise InputError(f"{self.name} cannot be measured on these twins:\n{error}") from None
        used = (each for file in self.files for each in (*file.family.sides, file.family.tokens))
        if max(map(max, used)) >= self.config.vocab_size:
            raise InputError(
                f"The tokenizer of {one_line(tokenizer.name)} gives tokens that {self.name} does "
                "not have. Give that model's own as --tokenizer."
            )

    def require_room(self, new_tokens: int) -> None:
        """Refuse samples of this length that would pass the model's context length."""
        limit = self.encoder.max_length
        for file in (each for each in self.files if each.calls):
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
                if self.tokenizer.decode(a) != other.tokenizer.decode(b):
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
        family = self.encoder.encode_family(path, decision, pos_only=True)
        if family.point.kind != "call":
            return EncodedFile(path, twins, family, family.sides, [])
        # A call may follow text, so a sample is the whole turn.
        sides: list[Side] = [twin.pos for twin in twins]
        sides += [twin.neg for twin in twins if family.neg and twin.neg]
        starts = [self.encoder.encode(side) for side in sides]
        calls = []
        for side, start, whole in zip(sides, starts, family.sides, strict=True):
            decisions = [(*whole[len(start) :], token) for token in family.tokens]
            calls.append(call_start(self.encoder.opening(side), decisions))
        return EncodedFile(path, twins, family, starts, calls)


def encode_models(
    checkpoints: Mapping[str, Checkpoint],
    files: Mapping[Path, Sequence[Twin]],
    rendering: Rendering,
    new_tokens: int,
) -> dict[str, EncodedModel]:
    """The twins for each model, which all must read alike, with room for samples of this length."""
    models = {role: EncodedModel(each, files, rendering) for role, each in checkpoints.items()}
    for model in models.values():
        model.require_room(new_tokens)
    for model, other in pairwise(models.values()):
        model.require_alike(other)
    return models
