"""`studyctl init`."""

import os
import shlex
from pathlib import Path
from typing import Annotated

import typer

from ..spec import InputError
from ..spec.kinds import DEFAULT_KIND, KINDS

_DATA_SUFFIXES = (".jsonl", ".jinja", ".py")
_HINT = "# yaml-language-server: $schema="


def init(
    kind: Annotated[str, typer.Argument(help="The kind of study.")] = DEFAULT_KIND,
    path: Annotated[Path, typer.Argument(help="The manifest to write.")] = Path("study.yaml"),
) -> None:
    """Write a starter manifest, the files that it reads, and its schema for editors."""
    from importlib.resources import files

    from .. import manifests
    from ..spec.files import write_bytes
    from ..spec.parsing.schema import schema_name, schema_text

    beside = {schema_name(kind): schema_text(kind).encode()}
    if os.path.lexists(path):
        raise InputError(f"{path} exists. Name a new file: studyctl init {kind} NAME.yaml")
    shipped, folders = files(manifests), KINDS[kind].starter_folders
    source = shipped.joinpath(f"starter-{kind}.yaml")
    if not source.is_file():
        raise InputError(f"The kind {kind} has no starter. For its keys: studyctl schema {kind}")
    data = {
        f"{folder}/{file.name}": file.read_bytes()
        for folder in folders
        for file in shipped.joinpath(folder).iterdir()
        if file.name.endswith(_DATA_SUFFIXES)
    }
    hint = f"{_HINT}./{schema_name(kind)}\n"
    starter = source.read_text("utf-8")
    if starter.startswith(_HINT):  # which is for its place in the repository
        starter = starter.partition("\n")[2]
    try:
        for name, content in (beside | data).items():
            if not os.path.lexists(target := path.parent / name):
                write_bytes(target, content)
            elif name in data and target.read_bytes() != content:
                typer.echo(f"Kept {target}, which differs from the starter's.", err=True)
        write_bytes(path, (hint + starter).encode())
    except OSError as error:
        raise InputError(f"Cannot write {error.filename or path}: {error.strerror}.") from None
    also = "".join(f" and {path.parent / folder}/" for folder in folders)
    typer.echo(f"Wrote {path}{also}. Next: studyctl run {shlex.quote(str(path))}")
