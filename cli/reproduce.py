"""`studyctl reproduce`."""

import typer

from ..spec.phrases import listed, printable
from .common import Base, Folder, find_base, find_folder
from .report import report
from .run import EXIT_INTERRUPTED, Executor, Jobs, stopping_on_os_errors
from .status import failures


def reproduce(
    folder: Folder = None,
    executor: Executor = None,
    jobs: Jobs = None,
    base: Base = None,
) -> None:
    """Rerun a finished profile of each arm with today's code. If all agree, `run` goes on."""
    from ..runtime.control.checks.reproducing import UnfinishedError, reproduce_study
    from ..runtime.control.commands import RunOptions
    from ..spec.records import read_folder

    root = find_folder(folder)
    options = RunOptions(executor=executor.value if executor else None, jobs=jobs)
    try:
        with stopping_on_os_errors():
            found = reproduce_study(root, find_base(root, folder, base), options)
    except UnfinishedError as error:
        if error.interrupted:
            print("Stopped. The same command resumes.")
            raise typer.Exit(EXIT_INTERRUPTED) from None
        lines = (
            *failures(read_folder(error.folder)),
            "Not every profile ran, so nothing is shown.",
        )
        print(printable("\n".join(lines)))
        raise typer.Exit(1) from None
    for item, keys in found.compared.items():
        print(printable(f"{item}: {f'differs in {listed(keys)}' if keys else 'the same outcome'}"))
    print()
    report(root)
    if found.disagreeing:
        print(
            "\nNot reproduced. Undo the change, or pass --supersede to `studyctl run`. Outcomes "
            "can also differ on another kind of processor, on a GPU, with other threads, after "
            "resuming in a PettingZoo environment, or if the environment ignores its seed."
        )
        raise typer.Exit(1)
    print("\nReproduced. With unchanged settings, `run` keeps these profiles and their claims.")
