"""`studyctl plan`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from ..spec import load_study
from .common import find_manifest


def plan(
    manifest: Annotated[
        Path | None, typer.Argument(help="By default the one in the working directory.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="List every profile, as JSON.")] = False,
) -> None:
    """Show the profiles, and what the design can certify or tell apart."""
    from ..spec.planning.plan import plan_record, plan_text

    study = load_study(find_manifest(manifest))
    typer.echo(json.dumps(plan_record(study)) if as_json else plan_text(study))
