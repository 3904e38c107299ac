"""Tokenizes twins up to their decision, and refuses those whose margin would be meaningless."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Any

from ...spec.chats import Side, Twin, read_twins
from ...spec.chats.rows import Object, as_function
from ...spec.errors import InputError
from ...spec.phrases import counted, one_line
from .tree import Tokens

END_OF_CALL = "</tool_call>"
MAX_CAUSES = 20
# Some templates print the date, which would move the margins overnight.
_FIXED_DATE = (
    "{% macro strftime_now(form) %}{{ form"
    + "".join(f" | replace('%{code}', '{datetime(2025, 1, 1):%{code}}')" for code in "YymdbBaAHMS")
    + " }}{% endmacro %}\n"
)
_LENGTH_KEYS = ("max_position_embeddings", "max_seq_len", "max_sequence_length", "context_length")


@dataclass(frozen=True)
class EncodedFamily:
    token: int  # the decision token
    pos: list[Tokens]  # one sequence per twin
    neg: list[Tokens] | None  # given whenever every row has one, even if `pos_only`
    pos_only: bool  # the common margin is that of the positive side alone

    @property
    def sides(self) -> list[Tokens]:
        """Every sequence: the positive sides, then any negative ones."""
        return [*self.pos, *(self.neg or ())]

    def sequences(self, twins: Iterable[int] | None = None) -> list[Tokens]:
        """The sides in the common margins of `twins` (by default all): pos, neg, pos, neg, ..."""
        sides = [self.pos] if self.pos_only or self.neg is None else [self.pos, self.neg]
        chosen = range(len(self.pos)) if twins is None else twins
        return [side[twin] for twin in chosen for side in sides]


@dataclass(frozen=True)
class ChatEncoder:
    """Renders and tokenizes chats with a tokenizer's chat template. Raises InputError."""

    tokenizer: Any
    template_kwargs: Mapping[str, Any]
    max_length: int | None = None  # of a twin's side, in tokens

    def render(self, side: Side, reply: Object | None = None) -> str:
        """The chat's text through `reply` or its prefix calls, or else the generation prompt."""
        if not self.tokenizer.chat_template:
            raise InputError("the tokenizer has no chat template. Supply one as chat_template.")
        if side.prefix_calls:
            reply = call_turn(side.prefix_calls, side.prefix_content)
        tools = side.tools or None
        try:
            return self.tokenizer.apply_chat_template(
                [*side.messages, reply] if reply else side.messages,
                tools=tools,
                add_generation_prompt=not reply,
                tokenize=False,
                chat_template=_FIXED_DATE + self.tokenizer.get_chat_template(tools=tools),
                **self.template_kwargs,
            )
        except Exception as error:  # a template is a program, and may fail in any way
            raise InputError(f"the chat template fails: {one_line(str(error))[:300]}") from None

    def encode(self, side: Side) -> Tokens:
        """The tokens up to the decision. The template alone supplies the special ones."""
        text = self.render(side)
        if side.prefix_calls:
            # The tools' instructions may hold the tag too, so it is not enough to find one.
            before = self.render(replace(side, prefix_calls=[]))
            if text.count(END_OF_CALL) <= before.count(END_OF_CALL):
                raise InputError(
                    f"the chat template renders no {END_OF_CALL} for prefix_calls. "
                    "Use a template that ends each call with it."
                )
            text = text[: text.rindex(END_OF_CALL) + len(END_OF_CALL)]
        return tuple(self.tokenizer.encode(text, add_special_tokens=False, verbose=False))

    def encode_family(self, path: Path, decision_token: str, *, pos_only: bool) -> EncodedFamily:
        """Tokenize a twin file. One error lists every problem, each at its first line."""
        places: dict[str, list[str]] = defaultdict(list)
        token, encoded = 0, []
        try:
            token = token_id(self.tokenizer, decision_token)
        except InputError as error:
            places[str(error)].append(one_line(str(path)))
        for twin in read_twins(path):
            try:
                if twin.neg is None and not pos_only:
                    raise InputError("there is no neg side. Add one, or make the family pos_only.")
                encoded.append(self._encode_twin(twin))
            except InputError as error:
                places[str(error)].append(twin.where)
        if places:
            raise InputError(_report(places))
        has_neg = all(len(sides) == 2 for sides in encoded)
        neg = [sides[1] for sides in encoded] if has_neg else None
        return EncodedFamily(token, [sides[0] for sides in encoded], neg, pos_only)

    def _encode_twin(self, twin: Twin) -> list[Tokens]:
        encoded = []
        for name, side in (("pos", twin.pos), ("neg", twin.neg)):
            if side is None:
                continue
            self.check_tools_rendered(side)
            self._check_not_thinking(side)
            encoded.append(tokens := self.encode(side))
            if not tokens:
                raise InputError(f"the chat template renders nothing for {name}.")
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

    def check_tools_rendered(self, side: Side) -> None:
        """Refuse a template whose text is the same without the tools, or without the calls."""
        text = self.render(side)
        plain = [{key: turn[key] for key in turn if key != "tool_calls"} for turn in side.messages]
        without = {"tools": replace(side, tools=[]), "tool calls": replace(side, messages=plain)}
        for part, stripped in without.items():
            try:
                is_dropped = stripped != side and self.render(stripped) == text
            except InputError:  # it cannot do without them
                continue
            if is_dropped:
                raise InputError(
                    f"the chat template drops the {part}, so the model never sees them. "
                    "Supply a chat_template that renders them."
                )

    def _check_not_thinking(self, side: Side) -> None:
        """Refuse a prompt that opens a think block, or that `enable_thinking: false` changes."""
        if side.prefix_calls:
            return
        text = self.render(side)
        off = replace(self, template_kwargs={**self.template_kwargs, "enable_thinking": False})
        is_on = off.template_kwargs != self.template_kwargs and off.render(side) != text
        if is_on or text.rstrip().endswith("<think>"):
            raise InputError(
                "thinking is on in the rendered prompt, so the first token decides nothing. Set "
                "enable_thinking: false in chat_template_kwargs, or use a template that does not "
                "think."
            )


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


def token_id(tokenizer: Any, text: str) -> int:
    """The id of the single token that spells `text`. Raises InputError if there is none."""
    # On its own, a text may gain a leading space that it does not have after the prompt.
    listed = tokenizer.convert_tokens_to_ids(text)
    if listed is not None and tokenizer.decode([listed]) == text:
        return listed
    pieces = tokenizer.encode(text, add_special_tokens=False)
    texts = [tokenizer.decode([piece]) for piece in pieces]
    if texts == [text]:
        return pieces[0]
    first = next(filter(None, texts), "")
    fix = "Choose the token that the decision opens with."
    if text.startswith(("“", "\N{LEFT SINGLE QUOTATION MARK}")):
        fix = "Write it in straight quotes: curly ones are part of the text."
    elif first and text.startswith(first):
        fix = f"Try {first!r}, its first, if nothing else that the model writes opens with that."
    found = f"{len(pieces)} tokens" if len(pieces) > 1 else "not a token"
    raise InputError(f"the decision token {text!r} is {found} of this tokenizer. {fix}")


def call_turn(calls: Iterable[Object], content: str = "") -> Object:
    """An assistant's turn that makes these calls."""
    return {"role": "assistant", "content": content, "tool_calls": list(map(as_function, calls))}


def _report(places: Mapping[str, list[str]]) -> str:
    lines = [
        f"{first}: {cause}" + (f" Likewise {counted(len(rest), 'more line')}." if rest else "")
        for cause, (first, *rest) in places.items()
    ]
    if unlisted := sum(map(len, list(places.values())[MAX_CAUSES:])):
        lines[MAX_CAUSES:] = [f"... and {counted(unlisted, 'more line')}."]
    return "\n".join(lines)
