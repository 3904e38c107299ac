"""Divides examples between training and held-out files, keeping linked ones together."""

from collections import Counter
from collections.abc import Iterator

from ...errors import InputError
from ..rows import Object
from .example import Example, hash_uniform, names_of, user_turns
from .words import tool_identity, words

_LONG_TURN = 6  # words; a shorter turn, such as "yes please", links no chats
_FEWEST_GROUPS = 2  # on a side, so that it has a tool to swap in

# Rows that share a link (a tool, an id or a request) form a group. Its smallest link is hashed to
# choose its side. Tools sort first, since new rows change them least.
_TOOL, _ID, _REQUEST = range(3)
Link = tuple[int, str]


def split(
    examples: list[Example], *, share: float, seed: int, share_tools: bool
) -> tuple[list[Example], list[Example]]:
    """The training examples and the held-out ones, which are about `share` of the groups."""
    groups = _groups([list(_links(example, share_tools)) for example in examples])
    draws = {group: hash_uniform(seed, "split", f"{group[0]} {group[1]}") for group in set(groups)}
    if len(draws) < 2:
        fix = "Add rows." if share_tools else "Add rows, or pass --share-tools."
        raise InputError(
            f"No row can be held out: all are linked by their ids, requests or tools. {fix}"
        )
    ((largest, size),) = Counter(groups).most_common(1)
    if size > len(examples) / 2:
        draws[largest] = 1.0  # a group with most of the rows is for training
    fewest = min(_FEWEST_GROUPS, len(draws) // 2)
    count = sum(number < share for number in draws.values())
    count = min(max(count, fewest), len(draws) - fewest)
    held_out = set(sorted(draws, key=lambda group: (draws[group], group))[:count])
    sides: tuple[list[Example], list[Example]] = ([], [])
    for example, group in zip(examples, groups, strict=True):
        sides[group in held_out].append(example)
    return sides


def own_tools(example: Example) -> tuple[str, ...]:
    """The tools that belong to an example's side: those it needs, or if none, those it offers."""
    return example.needed or names_of(example.side.tools)


def _links(example: Example, share_tools: bool) -> Iterator[Link]:
    if not share_tools:
        yield from ((_TOOL, tool_identity(name)) for name in own_tools(example))
    if example.id is not None:
        yield _ID, example.id
    yield from request_links(example.side.messages)
    if example.vague_messages:
        yield from request_links(example.vague_messages)


def request_links(messages: list[Object]) -> list[Link]:
    """A chat's links: its user turns together and each long one, without case or punctuation."""
    turns = [words(turn) for turn in user_turns(messages)]
    whole = [word for turn in turns for word in turn]
    significant = [turn for turn in turns if len(turn) >= _LONG_TURN]
    return [(_REQUEST, " ".join(each)) for each in (whole, *significant)]


def _groups(links_of_examples: list[list[Link]]) -> list[Link]:
    """Union-find: for each example, the smallest link that is connected to its own."""
    parent: dict[Link, Link] = {}

    def root(link: Link) -> Link:
        while (above := parent.setdefault(link, link)) != link:
            parent[link] = parent[above]
            link = above
        return link

    for links in links_of_examples:
        roots = [root(link) for link in links]
        parent.update(dict.fromkeys(roots, min(roots)))
    return [root(links[0]) for links in links_of_examples]
