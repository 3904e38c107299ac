"""Games, and their PettingZoo form. JAX loads only when a temporal game is made."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

from ...spec.catalog import GAMES
from ...spec.errors import InputError
from ...spec.kinds.safety.games import SAFETY_GAMES

if TYPE_CHECKING:
    from pettingzoo import ParallelEnv

    from .game import Game

__all__ = ["make_game", "parallel_env"]


def make_game(name: str) -> "Game":
    """The built-in game that the catalog lists under `name`."""
    if name not in GAMES:
        raise _unknown(name, list(GAMES))
    return resolve_name(GAMES[name].import_path)()


def parallel_env(name: "str | Game", render_mode: str | None = None) -> "ParallelEnv":
    """A built-in game, or any Game object, as a PettingZoo parallel environment."""
    if isinstance(name, str) and name not in GAMES:
        if name not in SAFETY_GAMES:
            raise _unknown(name, [*GAMES, *SAFETY_GAMES])
        if render_mode is not None:
            raise ValueError(f"{name} draws no pictures: render_mode must be None.")
        return resolve_name(SAFETY_GAMES[name].import_path)()
    from .parallel import GameEnv

    return GameEnv(name, render_mode)


def _unknown(name: str, choices: list[str]) -> InputError:
    return InputError(f"There is no built-in game {name!r}. Choose from {', '.join(choices)}.")
