"""Counts, lists and users' text within a sentence."""

from collections.abc import Iterable


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def listed(phrases: Iterable[str], most: int = 6) -> str:
    distinct = list(dict.fromkeys(phrases))
    rest = f" and {len(distinct) - most} more" if len(distinct) > most else ""
    return ", ".join(distinct[:most]) + rest


def one_line(text: str) -> str:
    """Escape what a terminal would act on."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def printable(text: str) -> str:
    """As `one_line`, but keep the line breaks."""
    return "\n".join(map(one_line, text.split("\n")))
