"""A document's tables as CSV: one unrounded value per cell."""

import csv
import io
from collections.abc import Iterator, Sequence

from ...spec.phrases import printable
from .cells import Value, as_cell
from .elements import Element, Table, unfolded

_FORMULA_STARTS = ("=", "+", "-", "@")


def files(elements: Sequence[Element]) -> Iterator[tuple[str, bytes]]:
    for element in unfolded(elements):
        if isinstance(element, Table):
            yield element.file("csv"), render(element).encode()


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
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(_inert(_title(*column)) for column in columns)
    writer.writerows([_inert(row.get(column)) for column in columns] for row in rows)
    return text.getvalue()


def _title(header: str, part: str) -> str:
    """A header says after its colon how a cell's parts are laid out. Here each has a column."""
    stem = header.partition(": ")[0]
    return f"{stem}: {part}" if part else stem


def _inert(value: Value) -> Value:
    """Text that a spreadsheet would run as a formula gets the apostrophe that marks text."""
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text
