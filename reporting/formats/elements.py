"""What a document is made of, whatever its format. All text in it is plain and unescaped."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from ...spec.records.report_files import TABLES_FOLDER
from .cells import MISSING, Row, as_cell
from .plots import Plot


@dataclass(frozen=True)
class Heading:
    level: int  # 1 is the document's title
    text: str


@dataclass(frozen=True)
class Bullets:
    sentences: Sequence[str]


@dataclass(frozen=True)
class Table:
    name: str  # of its file: a noun without hyphens, and for a task's table a hyphen and the task
    rows: Sequence[Row]

    def file(self, extension: str) -> str:
        return f"{TABLES_FOLDER}/{self.name}.{extension}"

    @property
    def headers(self) -> list[str]:
        return list(dict.fromkeys(header for row in self.rows for header in row))

    def texts(self) -> list[list[str]]:
        """The headers, then each row."""
        headers = self.headers
        rows = ([as_cell(row.get(key, MISSING)).text for key in headers] for row in self.rows)
        return [headers, *rows]


@dataclass(frozen=True)
class Folded:
    """Elements that stay closed until the reader opens them. The title is ours, never a user's."""

    title: str
    elements: Sequence["Element"]


Element = str | Heading | Bullets | Table | Folded | Plot  # a string is a paragraph


def bullets(sentences: Iterable[str]) -> list[Element]:
    """A list, or nothing if it would be empty, as with `table`, `folded` and `section`."""
    return [Bullets(found)] if (found := list(sentences)) else []


def table(name: str, rows: Iterable[Row], *notes: str) -> list[Element]:
    return [*notes, Table(name, found)] if (found := list(rows)) else []


def folded(title: str, elements: Sequence[Element]) -> list[Element]:
    return [Folded(title, elements)] if elements else []


def section(title: str, elements: Sequence[Element], level: int = 2) -> list[Element]:
    return [Heading(level, title), *elements] if elements else []


def plot_files(elements: Sequence[Element], extension: str) -> Iterator[tuple[str, bytes]]:
    """The path and the image of each plot, as png or pdf."""
    for plot in elements:
        if isinstance(plot, Plot):
            yield plot.file(extension), plot.image(extension)


def unfolded(elements: Iterable[Element]) -> Iterator[Element]:
    for element in elements:
        yield from unfolded(element.elements) if isinstance(element, Folded) else [element]
