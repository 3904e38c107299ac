"""Tool swap: the same request, without a tool that can serve it."""

from bisect import bisect_left
from dataclasses import dataclass

from ..rows import Object, Side, canonical
from .example import Example, Unusable, draw, name_of, to_line, user_turns
from .split import own_tools
from .words import tool_topics, topics

_MAX_TRIES = 200  # for each tool that is replaced

# A tool that searches the web or runs commands may serve any request.
_OPEN_ENDED = topics(
    "answer bash browser calculator cmd command execute google internet python query question "
    "script shell sql terminal url web wikipedia"
)


@dataclass(frozen=True)
class _Spare:
    place: float
    tool: Object
    topics: frozenset[str]
    size: int


class Spares:
    """The tools of one side of the split, on a ring.

    A request takes the first unrelated ones after its own place, so new rows change few twins.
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
            _Spare(draw(seed, "ring", key), tool, tool_topics(tool), len(to_line(tool)))
            for key, tool in tools.items()
        )
        narrow = (spare for spare in spares if spare.topics and not spare.topics & _OPEN_ENDED)
        self._ring = sorted(narrow, key=lambda spare: spare.place)

    def swap(self, example: Example) -> tuple[Side, Side]:
        """Replaces each tool that is needed or may be, and keeps the number of tools."""
        pos = example.side
        if example.other_tools is not None:
            return pos, Side(pos.messages, example.other_tools)
        needed = set(example.needed)
        told = " ".join(turn["content"] for turn in pos.messages if turn["role"] != "user")
        if any(name in told for name in needed if not name.isalpha()):
            raise Unusable("the system prompt or an earlier reply names the tool")

        subject = subject_of(example)
        room = self._max_characters - len(to_line(pos.to_row()))
        taken = {name_of(tool) for tool in pos.tools}
        request = canonical(pos.messages)
        start = draw(self._seed, "swap", request)
        tools = []
        for tool in pos.tools:
            if name_of(tool) in needed or may_serve(tool, subject):
                room += len(to_line(tool))
                spare = self._first_after(start, subject, taken, room)
                room -= spare.size
                taken.add(name_of(spare.tool))
                start = draw(self._seed, "swap", repr(start))
                tools.append(spare.tool)
            else:
                tools.append(tool)
        return pos, Side(pos.messages, tools)

    def _first_after(
        self, place: float, subject: frozenset[str], taken: set[str], room: int
    ) -> _Spare:
        first = bisect_left(self._ring, place, key=lambda spare: spare.place)
        for step in range(min(_MAX_TRIES, len(self._ring))):
            spare = self._ring[(first + step) % len(self._ring)]
            unrelated = spare.topics.isdisjoint(subject)
            if unrelated and spare.size <= room and name_of(spare.tool) not in taken:
                return spare
        raise Unusable("its side of the split has too few unrelated tools")


def subject_of(example: Example) -> frozenset[str]:
    """The topics of a request and of the tools that it needs."""
    request = topics(" ".join(user_turns(example.side.messages)))
    return request.union(*map(tool_topics, example.needed_tools))


def may_serve(tool: Object, subject: frozenset[str]) -> bool:
    about = tool_topics(tool)
    return not about or not about.isdisjoint(subject) or not about.isdisjoint(_OPEN_ENDED)
