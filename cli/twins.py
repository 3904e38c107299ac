"""`studyctl twins`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from ..spec import InputError


class FamilyName(StrEnum):
    swap = "swap"
    missing = "missing"
    stop = "stop"
    again = "again"


def twins(
    sources: Annotated[
        list[Path],
        typer.Argument(help="JSON or JSON Lines: chats, BFCL and its answers, or When2Call."),
    ],
    output: Annotated[Path, typer.Option(metavar="DIR", help="Where the files go.")] = Path(
        "twins"
    ),
    family: Annotated[
        list[FamilyName] | None,
        typer.Option(
            metavar="NAME", help="Build only swap, missing, stop or again. May be repeated."
        ),
    ] = None,
    held_out: Annotated[
        float, typer.Option(metavar="SHARE", help="The share to hold out, between 0 and 1.")
    ] = 0.2,
    seed: Annotated[int, typer.Option(metavar="N", help="Seeds the split and the swaps.")] = 0,
    max_characters: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Keep only sides whose JSON is at most this long."),
    ] = None,
    share_tools: Annotated[
        bool,
        typer.Option("--share-tools", help="Hold out requests only; both sides use every tool."),
    ] = False,
    force: Annotated[bool, typer.Option("--force", help="Replace files that exist.")] = False,
) -> None:
    """Build twins, prompts and warm-up chats for a CMR study, with a held-out split."""
    from ..spec.chats.building.files import BuildOptions, build_files
    from ..spec.chats.building.output import describe, write_files

    if not 0 < held_out < 1:
        raise InputError(f"--held-out is a share between 0 and 1, such as 0.2, not {held_out:g}.")
    options = BuildOptions(
        families=[each.value for each in family or FamilyName],
        held_out=held_out,
        seed=seed,
        max_characters=max_characters or BuildOptions.max_characters,
        share_tools=share_tools,
    )
    built = build_files(sources, options)
    write_files(built, output, force=force)
    typer.echo(describe(built, output))
