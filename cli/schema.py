"""`studyctl schema`."""

from typing import Annotated

import typer

from ..spec.kinds import DEFAULT_KIND


def schema(kind: Annotated[str, typer.Argument(help="The kind of study.")] = DEFAULT_KIND) -> None:
    """Print the JSON Schema of a manifest, for editors."""
    from ..spec.parsing.schema import schema_text

    typer.echo(schema_text(kind), nl=False)
