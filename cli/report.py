"""`studyctl report`."""

from pathlib import Path
from typing import Annotated

import typer

from .common import find_folder


def report(
    folder: Annotated[
        Path | None, typer.Argument(metavar="[DIR]", help="A study's folder, or its manifest.")
    ] = None,
) -> None:
    """Write summary.json, summary.md and plots from the results so far."""
    from ..reporting import write_report
    from ..spec.phrases import printable

    written = write_report(find_folder(folder))
    print(printable("\n".join((*written.conclusions, "", f"Report: {written.markdown}"))))
