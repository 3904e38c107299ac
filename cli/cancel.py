"""`studyctl cancel`."""

from .common import Folder, find_folder


def cancel(
    folder: Folder = None,
) -> None:
    """Stop a study's controllers and jobs, also those of `verify`, and no others."""
    from ..runtime.control.cancelling import cancel_study

    cancel_study(find_folder(folder))
    print("Nothing of this study is running or queued. `studyctl run` resumes it.")
