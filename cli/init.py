"""`studyctl init`."""

import os
import shlex
from pathlib import Path
from typing import Annotated

import typer

from ..spec import InputError
from ..spec.kinds import DEFAULT_KIND


def init(
    kind: Annotated[str, typer.Argument(help="The kind of study.")] = DEFAULT_KIND,
    path: Annotated[Path, typer.Argument(help="The manifest to write.")] = Path("study.yaml"),
) -> None:
    """Write a starter manifest and its schema for editors."""
    from importlib.resources import files

    from .. import manifests
    from ..spec.records import write_bytes
    from ..spec.schema import schema_name, schema_text

    schema = schema_text(kind)
    if os.path.lexists(path):
        raise InputError(f"{path} exists. Name a new file: studyctl init {kind} NAME.yaml")
    schema_path = path.with_name(schema_name(kind))
    hint = f"# yaml-language-server: $schema=./{schema_path.name}\n"
    starter = files(manifests).joinpath(f"starter-{kind}.yaml").read_text("utf-8")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if not os.path.lexists(schema_path):
            write_bytes(schema_path, schema.encode())
        write_bytes(path, (hint + starter).encode())
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None
    typer.echo(f"Wrote {path}. Next: studyctl run {shlex.quote(str(path))}")
