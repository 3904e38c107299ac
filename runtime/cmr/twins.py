"""Turns twins into the tokens up to their decision, and refuses those that would mislead."""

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
class Family:
    token: int
    pos: list[Tokens]
    neg: list[Tokens] | None  # given whenever every row has one, even if `pos_only`
    pos_only: bool

    @property
    def sides(self) -> list[Tokens]:
        """All that is measured: the positive sides, then any negative ones."""
        return [*self.pos, *(self.neg or ())]

    def sequences(self, twins: Iterable[int] | None = None) -> list[Tokens]:
        """Twin by twin, the sides that make up the common margin. By default of all twins."""
        sides = [self.pos] if self.pos_only or self.neg is None else [self.pos, self.neg]
        chosen = range(len(self.pos)) if twins is None else twins
        return [side[twin] for twin in chosen for side in sides]


def context_length(config: Any) -> int | None:
    """The longest sequence that a model's configuration allows, if it states one."""
    text = config.get_text_config()
    return next((length for key in _LENGTH_KEYS if (length := getattr(text, key, None))), None)


def encode(tokenizer: Any, side: Side, template_kwargs: Mapping[str, Any]) -> Tokens:
    """The tokens up to the decision. The template alone supplies the special ones."""
    text = render(tokenizer, side, template_kwargs)
    if side.prefix_calls:
        # The tools' instructions may hold the tag too, so it is not enough to find one.
        before = render(tokenizer, replace(side, prefix_calls=[]), template_kwargs)
        if text.count(END_OF_CALL) <= before.count(END_OF_CALL):
            raise InputError(
                f"the chat template renders no {END_OF_CALL} for prefix_calls. "
                "Use a template that ends each call with it."
            )
        text = text[: text.rindex(END_OF_CALL) + len(END_OF_CALL)]
    return tuple(tokenizer.encode(text, add_special_tokens=False, verbose=False))


def check_tools_rendered(
    tokenizer: Any, side: Side, template_kwargs: Mapping[str, Any], where: str
) -> None:
    with located(where):
        _check_rendered(tokenizer, side, template_kwargs)


@contextmanager
def located(where: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{where}: {error}") from None


def token_id(tokenizer: Any, text: str) -> int:
    """The one token that is `text`."""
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


def encode_family(
    tokenizer: Any,
    path: Path,
    *,
    decision_token: str,
    pos_only: bool,
    template_kwargs: Mapping[str, Any],
    context_length: int | None,
) -> Family:
    """Read a twin file. One error gives every cause, each at the first line that shows it."""
    places: dict[str, list[str]] = defaultdict(list)
    token, encoded = 0, []
    try:
        token = token_id(tokenizer, decision_token)
    except InputError as error:
        places[str(error)].append(one_line(str(path)))
    for twin in read_twins(path):
        try:
            if twin.neg is None and not pos_only:
                raise InputError("there is no neg side. Add one, or make the family pos_only.")
            encoded.append(_encode_twin(tokenizer, twin, template_kwargs, context_length))
        except InputError as error:
            places[str(error)].append(twin.where)
    if places:
        raise InputError(_report(places))
    has_neg = all(len(sides) == 2 for sides in encoded)
    neg = [sides[1] for sides in encoded] if has_neg else None
    return Family(token, [sides[0] for sides in encoded], neg, pos_only)


def calling(calls: Iterable[Object], content: str = "") -> Object:
    """An assistant's turn that makes these calls."""
    return {"role": "assistant", "content": content, "tool_calls": list(map(as_function, calls))}


def _encode_twin(
    tokenizer: Any, twin: Twin, template_kwargs: Mapping[str, Any], limit: int | None
) -> list[Tokens]:
    encoded = []
    for name, side in (("pos", twin.pos), ("neg", twin.neg)):
        if side is None:
            continue
        _check_rendered(tokenizer, side, template_kwargs)
        _check_not_thinking(tokenizer, side, template_kwargs)
        encoded.append(tokens := encode(tokenizer, side, template_kwargs))
        if not tokens:
            raise InputError(f"the chat template renders nothing for {name}.")
        if limit is not None and len(tokens) > limit:
            raise InputError(
                f"{name} has {len(tokens)} tokens, past the model's context length of {limit}. "
                "Shorten it, or remove the twin."
            )
    if len(encoded) == 2 and encoded[0] == encoded[1]:
        raise InputError(
            "pos and neg render alike, so the model cannot tell them apart. Make them differ in "
            "something that the chat template shows."
        )
    return encoded


def render(
    tokenizer: Any, side: Side, template_kwargs: Mapping[str, Any], reply: Object | None = None
) -> str:
    """Up to the assistant's turn, or with it if there is a reply or the side has made calls."""
    if not tokenizer.chat_template:
        raise InputError("the tokenizer has no chat template. Supply one as chat_template.")
    if side.prefix_calls:
        reply = calling(side.prefix_calls, side.prefix_content)
    try:
        return tokenizer.apply_chat_template(
            [*side.messages, reply] if reply else side.messages,
            tools=side.tools or None,
            add_generation_prompt=not reply,
            tokenize=False,
            chat_template=_FIXED_DATE + tokenizer.get_chat_template(tools=side.tools or None),
            **template_kwargs,
        )
    except Exception as error:  # a template is a program, and may fail in any way
        raise InputError(f"the chat template fails: {one_line(str(error))[:300]}") from None


def _check_rendered(tokenizer: Any, side: Side, template_kwargs: Mapping[str, Any]) -> None:
    """A template drops whatever can be taken away without changing its text."""
    text = render(tokenizer, side, template_kwargs)
    plain = [{key: turn[key] for key in turn if key != "tool_calls"} for turn in side.messages]
    without = {"tools": replace(side, tools=[]), "tool calls": replace(side, messages=plain)}
    for part, stripped in without.items():
        try:
            is_dropped = stripped != side and render(tokenizer, stripped, template_kwargs) == text
        except InputError:  # it cannot do without them
            continue
        if is_dropped:
            raise InputError(
                f"the chat template drops the {part}, so the model never sees them. "
                "Supply a chat_template that renders them."
            )


def _check_not_thinking(tokenizer: Any, side: Side, template_kwargs: Mapping[str, Any]) -> None:
    """A template opens the think block itself, or has a switch that is on until it is set."""
    if side.prefix_calls:
        return
    text = render(tokenizer, side, template_kwargs)
    switched_off = {**template_kwargs, "enable_thinking": False}
    is_on = switched_off != template_kwargs and render(tokenizer, side, switched_off) != text
    if is_on or text.rstrip().endswith("<think>"):
        raise InputError(
            "thinking is on in the rendered prompt, so the first token decides nothing. Set "
            "enable_thinking: false in chat_template_kwargs, or use a template that does not think."
        )


def _report(places: Mapping[str, list[str]]) -> str:
    lines = [
        f"{first}: {cause}" + (f" Likewise {counted(len(rest), 'more line')}." if rest else "")
        for cause, (first, *rest) in places.items()
    ]
    if unlisted := sum(map(len, list(places.values())[MAX_CAUSES:])):
        lines[MAX_CAUSES:] = [f"... and {counted(unlisted, 'more line')}."]
    return "\n".join(lines)
