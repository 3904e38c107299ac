"""Writes a study's summary, in each format, and that of its verification."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from ..spec.errors import InputError, suggest
from ..spec.paths import StudyPaths
from ..spec.records import read_folder, write_bytes, write_json
from ..spec.report_files import (
    JSON,
    MARKDOWN,
    drawn_plots,
    has_verification_summary,
    read_exports,
    remove,
    write_exports,
)
from ..spec.verification import records_folder
from .analysis import Analysis, analyse
from .blocks import Block, Heading, bullets, section
from .conclusions import conclude
from .document import document
from .formats import EXPORTS, images, markdown
from .summary import summarise

MAX_INDENTED = 1000  # profiles; Python indents JSON several times more slowly than it writes it


@dataclass(frozen=True)
class Report:
    conclusions: list[str]  # plain text, a few sentences each
    folder: Path
    exports: dict[str, list[Path]] = field(default_factory=dict)  # each further format's files

    @property
    def markdown(self) -> Path:
        return self.folder / MARKDOWN

    @property
    def json(self) -> Path:
        return self.folder / JSON


def write_report(folder: Path | str, *formats: str) -> Report:
    """Report on a study's folder as it stands. Each file is replaced atomically.

    `formats` adds any of latex, csv and pdf. Later reports keep those files up to date.
    """
    for name in formats:
        if name not in EXPORTS:
            raise InputError(f"There is no format {name!r}. {suggest(name, EXPORTS)}")
    analysis = analyse(read_folder(Path(folder)))
    root = analysis.folder.path
    report = Report(conclude(analysis), root)
    blocks = document(analysis, report.conclusions)
    with _writing_in(root):
        drawn_before = drawn_plots(root)
        plots = [plot.file("png") for plot in images.plots_in(blocks)]
        indent = 2 if len(analysis.results) <= MAX_INDENTED else None
        write_json(report.json, summarise(analysis, report.conclusions, plots), indent=indent)
        # In this order the Markdown never links to a plot that is not there.
        drawn = _write(root, images.png_files(blocks))
        write_bytes(report.markdown, markdown.render(blocks).encode())
        remove(drawn_before.difference(drawn))
        report.exports.update(_export(root, blocks, formats))
    if analysis.verification.record or has_verification_summary(root):
        _write_verification(analysis)
    return report


def write_verification(folder: Path | str) -> Report:
    """Summarise what `studyctl verify` has stored, beside it. No file of the study changes."""
    return _write_verification(analyse(read_folder(Path(folder))))


def _write_verification(analysis: Analysis) -> Report:
    root, found = analysis.folder.path, analysis.verification
    conclusions = found.conclusions or ["No profile has been verified."]
    report = Report(conclusions, records_folder(StudyPaths(root)))
    name = analysis.folder.study.name
    blocks = [
        Heading(1, f"Verification of {name}"),
        *section("Conclusions", bullets(conclusions)),
        *section("Findings", found.blocks),
    ]
    with _writing_in(report.folder):
        write_json(report.json, {"name": name, "conclusions": conclusions, **found.record})
        write_bytes(report.markdown, markdown.render(blocks).encode())
    return report


def _export(root: Path, blocks: Sequence[Block], asked: Sequence[str]) -> dict[str, list[Path]]:
    """Write the formats asked for now, and those that earlier reports keep current."""
    before = read_exports(root)
    written = {
        name: _write(root, export(blocks))
        for name, export in EXPORTS.items()
        if name in asked or name in before
    }
    write_exports(root, written)
    remove(set().union(*before.values()).difference(*written.values()))
    return written


def _write(root: Path, files: Iterable[tuple[str, bytes]]) -> list[Path]:
    paths = []
    for file, content in files:
        paths.append(root / file)
        write_bytes(paths[-1], content)
    return paths


@contextmanager
def _writing_in(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"The report cannot be written in {folder}: {error.strerror}.") from None
