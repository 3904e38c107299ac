"""Numbers, lists and tables as text. Whatever a user named is escaped on its way to Markdown."""

import re
from collections.abc import Iterable, Sequence
from statistics import fmean

from tabulate import tabulate

from ..spec.phrases import printable

MISSING = "–"
MAX_NAMES = 8

# Only what could start markup, so that the file also reads well unrendered (no_cer, [0.1, 0.2]).
_MARKUP = re.compile(r"[\\`*|~$#]|(?<![^\W_])_|_(?![^\W_])|<(?! )|&(?! )|(?<=\])[(:]")


def escape(text: str) -> str:
    """Plain text as one line of Markdown. It must not be given the start of a line to itself."""
    return _MARKUP.sub(r"\\\g<0>", printable(" ".join(text.split())))


def number(value: float | None, spec: str = ".3f") -> str:
    return MISSING if value is None else format(value, spec)


def signed(value: float | None) -> str:
    return number(value, "+z.3f")


def mean_of(values: Iterable[float | None], spec: str = ".3f") -> str:
    known = [value for value in values if value is not None]
    return number(fmean(known) if known else None, spec)


def spread(values: list[float], spec: str = ".3f") -> str:
    if len(values) < 2:
        return mean_of(values, spec)
    return f"{mean_of(values, spec)} ({min(values):{spec}} to {max(values):{spec}})"


def ends(interval: Sequence[float] | None, spec: str = ".3f") -> str:
    return MISSING if interval is None else f"[{interval[0]:{spec}}, {interval[1]:{spec}}]"


def joined(names: Iterable[str]) -> str:
    """`a, b and c`, without repeats, and cut short when there are many."""
    shown = list(dict.fromkeys(names))
    if len(shown) > MAX_NAMES:
        shown[MAX_NAMES - 1 :] = [f"{len(shown) - MAX_NAMES + 1} more"]
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def heading(level: int, title: str) -> str:
    return f"{'#' * level} {escape(title)}"


def bullets(sentences: Iterable[str]) -> str:
    return "\n".join(f"- {escape(sentence)}" for sentence in sentences)


def table(rows: Sequence[dict[str, str]]) -> str:
    """A table whose columns are the rows' keys."""
    headers = list(dict.fromkeys(key for row in rows for key in row))
    cells = [[escape(row.get(key, MISSING)) for key in headers] for row in rows]
    return tabulate(cells, [escape(key) for key in headers], "github", disable_numparse=True)


def folded(title: str, blocks: Iterable[str]) -> str:
    """Blocks that stay closed until the reader opens them. The title is ours, never a user's."""
    return "\n\n".join([f"<details><summary>{title}</summary>", *blocks, "</details>"])
