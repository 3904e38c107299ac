"""Counts, lists and users' text within a sentence."""

from collections.abc import Iterable


def plural(noun: str, count: int) -> str:
    """The noun as it stands after `count`: `seed` or `seeds`."""
    return noun if count == 1 else f"{noun}s"


def counted(count: int, noun: str) -> str:
    """`1 seed` or `1,000 seeds`."""
    return f"{count:,} {plural(noun, count)}"


def listed(items: Iterable[object], most: int = 6) -> str:
    """`a, b, c` without repeats, or `a, b and 5 more` if there are more than `most`."""
    distinct = list(dict.fromkeys(map(str, items)))
    rest = f" and {len(distinct) - most:,} more" if len(distinct) > most else ""
    return ", ".join(distinct[:most]) + rest


def joined(items: Iterable[object], most: int = 8) -> str:
    """As `listed`, but for running text: `a, b and c`, in at most `most` parts."""
    distinct = list(dict.fromkeys(map(str, items)))
    if len(distinct) > most:
        return listed(distinct, most - 1)
    return " and ".join(filter(None, [", ".join(distinct[:-1]), *distinct[-1:]]))


def shortened(text: str, most: int, tail: int = 0) -> str:
    """At most `most` characters, with `…` for what is cut out before the last `tail`."""
    return text if len(text) <= most else f"{text[: most - tail - 1]}…{text[len(text) - tail :]}"


def quoted(value: object) -> str:
    """A user's value as Python writes it, short enough for a message."""
    return shortened(repr(value), 70)


def one_line(text: str) -> str:
    """The text with line breaks and all else that a terminal would act on escaped."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def printable(text: str) -> str:
    """As `one_line`, but with the line breaks kept."""
    return "\n".join(map(one_line, text.split("\n")))
