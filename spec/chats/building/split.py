"""Divides rows between training and held-out files, keeping linked ones together."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from ...errors import InputError
from ..rows import Object
from .example import SourceRow, hash_uniform, user_turns
from .words import tool_identity, words

_LONG_TURN = 6  # words; a shorter turn, such as "yes please", links no chats
_FEWEST_GROUPS = 2  # on a side, so that it has a tool to swap in
_FEWEST_CHATS = 4  # with one tool or id, for it to count as common to the chats

# Rows that share a link (a tool, an id or a request) form a group. Its smallest link is hashed to
# choose its side. Tools sort first, since new rows change them least.
_TOOL, _ID, _REQUEST = range(3)
Link = tuple[int, str]


@dataclass(frozen=True)
class Split:
    training: list[SourceRow]
    held_out: list[SourceRow]
    common_tools: list[str]  # offered in most chats, and so on both sides


def split(rows: list[SourceRow], *, share: float, seed: int, share_tools: bool) -> Split:
    """Holds out about `share` of the groups of linked rows."""
    common_tools = _common([row.chat_tools for row in rows if row.chat_tools])
    common_ids = _common([(row.id,) if row.id else () for row in rows if row.chat_tools])
    # What most chats have, such as one agent's tools, cannot be held out, and so links nothing.
    ignored = {(_TOOL, tool_identity(name)) for name in common_tools}
    ignored |= {(_ID, each) for each in common_ids}
    groups = _groups(
        [[link for link in _links(row, share_tools) if link not in ignored] for row in rows]
    )
    draws = {group: hash_uniform(seed, "split", f"{group[0]} {group[1]}") for group in set(groups)}
    if len(draws) < 2:
        fix = "Add rows." if share_tools else "Add rows, or pass --share-tools."
        raise InputError(
            f"No row can be held out: all are linked by their ids, requests or tools. {fix}"
        )
    ((largest, size),) = Counter(groups).most_common(1)
    if size > len(rows) / 2:
        draws[largest] = 1.0  # a group with most of the rows is for training
    fewest = min(_FEWEST_GROUPS, len(draws) // 2)
    count = sum(number < share for number in draws.values())
    count = min(max(count, fewest), len(draws) - fewest)
    held_out = set(sorted(draws, key=lambda group: (draws[group], group))[:count])
    sides: tuple[list[SourceRow], list[SourceRow]] = ([], [])
    for row, group in zip(rows, groups, strict=True):
        sides[group in held_out].append(row)
    return Split(*sides, common_tools)


def _common(of_chats: list[tuple[str, ...]]) -> list[str]:
    counts = Counter(name for names in of_chats for name in names)
    fewest = max(_FEWEST_CHATS, len(of_chats) // 2 + 1)
    return sorted(name for name, count in counts.items() if count >= fewest)


def _links(row: SourceRow, share_tools: bool) -> Iterator[Link]:
    if not share_tools:
        yield from ((_TOOL, tool_identity(name)) for name in row.own_tools)
    if row.id is not None:
        yield _ID, row.id
    for messages in row.requests:
        yield from request_links(messages)


def request_links(messages: list[Object], *, last_only: bool = False) -> list[Link]:
    """A chat's links: its user turns together and each long one, without case or punctuation."""
    turns = [_plain(turn) for turn in user_turns(messages)]
    whole = " ".join(filter(None, turns))
    turns = turns[-1:] if last_only else turns
    significant = [turn for turn in turns if turn.count(" ") + 1 >= _LONG_TURN]
    return [(_REQUEST, each) for each in (whole, *significant)]


@lru_cache(maxsize=2048)  # each turn of a chat repeats those before it
def _plain(turn: str) -> str:
    return " ".join(words(turn))


def _groups(links_of_rows: list[list[Link]]) -> list[Link]:
    """Union-find: for each row, the smallest link that is connected to its own."""
    parent: dict[Link, Link] = {}

    def root(link: Link) -> Link:
        while (above := parent.setdefault(link, link)) != link:
            parent[link] = parent[above]
            link = above
        return link

    for links in links_of_rows:
        roots = [root(link) for link in links]
        parent.update(dict.fromkeys(roots, min(roots)))
    return [root(links[0]) for links in links_of_rows]
