"""`studyctl cancel`."""

from pathlib import Path
from typing import Annotated

import typer

from .common import find_folder


def cancel(
    folder: Annotated[
        Path | None, typer.Argument(metavar="[DIR]", help="A study's folder, or its manifest.")
    ] = None,
) -> None:
    """Stop a study's controller and its jobs, and no others. `run` resumes it."""
    from ..runtime.control.commands import cancel_study

    cancel_study(find_folder(folder))
    print("Nothing of this study is running or queued. `studyctl run` resumes it.")
