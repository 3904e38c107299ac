"""`studyctl replay`."""

import io
from math import isfinite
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
    """Play one episode and print its actions, labels, monitor states and returns."""
    _require_replayable(profile)

    from tabulate import tabulate

    from ..runtime.kinds import load_kind
    from ..runtime.saved import SavedProfile
    from ..runtime.user_code import blame

    saved = SavedProfile(profile, base)
    config, kind = saved.bundle["config"], load_kind(saved.kind)
    with saved.at_base(), blame(f"Playing {config['env']}"):
        team, frames = kind.replay(saved, episode, render=gif is not None)
    has_formulas, last = "objectives" in config, frames[-1]
    has_returns = bool(last.returns) and all(map(isfinite, last.returns))
    columns = {
        "step": range(len(frames)),
        "actions": [" ".join(map(_shown, each.actions.values())) or "(reset)" for each in frames],
    }
    if has_formulas:
        columns["monitors"] = [
            " ".join(
                f"{q}{'*' * int(team[i].monitor.accepts(q))}" for i, q in enumerate(f.monitors)
            )
            for f in frames
        ]
        columns["labels"] = [printable(" ".join(each.labels)) for each in frames]
    if has_returns:
        columns["returns"] = [" ".join(f"{value:g}" for value in each.returns) for each in frames]
    legend = " * marks an accepting state." * has_formulas
    typer.echo(printable(f"Agents: {', '.join(agent.name for agent in team)}.{legend}"))
    typer.echo(tabulate(columns, "keys", disable_numparse=True))
    for agent in team if has_formulas else ():
        verdict = (
            "satisfied" if agent.monitor.accepts(last.monitors[agent.index]) else "not satisfied"
        )
        formula = config["objectives"][agent.name]["formula"]
        typer.echo(printable(f"{agent.name}: {verdict}: {formula}"))
    if gif is not None:
        _save_gif(frames, gif)
        typer.echo(printable(f"Saved {gif}"))


def _require_replayable(profile: Path) -> None:
    from ..spec.files import read_json
    from ..spec.kinds import KINDS
    from ..spec.records.paths import ItemPaths

    metadata = ItemPaths(profile).metadata
    name = read_json(metadata).get("kind", "") if metadata.is_file() else ""
    if name in KINDS and not KINDS[name].replayable:
        raise InputError(f"A {name} profile cannot be replayed. Temporal and rl profiles can.")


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


def _shown(action: object) -> str:
    if isinstance(action, list | tuple):
        return f"[{', '.join(map(_shown, action))}]"
    return f"{action:.4g}" if isinstance(action, float) else str(action)
