"""Makes `swap` twins, whose negative side offers no tool that may serve the request."""

import re
from bisect import bisect_left
from collections import Counter
from dataclasses import dataclass

from ..lines import Unusable
from ..rows import Object, Side, canonical, name_of, names_of, to_line
from .example import Example, calls_in, hash_uniform
from .words import tool_topics, topics

_MAX_TRIES = 200  # for each tool that is replaced

# A tool that searches the web or runs commands may serve any request.
_OPEN_ENDED = topics(
    "answer bash browser calculator cmd command execute google internet python query question "
    "script shell sql terminal url web wikipedia"
)
_NAMESPACE = re.compile(r"__|\.")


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
        # Examples share their tools, so each object is written out once.
        own = {
            id(tool): tool
            for example in examples
            for names in [set(example.own_tools)]
            for tool in example.side.tools
            if name_of(tool) in names
        }
        tools = {canonical(tool): tool for tool in own.values()}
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

        try:
            return pos, self._with_spares(example)
        except Unusable:
            if example.reply is None or len(pos.tools) == len(needed):
                raise
            return _within_own_tools(example, self._seed)

    def _with_spares(self, example: Example) -> Side:
        pos, subject = example.side, request_topics(example)
        serving = _serving(example, subject)
        room = self._max_characters - len(to_line(pos.to_row()))
        taken = {name_of(tool) for tool in pos.tools}
        request = canonical(pos.messages)
        start = hash_uniform(self._seed, "swap", request)
        tools = []
        for tool in pos.tools:
            if name_of(tool) in serving:
                room += len(to_line(tool))
                spare = self._first_after(start, subject, taken, room)
                room -= spare.size
                taken.add(name_of(spare.tool))
                start = hash_uniform(self._seed, "swap", repr(start))
                tools.append(spare.tool)
            else:
                tools.append(tool)
        return Side(pos.messages, tools)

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


def _within_own_tools(example: Example, seed: int) -> tuple[Side, Side]:
    """A twin for an agent that has no tools to spare: both sides offer only some of its own.

    The negative side offers those that cannot serve. On the positive side the needed tools stand
    in for some of these, so that the number of tools does not tell the sides apart.
    """
    messages, needed = example.side.messages, example.needed_tools
    # A word that most tools have, as in `customer_id`, relates none, unless it names one needed.
    counts = Counter(topic for tool in example.side.tools for topic in tool_topics(tool))
    fewest = max(3, len(example.side.tools) // 2 + 1)
    common = {topic for topic, count in counts.items() if count >= fewest}
    common -= topics(" ".join(_NAMESPACE.split(name)[-1] for name in example.needed))
    serving = _serving(example, request_topics(example) - common)
    idle = [tool for tool in example.side.tools if name_of(tool) not in serving]
    called = set(names_of(calls_in(messages)))
    slots = [index for index, tool in enumerate(idle) if name_of(tool) not in called]
    if len(slots) < len(needed):
        raise Unusable(
            "the chat's other tools may serve the request too. Add a source with unrelated tools"
        )
    draw = repr(hash_uniform(seed, "swap", canonical(messages)))
    slots.sort(key=lambda index: hash_uniform(seed, draw, name_of(idle[index])))
    stand_ins = dict(zip(slots, needed, strict=False))
    tools = [stand_ins.get(index, tool) for index, tool in enumerate(idle)]
    return Side(messages, tools), Side(messages, idle)


def _serving(example: Example, subject: frozenset[str]) -> set[str]:
    """The names of the tools that the negative side must not offer."""
    related = (name_of(tool) for tool in example.side.tools if may_serve(tool, subject))
    serving = {*example.needed, *example.used_later, *related}
    if not serving.isdisjoint(names_of(calls_in(example.side.messages))):
        raise Unusable("an earlier turn called a tool that may serve the request")
    return serving


def request_topics(example: Example) -> frozenset[str]:
    """The topics of the needed tools, and of what the user has said since the last result."""
    said = []
    for message in reversed(example.side.messages):
        if message["role"] == "tool":
            break
        if message["role"] == "user":
            said.append(message["content"])
    return topics(" ".join(said)).union(*map(tool_topics, example.needed_tools))


def may_serve(tool: Object, subject: frozenset[str]) -> bool:
    about = tool_topics(tool)
    return not about or not about.isdisjoint(subject) or not about.isdisjoint(_OPEN_ENDED)
