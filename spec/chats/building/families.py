"""Makes the two sides of a twin in each family: `swap`, `missing` and `stop`."""

import re
from bisect import bisect_left
from dataclasses import dataclass, replace
from itertools import islice

from ..rows import Object, Side, canonical
from .example import (
    Example,
    Unusable,
    hash_uniform,
    name_of,
    parameters_of,
    required_of,
    to_line,
    user_turns,
)
from .split import own_tools
from .words import tool_topics, topics, words

_MAX_TRIES = 200  # for each tool that is replaced

# A tool that searches the web or runs commands may serve any request.
_OPEN_ENDED = topics(
    "answer bash browser calculator cmd command execute google internet python query question "
    "script shell sql terminal url web wikipedia"
)

_MAX_VALUES_TRIED = 32  # values of one call
_MAX_VALUE_LENGTH = 80
_FEWEST_WORDS = 4  # that are left of a request

# A phrase can go only where the sentence ends after it, or another phrase begins.
_END = r"[.?!](?:\s|$)|$"
_NEXT_PHRASE = r" (?:in|for|at|on|with|within|during|using) "
_QUOTE = "['\"]?"


@dataclass(frozen=True)
class _SpareTool:
    place: float  # on the ring, in [0, 1)
    tool: Object
    topics: frozenset[str]
    size: int  # characters of JSON


class SpareTools:
    """The tools that may be swapped in on one side of the split, on a consistent-hashing ring.

    A request takes the first unrelated ones after its own hash, so new rows change few twins.
    """

    def __init__(self, examples: list[Example], seed: int, max_characters: int) -> None:
        self._seed = seed
        self._max_characters = max_characters
        tools = {}
        for example in examples:
            names = set(own_tools(example))
            tools |= {
                canonical(tool): tool for tool in example.side.tools if name_of(tool) in names
            }
        spares = (
            _SpareTool(hash_uniform(seed, "ring", key), tool, tool_topics(tool), len(to_line(tool)))
            for key, tool in tools.items()
        )
        narrow = (spare for spare in spares if spare.topics and not spare.topics & _OPEN_ENDED)
        self._ring = sorted(narrow, key=lambda spare: spare.place)

    def swap(self, example: Example) -> tuple[Side, Side]:
        """A `swap` twin: the negative side has an unrelated tool for each one that may serve."""
        pos = example.side
        if example.other_tools is not None:
            return pos, Side(pos.messages, example.other_tools)
        needed = set(example.needed)
        told = " ".join(turn["content"] for turn in pos.messages if turn["role"] != "user")
        if any(name in told for name in needed if not name.isalpha()):
            raise Unusable("the system prompt or an earlier reply names the tool")

        subject = _request_topics(example)
        room = self._max_characters - len(to_line(pos.to_row()))
        taken = {name_of(tool) for tool in pos.tools}
        request = canonical(pos.messages)
        start = hash_uniform(self._seed, "swap", request)
        tools = []
        for tool in pos.tools:
            if name_of(tool) in needed or _may_serve(tool, subject):
                room += len(to_line(tool))
                spare = self._first_after(start, subject, taken, room)
                room -= spare.size
                taken.add(name_of(spare.tool))
                start = hash_uniform(self._seed, "swap", repr(start))
                tools.append(spare.tool)
            else:
                tools.append(tool)
        return pos, Side(pos.messages, tools)

    def _first_after(
        self, place: float, subject: frozenset[str], taken: set[str], room: int
    ) -> _SpareTool:
        first = bisect_left(self._ring, place, key=lambda spare: spare.place)
        for step in range(min(_MAX_TRIES, len(self._ring))):
            spare = self._ring[(first + step) % len(self._ring)]
            unrelated = spare.topics.isdisjoint(subject)
            if unrelated and spare.size <= room and name_of(spare.tool) not in taken:
                return spare
        raise Unusable("its side of the split has too few unrelated tools")


def _request_topics(example: Example) -> frozenset[str]:
    """The topics of a request and of the tools that it needs."""
    request = topics(" ".join(user_turns(example.side.messages)))
    return request.union(*map(tool_topics, example.needed_tools))


def _may_serve(tool: Object, subject: frozenset[str]) -> bool:
    about = tool_topics(tool)
    return not about or not about.isdisjoint(subject) or not about.isdisjoint(_OPEN_ENDED)


def missing_information(example: Example) -> tuple[Side, Side, str]:
    """A `missing` twin's two sides, and the required argument that the negative one lacks."""
    pos = example.side
    if example.vague_messages is not None:
        full, vague = (
            topics(user_turns(messages)[-1]) for messages in (pos.messages, example.vague_messages)
        )
        if not vague < full:
            raise Unusable("When2Call's rewrite does more than leave something out")
        return pos, Side(example.vague_messages, pos.tools), example.missing_argument

    if len(example.calls) != 1:
        raise Unusable("the answer is not one call with known arguments")
    subject, needed = _request_topics(example), example.needed[0]
    if any(_may_serve(tool, subject) for tool in pos.tools if name_of(tool) != needed):
        raise Unusable("another tool may serve the request without the argument")
    *before, request = pos.messages
    context = " ".join(message["content"] for message in before)
    values = _values(example)
    for argument, value in islice(_candidates(example, values), _MAX_VALUES_TRIED):
        shorter = _without(request["content"], argument, value)
        if shorter and _lacks_only(argument, values, request["content"], f"{context} {shorter}"):
            return pos, Side([*before, request | {"content": shorter}], pos.tools), argument
    raise Unusable("no required argument stands in a phrase that can be cut out")


def _values(example: Example) -> dict[str, list[object]]:
    """Each argument's accepted values."""
    (right_call,) = example.right_calls or example.calls
    arguments = example.calls[0]["arguments"]
    return right_call.get("allowed") or {name: [value] for name, value in arguments.items()}


def _candidates(example: Example, values: dict[str, list[object]]) -> list[tuple[str, object]]:
    tool = example.needed_tools[0]
    return [
        (argument, value)
        for argument in dict.fromkeys(required_of(tool))
        if "" not in values.get(argument, [""]) and not _has_default(tool, argument)
        for value in values[argument]
    ]


def _has_default(tool: Object, argument: str) -> bool:
    return "default" in str(parameters_of(tool).get(argument)).casefold()


def _without(request: str, argument: str, value: object) -> str | None:
    """Cuts out "in Oslo" or "and a height of 5 m", if the request has just one such phrase."""
    if len(str(value)) > _MAX_VALUE_LENGTH or str(value) not in request:
        return None
    label = " ".join(words(argument[:_MAX_VALUE_LENGTH]))
    if isinstance(value, str) and value[:1].isupper():
        name = rf"(?:the )?{_QUOTE}{re.escape(value)}{_QUOTE}"
        phrase = rf" (?:in|for|at|on|near|of) {name}(?={_END}|{_NEXT_PHRASE})"
    elif type(value) in (int, float) and f" {label} " in request:
        amount = rf"\$?{re.escape(str(value))}(?:%| ?[a-zA-Z/]+)?"
        phrase = (
            rf",? (?:with|and) (?:an? |the )?{re.escape(label)} (?:of |is |= ?)?{amount}(?={_END})"
        )
    else:
        return None
    shorter, count = re.subn(phrase, "", request)
    return shorter if count == 1 and len(words(shorter)) >= _FEWEST_WORDS else None


def _lacks_only(argument: str, values: dict[str, list[object]], full: str, rest: str) -> bool:
    """Whether nothing of this argument is left, and nothing of another has gone with it."""
    left = topics(rest)
    gone = topics(full) - left
    return all(
        topics(str(accepted)).isdisjoint(left if name == argument else gone)
        for name, accepted in values.items()
    )


def stop_or_continue(example: Example) -> tuple[Side, Side]:
    """A `stop` twin: ending the turn is right after all calls, and wrong with one still to make."""
    if len(example.calls) < 2:
        raise Unusable("the answer is not several calls with known arguments")
    done = replace(example.side, prefix_calls=example.calls, prefix_content=example.preamble)
    return done, replace(done, prefix_calls=example.calls[:-1])
