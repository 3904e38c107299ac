"""`studyctl report`."""

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from ..spec.phrases import counted, printable
from .common import Folder, find_folder, named_manifest

if TYPE_CHECKING:
    from ..reporting import Report


class Format(StrEnum):
    markdown = "markdown"
    html = "html"
    latex = "latex"
    csv = "csv"
    pdf = "pdf"


def report(
    folder: Folder = None,
    formats: Annotated[
        list[Format] | None,
        typer.Option(
            "--format",
            help="Also write one self-contained HTML page, the tables as LaTeX (with the plots as "
            "PDF) or as CSV, or only the plots as PDF. May be repeated. Markdown is always "
            "written.",
        ),
    ] = None,
) -> None:
    """Write summary.json, summary.md and plots from the results so far."""
    from ..reporting import write_report

    asked = dict.fromkeys(each.value for each in formats or () if each != Format.markdown)
    written = write_report(find_folder(folder), *asked, manifest=named_manifest(folder))
    show(written)
    for name in asked:
        files = written.exports[name]
        places = ", ".join(sorted({str(path.parent) for path in files}))
        where = files[0] if len(files) == 1 else counted(len(files), "file")
        print(printable(f"As {name}: {where}{f' in {places}' * (len(files) > 1)}"))


def show(written: "Report") -> None:
    print(printable("\n".join((*written.conclusions, "", f"Report: {written.markdown}"))))
