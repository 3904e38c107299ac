"""Lists within a sentence."""

from collections import Counter
from collections.abc import Iterable

from .statistics.estimates import VERDICTS

MAX_NAMES = 8


def joined(names: Iterable[str]) -> str:
    """`a, b and c`, without repeats, and cut short when there are many."""
    shown = list(dict.fromkeys(names))
    if len(shown) > MAX_NAMES:
        shown[MAX_NAMES - 1 :] = [f"{len(shown) - MAX_NAMES + 1} more"]
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def tallied(verdicts: Iterable[str]) -> list[str]:
    """Phrases such as `3 certified`, for the verdicts that occur."""
    counts = Counter(verdicts)
    return [f"{counts[name]} {name}" for name in VERDICTS if counts[name]]
