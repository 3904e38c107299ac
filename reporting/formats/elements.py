"""What a document is made of, whatever its format. All text in it is plain and unescaped."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

from ...spec.records.report_files import TABLES_FOLDER, TIDY_FOLDER
from .cells import MISSING, Row, Value, as_cell
from .plots import Plot

MAX_PRINTED_ROWS = 100


@dataclass(frozen=True)
class Heading:
    level: int  # 1 is the document's title
    text: str


class Claim(str):
    """A sentence whose start can stand alone, and is set in bold in a list."""

    headline: str

    def __new__(cls, headline: str, evidence: str) -> Self:
        claim = super().__new__(cls, f"{headline} {evidence}")
        claim.headline = headline
        return claim


def headline_of(sentence: str) -> tuple[str, str]:
    """The bold start of a sentence, if it has one, and the rest."""
    headline = sentence.headline if isinstance(sentence, Claim) else ""
    return headline, sentence[len(headline) :]


@dataclass(frozen=True)
class Bullets:
    sentences: Sequence[str]


@dataclass(frozen=True)
class Table:
    name: str  # of its file: a noun without hyphens, and for a task's table a hyphen and the task
    rows: Sequence[Row]
    caption: str = ""  # of a table that is to stand alone in a paper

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


@dataclass(frozen=True)
class Tidy:
    """A long table for programs. Only CSV holds it, so its rows are made on demand."""

    name: str
    columns: Sequence[str]
    rows: Callable[[], Iterable[Sequence[Value]]]

    @property
    def file(self) -> str:
        return f"{TIDY_FOLDER}/{self.name}.csv"


Element = str | Heading | Bullets | Table | Folded | Plot | Tidy  # a string is a paragraph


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


def abridged(elements: Iterable[Element], in_fold: bool = False) -> list[Element]:
    """The elements for a reader. A long table is cut short, or within a fold left to its file."""
    found: list[Element] = []
    for element in elements:
        match element:
            case Tidy():
                pass
            case Folded(title, inner):
                found.append(Folded(title, abridged(inner, in_fold=True)))
            case Table(_, rows) if len(rows) > MAX_PRINTED_ROWS:
                where = f"studyctl report --format csv writes all {len(rows):,} rows to "
                where += f"{element.file('csv')}."
                if in_fold:
                    found.append(f"This table is too long to print. {where}")
                else:
                    found.append(replace(element, rows=rows[:MAX_PRINTED_ROWS]))
                    found.append(f"These are the first {MAX_PRINTED_ROWS} rows. {where}")
            case _:
                found.append(element)
    return found


def unfolded(elements: Iterable[Element]) -> Iterator[Element]:
    for element in elements:
        yield from unfolded(element.elements) if isinstance(element, Folded) else [element]
