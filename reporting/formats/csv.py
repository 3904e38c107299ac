"""A document's tables as CSV: one unrounded value per cell."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

from ...spec.phrases import printable
from .cells import Header, Value, as_cell
from .elements import Element, Table, Tidy, unfolded

_FORMULA_STARTS = ("=", "+", "-", "@")


def files(elements: Sequence[Element]) -> Iterator[tuple[str, bytes]]:
    for element in unfolded(elements):
        if isinstance(element, Table):
            yield element.file("csv"), render(element).encode()
        elif isinstance(element, Tidy):
            yield element.file, _text(element.columns, element.rows()).encode()


def render(table: Table) -> str:
    rows = [
        {
            (header, part): value
            for header, content in row.items()
            for part, value in as_cell(content).values.items()
        }
        for row in table.rows
    ]
    place = {header: index for index, header in enumerate(table.headers)}
    found = dict.fromkeys(column for row in rows for column in row)
    columns = sorted(found, key=lambda column: place[column[0]])
    titles = [_title(*column) for column in columns]
    return _text(titles, ([row.get(column) for column in columns] for row in rows))


def _text(titles: Sequence[str], rows: Iterable[Sequence[Value]]) -> str:
    inert = lru_cache(4096)(_inert)  # names recur on every row
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_inert, titles))
    writer.writerows([inert(v) if isinstance(v, str) else v for v in row] for row in rows)
    return text.getvalue()


def _title(header: str, part: str) -> str:
    """A header says after its colon how a cell's parts are laid out. Here each has a column."""
    stem = header.name if isinstance(header, Header) else header.partition(": ")[0]
    return f"{stem}: {part}" if part else stem


def _inert(value: str) -> str:
    """Text that a spreadsheet would run as a formula gets the apostrophe that marks text."""
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text
