"""`studyctl validate`."""

from pathlib import Path
from typing import Annotated

import typer

from ..spec import InputError, Study, load_study
from ..spec.phrases import counted, one_line
from .common import find_manifest


def validate(
    manifests: Annotated[
        list[Path] | None, typer.Argument(help="By default the one in the working directory.")
    ] = None,
    deep: Annotated[
        bool,
        typer.Option(
            "--deep", help="Also load environments, your classes or tokenizers. Runs your code."
        ),
    ] = False,
) -> None:
    """Check manifests, and show all their errors."""
    results = [_is_valid(argument, deep=deep) for argument in manifests or [None]]
    if not all(results):
        raise typer.Exit(2)


def _is_valid(argument: Path | None, *, deep: bool) -> bool:
    try:
        path = find_manifest(argument)
        study = load_study(path)
        study.manifest.execution.require_extras()
    except InputError as error:
        typer.echo(str(error), err=True)
        return False
    errors, warnings = _check_deeply(study) if deep else ([], [])
    file = one_line(str(path))
    for warning in (*study.warnings, *warnings):
        typer.echo(f"{file}: warning: {warning}", err=True)
    for error in errors:
        typer.echo(f"{file}: {error}", err=True)
    if not errors:
        count = sum(study.families.values())
        runs = sum(len(arm.seeds) for arm in study.arms if arm.stage == "tuning")
        tuning = f" and {counted(runs, 'tuning run')}" if runs else ""
        most = "at most " if study.stops_early else ""
        typer.echo(f"{file}: valid, {most}{counted(count, 'profile')}{tuning}")
    return not errors


def _check_deeply(study: Study) -> tuple[list[str], list[str]]:
    from ..runtime.control.checks.deep_check import deep_check

    return deep_check(study)
