"""`studyctl verify`."""

import sys
from typing import Annotated

import typer

from ..spec.manifest import MAX_EPISODES
from ..spec.phrases import counted
from .common import Base, Folder, find_base, find_folder, read_reviewed
from .report import show
from .run import EXIT_INTERRUPTED, JOBS_GO_ON, ONE_PASS, Executor, Jobs, Once, stopping_on_os_errors

_MAX_BUDGET = 2_000_000_000
_MAX_SIBLINGS = 1000


def verify(
    folder: Folder = None,
    only: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY=VALUE",
            help="Verify only this block, task, learner, variant or seed. May be repeated.",
        ),
    ] = None,
    agent: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Let only this agent deviate. May be repeated."),
    ] = None,
    learned: Annotated[
        bool, typer.Option("--learned", help="Learn responses where there is an exact one too.")
    ] = False,
    budget: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=_MAX_BUDGET,
            metavar="STEPS",
            help="Training steps per learned response; by default a quarter of the profile's.",
        ),
    ] = None,
    episodes: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=MAX_EPISODES,
            metavar="N",
            help="Episodes per deviation and per mixed team; by default as many as the study's, "
            "but at most 100 for a team.",
        ),
    ] = None,
    cer: Annotated[
        bool, typer.Option("--cer", help="Let responses keep the profile's CER settings.")
    ] = False,
    siblings: Annotated[
        int | None,
        typer.Option(
            min=0,
            max=_MAX_SIBLINGS,
            metavar="N",
            help="How many of its arm's other seeds each profile meets; by default 9.",
        ),
    ] = None,
    threshold: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[AGENT=]VALUE",
            help="Also judge the chosen tasks by this, labelled as adjusted. May be repeated.",
        ),
    ] = None,
    reason: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Why the threshold was adjusted.")
    ] = None,
    executor: Executor = None,
    jobs: Jobs = None,
    once: Once = False,
    base: Base = None,
) -> None:
    """Find what agents gain by deviating, and how seeds play together. Run it again to resume."""
    from ..reporting import write_verification
    from ..runtime.verify.command import Verify, VerifyOptions
    from ..spec.records import read_ledger, read_study
    from ..spec.records.paths import StudyPaths

    root = find_folder(folder)
    states = read_reviewed(root).states if read_study(StudyPaths(root)).study.stops_early else {}
    options = VerifyOptions(
        only=only or (),
        agents=agent or (),
        learned=learned,
        budget=budget,
        episodes=episodes,
        cer=cer,
        siblings=siblings,
        thresholds=threshold or (),
        reason=reason,
        executor=executor.value if executor else None,
        jobs=jobs,
        once=once,
        base=find_base(root, folder, base),
        not_needed={item for item, state in states.items() if state.status == "not_needed"},
    )
    prepared = Verify(root, options)
    counts = {
        "already done": len(prepared.trained) - len(prepared.lacking),
        "without a checkpoint": prepared.untrained,
    }
    others = "".join(f", {count} {what}" for what, count in counts.items() if count)
    print(f"{counted(len(prepared.lacking), 'profile')} to verify{others}.", flush=True)
    with stopping_on_os_errors():
        undisturbed = prepared.start()
    if not undisturbed:
        print("Stopped. The same command resumes.")
        if read_ledger(prepared.paths.verification).live:
            print(JOBS_GO_ON)
        raise typer.Exit(EXIT_INTERRUPTED)
    if (budget or episodes or cer) and prepared.needed_no_response():
        print("All findings are exact, so no response was trained; --learned asks for them.")
    print()
    show(write_verification(prepared.paths.root))
    if prepared.unfinished:
        print(ONE_PASS)
    if prepared.failed:
        print(f"{counted(len(prepared.failed), 'profile')} could not be verified.", file=sys.stderr)
        raise typer.Exit(1)
