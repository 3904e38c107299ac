"""The `studyctl` command."""

import atexit
import gc
import os
import sys
from importlib import import_module
from typing import Annotated

import typer

from ..spec.errors import InputError

# Each is the function of that name in the module of that name.
COMMANDS = (
    *("init", "twins", "validate", "plan", "run", "status"),
    *("report", "measure", "reproduce", "verify", "replay", "cancel", "schema"),
)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(f"studyctl {version('studyctl')}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Declare a controlled learning study in one manifest; validate, run and report it.

    Exit status: 0 done, 1 some profile failed, 2 bad input.
    """


app = typer.Typer(
    callback=_options,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _name in COMMANDS:
    app.command()(getattr(import_module(f".{_name}", __name__), _name))


def main(arguments: list[str] | None = None) -> None:
    # Plans and results are many objects that all stay. At Python's default, searching them for
    # cycles takes a third of the time of loading a large study.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)  # or Python searches them all again on its way out
    try:
        app(arguments, prog_name="studyctl")
    except InputError as error:
        typer.echo(str(error), err=True)
        sys.exit(2)
    finally:
        try:
            sys.stdout.flush()
        except BrokenPipeError:  # its reader has left, and Python would complain of that at exit
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
