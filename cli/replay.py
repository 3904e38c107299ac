"""`studyctl replay`."""

import io
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..spec.errors import InputError
from ..spec.phrases import printable
from .common import Base

if TYPE_CHECKING:
    from ..runtime.training.collector import Frame

_FRAME_MILLISECONDS = 150


def replay(
    profile: Annotated[Path, typer.Argument(help="A trained profile's folder.")],
    episode: Annotated[
        int, typer.Option(min=0, max=2**31 - 1, help="Which episode of the evaluation to play.")
    ] = 0,
    gif: Annotated[Path | None, typer.Option(help="Also save the episode as this GIF.")] = None,
    base: Base = None,
) -> None:
    """Play one episode and print its actions, labels and monitor states."""
    _require_monitors(profile)

    from tabulate import tabulate

    from ..runtime.kinds import load_kind
    from ..runtime.saved import SavedProfile
    from ..runtime.user_code import blame

    saved = SavedProfile(profile, base)
    config, kind = saved.bundle["config"], load_kind(saved.kind)
    with saved.at_base(), blame(f"Playing {config['env']}"):
        team, frames = kind.replay(saved, episode, render=gif is not None)
    rows = [
        [
            step,
            " ".join(map(str, frame.actions.values())) or "(reset)",
            " ".join(
                f"{q}{'*' * int(a.monitor.accepting[q])}"
                for a, q in zip(team, frame.monitors, strict=True)
            ),
            printable(" ".join(frame.labels)),
        ]
        for step, frame in enumerate(frames)
    ]
    typer.echo(printable(f"Agents: {', '.join(a.name for a in team)}. * marks an accepting state."))
    typer.echo(tabulate(rows, ["step", "actions", "monitors", "labels"], disable_numparse=True))
    for agent, state in zip(team, frames[-1].monitors, strict=True):
        verdict = "satisfied" if agent.monitor.accepting[state] else "not satisfied"
        typer.echo(
            printable(f"{agent.name}: {verdict}: {config['objectives'][agent.name]['formula']}")
        )
    if gif is not None:
        _save_gif(frames, gif)
        typer.echo(printable(f"Saved {gif}"))


def _require_monitors(profile: Path) -> None:
    from ..spec.files import read_json
    from ..spec.kinds import KINDS
    from ..spec.records.paths import ItemPaths

    metadata = ItemPaths(profile).metadata
    name = read_json(metadata).get("kind") if metadata.is_file() else None
    if name in KINDS and not KINDS[name].replayable:
        raise InputError(f"A {name} profile has no monitors to replay.")


def _save_gif(frames: "list[Frame]", path: Path) -> None:
    from PIL import Image

    from ..spec.files import write_bytes

    pictures = [Image.fromarray(frame.picture) for frame in frames if frame.picture is not None]
    if not pictures:
        raise InputError("The environment's render() returns no RGB array, so there is no GIF.")
    buffer = io.BytesIO()
    pictures[0].save(
        buffer,
        "GIF",
        save_all=True,
        append_images=pictures[1:],
        duration=_FRAME_MILLISECONDS,
        loop=0,
    )
    try:
        write_bytes(path, buffer.getvalue())
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from error
