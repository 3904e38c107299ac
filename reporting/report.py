"""Writes a study's summary.json, summary.md and plots."""

from dataclasses import dataclass
from pathlib import Path

from ..spec.errors import InputError
from ..spec.records import read_folder, read_if_whole, write_bytes, write_json
from .analysis import Analysis, analyse
from .conclusions import conclude
from .markdown import MAX_PLOTTED_TASKS, render
from .plots import PLOTS_FOLDER, Plot, difference_plots
from .summary import summarise

MAX_INDENTED = 1000  # profiles; Python indents JSON several times more slowly than it writes it


@dataclass(frozen=True)
class Report:
    conclusions: list[str]  # plain text, one or two sentences each
    markdown: Path
    json: Path


def write_report(folder: Path | str) -> Report:
    """Report on a study's folder as it stands. Each file is replaced atomically."""
    analysis = analyse(read_folder(Path(folder)))
    root = analysis.folder.path
    report = Report(conclude(analysis), root / "summary.md", root / "summary.json")
    sections = _plots(analysis)
    plots = {plot.file: plot for section in sections.values() for plot in section}
    try:
        stale = _drawn_before(report.json) - {root / file for file in plots}
        summary = summarise(analysis, report.conclusions, list(plots))
        write_json(
            report.json, summary, indent=2 if len(analysis.results) <= MAX_INDENTED else None
        )
        # In this order the Markdown never links to a plot that is not there.
        for file, plot in plots.items():
            write_bytes(root / file, plot.png())
        write_bytes(report.markdown, render(analysis, report.conclusions, sections).encode())
        for path in stale:
            path.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"The report cannot be written in {root}: {error.strerror}.") from None
    return report


def _drawn_before(summary: Path) -> set[Path]:
    """The last report's plots. Other files in their folder are the user's."""
    listed = {summary.parent / file for file in (read_if_whole(summary) or {}).get("plots", ())}
    return listed.intersection((summary.parent / PLOTS_FOLDER).glob("*.png"))


def _plots(analysis: Analysis) -> dict[str, list[Plot]]:
    tasks = analysis.started_tasks[:MAX_PLOTTED_TASKS]
    return {
        analysis.kind.plots_title: [plot for task in tasks for plot in analysis.kind.plots(task)],
        "Paired differences": [
            plot
            for task in tasks
            for plot in difference_plots(
                task.name, analysis.comparisons_of[task.name], analysis.metric_name
            )
        ],
    }
