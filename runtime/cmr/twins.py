"""Tokenizes twins up to their decision, and refuses those whose margin would be meaningless."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ...spec.chats import Side, Twin, read_twins
from ...spec.errors import InputError
from ...spec.kinds.cmr.method import Decision
from ...spec.phrases import counted
from .decisions import DecisionPoint, Located, Opening, after_calls
from .template import ChatTemplate
from .tree import Tokens

MAX_CAUSES = 20
_LENGTH_KEYS = ("max_position_embeddings", "max_seq_len", "max_sequence_length", "context_length")


@dataclass(frozen=True)
class EncodedFamily:
    point: DecisionPoint
    pos: list[Tokens]  # one sequence per twin, up to the decision
    neg: list[Tokens] | None  # given whenever every row has one, even if `pos_only`
    pos_only: bool  # the common margin is that of the positive side alone

    @property
    def tokens(self) -> Tokens:
        """The decision's tokens."""
        return self.point.tokens

    @property
    def sides(self) -> list[Tokens]:
        """Every sequence: the positive sides, then any negative ones."""
        return [*self.pos, *(self.neg or ())]

    def sequences(self, twins: Iterable[int] | None = None) -> list[Tokens]:
        """The sides in the common margins of `twins` (by default all): pos, neg, pos, neg, ..."""
        sides = [self.pos] if self.pos_only or self.neg is None else [self.pos, self.neg]
        chosen = range(len(self.pos)) if twins is None else twins
        return [side[twin] for twin in chosen for side in sides]


class ChatEncoder:
    """Tokenizes prompts and twins with a tokenizer's chat template. Raises InputError."""

    def __init__(
        self, tokenizer: Any, template_kwargs: Mapping[str, Any], max_length: int | None = None
    ) -> None:
        self.template = ChatTemplate(tokenizer, template_kwargs)
        self.max_length = max_length  # of a twin's side, in tokens
        self._openings: dict[tuple[str, bool], Opening] = {}
        self._located: dict[tuple[Opening, Decision], Located] = {}

    def encode(self, side: Side) -> Tokens:
        """The prompt's tokens. Refuses a template that drops the side's tools or earlier calls."""
        text = self.template.prompt(side)
        plain = [{key: turn[key] for key in turn if key != "tool_calls"} for turn in side.messages]
        without = {"tools": replace(side, tools=[]), "tool calls": replace(side, messages=plain)}
        for part, stripped in without.items():
            try:
                is_dropped = stripped != side and self.template.prompt(stripped) == text
            except InputError:  # it cannot do without them
                continue
            if is_dropped:
                raise InputError(
                    f"the chat template drops the {part}, so the model never sees them. "
                    "Supply a chat_template that renders them."
                )
        return self.template.encode(text)

    def opening(self, side: Side) -> Opening:
        """How the turn after `side` opens. Refuses a prompt after which the model thinks."""
        situation = (side.messages[-1]["role"], bool(side.tools))
        if situation not in self._openings:
            self._openings[situation] = Opening(self.template, side)
        return self._openings[situation]

    def encode_family(self, path: Path, decision: Decision, *, pos_only: bool) -> EncodedFamily:
        """Tokenize a twin file. One error lists every problem, each at its first line."""
        places: dict[str, list[str]] = defaultdict(list)
        points: list[DecisionPoint] = []  # the first side's, which all must share
        encoded = []
        for twin in read_twins(path):
            try:
                if twin.neg is None and not pos_only:
                    raise InputError("there is no neg side. Add one, or make the family pos_only.")
                encoded.append(self._encode_twin(twin, decision, points))
            except InputError as error:
                places[str(error)].append(twin.where)
        if places:
            raise InputError(_report(places))
        has_neg = all(len(sides) == 2 for sides in encoded)
        neg = [sides[1] for sides in encoded] if has_neg else None
        return EncodedFamily(points[0], [sides[0] for sides in encoded], neg, pos_only)

    def _encode_twin(
        self, twin: Twin, decision: Decision, points: list[DecisionPoint]
    ) -> list[Tokens]:
        encoded = []
        for name, side in (("pos", twin.pos), ("neg", twin.neg)):
            if side is None:
                continue
            if not (prompt := self.encode(side)):
                raise InputError(f"the chat template renders nothing for {name}.")
            lead, point = self._locate(side, decision)
            points[:] = points or [point]
            if (point.kind, point.tokens) != (points[0].kind, points[0].tokens):
                raise InputError(
                    f"{name} is decided by {point}, but the file's first side by {points[0]}. "
                    "Give each decision a family of its own."
                )
            encoded.append(tokens := prompt + lead)
            if (limit := self.max_length) is not None and len(tokens) > limit:
                raise InputError(
                    f"{name} has {len(tokens)} tokens, past the model's context length of {limit}. "
                    "Shorten it, or remove the twin."
                )
        if len(encoded) == 2 and encoded[0] == encoded[1]:
            raise InputError(
                "pos and neg render alike, so the model cannot tell them apart. Make them differ "
                "in something that the chat template shows."
            )
        return encoded

    def _locate(self, side: Side, decision: Decision) -> Located:
        opening = self.opening(side)
        if side.prefix_calls:
            return after_calls(self.template.turn(side), side, decision)
        if (opening, decision) not in self._located:
            self._located[opening, decision] = opening.locate(decision)
        return self._located[opening, decision]


def context_length(config: Any) -> int | None:
    """The longest sequence that a model's configuration allows, if it states one."""
    text = config.get_text_config()
    return next((length for key in _LENGTH_KEYS if (length := getattr(text, key, None))), None)


@contextmanager
def located(where: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{where}: {error}") from None


def _report(places: Mapping[str, list[str]]) -> str:
    lines = [
        f"{first}: {cause}" + (f" Likewise {counted(len(rest), 'more line')}." if rest else "")
        for cause, (first, *rest) in places.items()
    ]
    if unlisted := sum(map(len, list(places.values())[MAX_CAUSES:])):
        lines[MAX_CAUSES:] = [f"... and {counted(unlisted, 'more line')}."]
    return "\n".join(lines)
