"""Writes a study's summary, in each format, and that of its verification."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from ..spec.errors import InputError, suggest
from ..spec.files import write_bytes, write_json
from ..spec.records import read_folder
from ..spec.records.paths import StudyPaths
from ..spec.records.report_files import (
    JSON,
    MARKDOWN,
    discard_exports,
    drawn_plots,
    has_verification_summary,
    read_exports,
    remove,
    write_exports,
)
from ..spec.records.verification import records_folder
from .analysis import Analysis, analyse
from .formats import EXPORTS, markdown
from .formats.elements import Heading, bullets, plot_files, section
from .sections.conclusions import conclude
from .sections.document import document
from .sections.marks import explanations, marked_sections
from .summary import summarise

MAX_INDENTED = 1000  # profiles; Python indents JSON several times more slowly than it writes it


@dataclass(frozen=True)
class Report:
    """A report that has been written: its conclusions, and where its files are."""

    conclusions: list[str]  # plain text, a few sentences each
    folder: Path
    exports: dict[str, list[Path]] = field(default_factory=dict)  # each further format's files

    @property
    def markdown(self) -> Path:
        return self.folder / MARKDOWN

    @property
    def json(self) -> Path:
        return self.folder / JSON


def write_report(folder: Path | str, *formats: str, manifest: Path | None = None) -> Report:
    """Report on a study's folder as it stands. Each file is replaced atomically.

    `formats` adds any of html, latex, csv and pdf. Later reports keep those files up to date.
    `manifest` is compared with the study that ran; by default it is the one that ran it.
    """
    for name in formats:
        if name not in EXPORTS:
            raise InputError(f"There is no format {name!r}. {suggest(name, EXPORTS)}")
    analysis = analyse(read_folder(Path(folder)), manifest)
    root = analysis.folder.path
    report = Report(conclude(analysis), root)
    elements = document(analysis, report.conclusions)
    with _writing_in(root):
        wanted = [name for name in EXPORTS if name in formats or name in read_exports(root)]
        exports = {name: dict(EXPORTS[name](elements)) for name in wanted}
        plots = dict(plot_files(elements, "png"))
        # The old files go first, and new ones are listed before they are written. So an
        # interruption can leave a file missing, but none stale.
        discard_exports(root, due=wanted)
        remove(drawn_plots(root))
        indent = 2 if len(analysis.results) <= MAX_INDENTED else None
        write_json(report.json, summarise(analysis, report.conclusions, [*plots]), indent=indent)
        _write(root, plots)
        write_bytes(report.markdown, markdown.render(elements).encode())
        report.exports.update({name: [root / f for f in files] for name, files in exports.items()})
        write_exports(root, report.exports, due=wanted)
        for files in exports.values():
            _write(root, files)
        write_exports(root, report.exports)
    if analysis.verification.record or has_verification_summary(root):
        _write_verification(analysis)
    return report


def write_verification(folder: Path | str) -> Report:
    """Summarise what `studyctl verify` has stored, beside it. No file of the study changes."""
    return _write_verification(analyse(read_folder(Path(folder))))


def _write_verification(analysis: Analysis) -> Report:
    root, found = analysis.folder.path, analysis.verification
    conclusions = found.conclusions or ["No profile has been verified."]
    conclusions = [*conclusions, *explanations(analysis).values()]
    report = Report(conclusions, records_folder(StudyPaths(root)))
    name = analysis.folder.study.name
    elements = [
        Heading(1, f"Verification of {name}"),
        *section("Conclusions", bullets(conclusions)),
        *section("Findings", marked_sections(analysis, found.without_plots)),
    ]
    with _writing_in(report.folder):
        write_json(report.json, {"name": name, "conclusions": conclusions, **found.record})
        write_bytes(report.markdown, markdown.render(elements).encode())
    return report


def _write(root: Path, files: Mapping[str, bytes]) -> None:
    for file, content in files.items():
        write_bytes(root / file, content)


@contextmanager
def _writing_in(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"The report cannot be written in {folder}: {error.strerror}.") from None
