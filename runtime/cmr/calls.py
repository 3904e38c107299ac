"""Tells which of a model's samples are calls, and whether the decision token opens those."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple

from ...spec.chats.markup import read_markup
from .decisions import CALL_TAG, Opening
from .tree import Tokens


class CallStart(NamedTuple):
    """The tokens with which a call may begin after one prompt."""

    decisions: Sequence[Tokens]  # through the deciding token
    marks: Sequence[Tokens]  # through the call's first mark, which is later if white space decides
    is_readable: bool  # `read_markup` knows the format. If not, a mark alone shows a call


def call_start(opening: Opening, as_text: Sequence[Tokens]) -> CallStart:
    """How the template begins a call. If it marks none, calls are text, and begin as `as_text`."""
    decode = opening.tokenizer.decode
    if opening.call is None:
        texts = map(decode, as_text)
        is_known = all(CALL_TAG.startswith(it) or read_markup(it).begins_call for it in texts)
        return CallStart(as_text, as_text, is_known)
    turn, end = opening.calling_turns[0], len(opening.call)
    while not decode(turn[end - 1 : end]).strip():
        end += 1
    return CallStart([opening.call], [turn[:end]], read_markup(decode(turn)).begins_call)


def count_calls(
    samples: Iterable[Tokens],
    start: CallStart,
    text_of: Callable[[Tokens], str],
    stop_tokens: Collection[int],
) -> Counter[str]:
    """Count one prompt's `samples`, the `calls` among them, and those `opened` by the decision.

    Of the others, `strays` take the decision and go on otherwise, and `cut_off` ones did not end.
    """
    counts: Counter[str] = Counter()
    for sample in samples:
        decides, is_marked = (
            any(sample[: len(each)] == each for each in starts)
            for starts in (start.decisions, start.marks)
        )
        counts["samples"] += 1
        if read_markup(text_of(sample)).begins_call or (is_marked and not start.is_readable):
            counts["calls"] += 1
            counts["opened"] += decides
            continue
        is_cut_off = sample[-1] not in stop_tokens
        may_yet_call = is_marked or any(each[: len(sample)] == sample for each in start.marks)
        counts["cut_off"] += is_cut_off
        counts["strays"] += decides and not (is_cut_off and may_yet_call)
    return counts
