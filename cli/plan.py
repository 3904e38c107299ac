"""`studyctl plan`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from ..spec import load_study
from ..spec.errors import InputError
from .common import find_folder, find_manifest


def plan(
    manifest: Annotated[
        Path | None, typer.Argument(help="By default the one in the working directory.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="List every profile, as JSON.")] = False,
    effect: Annotated[
        float | None,
        typer.Option(metavar="D", help="Give the power for this mean difference between arms."),
    ] = None,
    sd: Annotated[
        float | None,
        typer.Option(metavar="S", help="The standard deviation of that difference over seeds."),
    ] = None,
    like: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Give the power for differences like that study's."),
    ] = None,
) -> None:
    """Show the profiles, and what the design can certify or tell apart."""
    from ..spec.planning.plan import plan_record, plan_text

    if like is not None and (effect, sd) != (None, None):
        raise InputError("Give either --like, or --effect and --sd.")
    if (effect is None) != (sd is None):
        raise InputError("--effect and --sd go together, as in `--effect 0.1 --sd 0.2`.")
    study, power = load_study(find_manifest(manifest)), None
    if like is not None:
        from ..reporting.analysis import paired_differences
        from ..spec.planning.chances import like_warnings, power_like
        from ..spec.records import read_folder

        folder = read_folder(find_folder(like))
        ran = {run.seed for run in folder.study.runs if folder.states[run.id].outcome}
        warnings = [*like_warnings(study, folder.study, ran, str(like))]
        power = power_like(study, paired_differences(folder), str(like), warnings)
    elif effect is not None and sd is not None:
        from ..spec.planning.chances import power_of_effect

        power = power_of_effect(study, effect, sd)
    typer.echo(json.dumps(plan_record(study, power)) if as_json else plan_text(study, power))
