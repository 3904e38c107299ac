"""`studyctl run`."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from ..spec.phrases import printable
from .common import find_manifest, read_reviewed
from .report import report
from .status import failures, overview

EXIT_INTERRUPTED = 130


class ExecutorName(StrEnum):
    local = "local"
    slurm = "slurm"


Executor = Annotated[ExecutorName | None, typer.Option(help="Where profiles run.")]
Jobs = Annotated[
    int | None, typer.Option(min=1, metavar="N", help="Local workers; by default as many as fit.")
]
Once = Annotated[bool, typer.Option("--once", help="Make one pass and exit.")]

ONE_PASS = "That was one pass. Its jobs go on; run again to collect them and start more."
IN_STEP = "With `until: decided`, an arm runs only a few seeds ahead of those it is compared with."
JOBS_GO_ON = "Jobs already submitted go on, unless `studyctl cancel` stops them."


@contextmanager
def stopping_on_os_errors() -> Iterator[None]:
    """End the command with a sentence and status 1 if, say, the disk is full."""
    try:
        yield
    except BrokenPipeError:  # as in `studyctl run | head`, which Typer ends quietly
        raise
    except OSError as error:
        print(printable(f"Stopped: {error}. Put that right, then run again."), file=sys.stderr)
        raise typer.Exit(1) from None


def run(
    manifest: Annotated[Path | None, typer.Argument(help="The study's manifest.")] = None,
    output: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Use this folder, not the manifest's.")
    ] = None,
    executor: Executor = None,
    jobs: Jobs = None,
    only: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY=VALUE",
            help="Run only this stage, block, task, learner, variant or seed. May be repeated.",
        ),
    ] = None,
    once: Once = False,
    retry_failed: Annotated[
        bool, typer.Option("--retry-failed", help="Try failed profiles again.")
    ] = False,
    supersede: Annotated[
        bool,
        typer.Option("--supersede", help="Archive and rerun profiles whose fingerprint changed."),
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print what would be submitted, and write nothing.")
    ] = False,
) -> None:
    """Run a study's pilots, tuning and profiles, then write its summary. Run it again to resume."""
    from ..runtime.control.commands import Run, RunOptions
    from ..spec import load_study

    study = load_study(find_manifest(manifest))
    for warning in study.warnings:
        print(printable(warning), file=sys.stderr)
    choice = executor.value if executor else None
    options = RunOptions(output, choice, jobs, only or (), once, retry_failed, supersede)
    if study.is_adaptive:
        from ..reporting.judging import Judge

        prepared = Run(study, options, Judge(study).score)
    else:
        prepared = Run(study, options)
    if dry_run:
        print("\n".join(prepared.preview()) or "Nothing is waiting to run.")
        return

    undisturbed = False
    with stopping_on_os_errors():
        try:
            undisturbed = prepared.start()
        finally:
            if prepared.admitted and not undisturbed:
                _report_quietly(prepared.paths.root)
        folder = read_reviewed(prepared.paths.root)
        print(printable("\n".join((*overview(folder), *failures(folder)))), flush=True)
        if undisturbed:
            print()
            report(folder.path)
    if not undisturbed:
        print("Stopped. `studyctl run` resumes the study.")
        if any(state.job for state in folder.states.values()):
            print(JOBS_GO_ON)
        raise typer.Exit(EXIT_INTERRUPTED)
    if once and any(s.status in ("pending", "running") or s.job for s in folder.states.values()):
        print(ONE_PASS)
    elif only and study.stops_early and any(s.status == "pending" for s in folder.states.values()):
        print(IN_STEP)
    if folder.set_apart:
        raise typer.Exit(2)
    if any(state.status == "failed" for state in folder.states.values()):
        raise typer.Exit(1)


def _report_quietly(folder: Path) -> None:
    """Bring the summary up to date, without hiding why the run stopped."""
    from ..reporting import write_report
    from ..spec.errors import InputError

    with suppress(InputError, OSError):
        write_report(folder)
