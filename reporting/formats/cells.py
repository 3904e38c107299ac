"""A table's cells: rounded text for people, and the plain values behind it for programs."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

from ...spec.phrases import shortened
from ..statistics.estimates import mean_of_known

MISSING = "–"
SIGNED = "+z.3f"
MAX_CHARACTERS = 300

Value = float | int | str | None


class Cell(NamedTuple):
    """What Markdown and LaTeX print in one place of a table, and what CSV holds for it."""

    text: str
    values: dict[str, Value]  # by the name of the part; a cell of one value leaves the name empty


class Header(str):
    """A column's header for people. `name` is its name in CSV, which outlasts the wording."""

    name: str

    def __new__(cls, text: str, name: str) -> Self:
        header = super().__new__(cls, text)
        header.name = name
        return header


Row = dict[str, Cell | str]  # by the column's header


def as_cell(content: Cell | str) -> Cell:
    return Cell(content, {"": content}) if isinstance(content, str) else content


def optional(text: str | None) -> Cell:
    return Cell(text or MISSING, {"": text})


def clipped(text: str | None) -> Cell:
    """Text that is cut short if it is long, except in CSV."""
    return Cell(shortened(text or MISSING, MAX_CHARACTERS), {"": text})


def number(value: float | None, spec: str = ".3f") -> Cell:
    return Cell(MISSING if value is None else format(value, spec), {"": value})


def whole(value: int) -> Cell:
    return number(value, "d")


def yes_or_no(value: bool | None) -> Cell:
    return Cell({True: "yes", False: "no", None: MISSING}[value], {"": value})


def signed(value: float | None) -> Cell:
    return number(value, SIGNED)


def signed_apart(value: float | None) -> Cell:
    """As `signed`, for a value whose sign decides a statement, and so must not round to 0."""
    return number(value, telling(SIGNED, [value or 0], [0]))


def mean_of(values: Iterable[float | None], spec: str = ".3f") -> Cell:
    return number(mean_of_known(values), spec)


def combined(template: str, **parts: Cell | str) -> Cell:
    """Several cells in one, laid out by `template`. CSV also holds the parts that it leaves out."""
    cells = {name: as_cell(part) for name, part in parts.items()}
    values = {
        f"{name} {inner}".strip(): value
        for name, cell in cells.items()
        for inner, value in cell.values.items()
    }
    if all(value is None for value in values.values()):
        return Cell(MISSING, values)
    return Cell(template.format_map({name: cell.text for name, cell in cells.items()}), values)


def spread(values: Sequence[float], spec: str = ".3f") -> Cell:
    """The values' mean, with their range if there are several."""
    return combined(
        "{mean} ({min} to {max})" if len(values) > 1 else "{mean}",
        mean=mean_of(values, spec),
        min=number(min(values, default=None), spec),
        max=number(max(values, default=None), spec),
    )


def span(values: Sequence[float], spec: str = ".3f") -> Cell:
    """The lowest and the highest value."""
    low, high = min(values, default=None), max(values, default=None)
    return combined("{min} to {max}", min=number(low, spec), max=number(high, spec))


def telling(spec: str, values: Sequence[float], bounds: Sequence[float]) -> str:
    """The format, with as many more digits as show each value on its own side of each bound."""

    def sides(value: float) -> list[int]:
        return [int(value > bound) - int(value < bound) for bound in bounds]

    finer = (re.sub(r"(?<=\.)\d+", lambda m, n=n: str(int(m[0]) + n), spec) for n in range(10))
    for each in finer:
        if all(sides(float(format(v, each).replace(",", ""))) == sides(v) for v in values):
            return each
    return spec  # what is left is floating point's own error


def ends(interval: Sequence[float] | None, spec: str = ".3f", bounds: Sequence[float] = ()) -> Cell:
    """An interval. Rounding moves no end onto or past the `bounds` against which it is read."""
    low, high = interval or (None, None)
    spec = telling(spec, interval, bounds) if interval and bounds else spec
    return combined("[{low}, {high}]", low=number(low, spec), high=number(high, spec))


def estimate(value: float | None, interval: Sequence[float] | None, spec: str = SIGNED) -> Cell:
    """A value with its interval, if it has one."""
    point, bounds = number(value, spec), ends(interval, spec)
    text = f"{point.text} {bounds.text}" if interval else point.text
    return Cell(text, point.values | bounds.values)


def out_of(count: int, total: int) -> Cell:
    return combined("{count}/{of}", count=whole(count), of=whole(total))


def flagged(content: Cell | str, flag: str, applies: bool, template: str) -> Cell:
    """A cell that is marked by `template` if the flag applies. CSV gives the flag a column."""
    cell = as_cell(content)
    text = template.format(cell.text) if applies and cell.text != MISSING else cell.text
    return Cell(text, cell.values | {flag: applies})
