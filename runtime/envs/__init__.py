"""Games, and their PettingZoo form. JAX loads only when a game is made."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

from ...spec.catalog import GAMES
from ...spec.errors import InputError

if TYPE_CHECKING:
    from .game import Game
    from .parallel import GameEnv

__all__ = ["make_game", "parallel_env"]


def make_game(name: str) -> "Game":
    """The built-in game that the catalog lists under `name`."""
    if name not in GAMES:
        raise InputError(f"There is no built-in game {name!r}. Choose from {', '.join(GAMES)}.")
    return resolve_name(GAMES[name].import_path)()


def parallel_env(name: "str | Game", render_mode: str | None = None) -> "GameEnv":
    """A built-in game, or any Game object, as a PettingZoo parallel environment."""
    from .parallel import GameEnv

    return GameEnv(name, render_mode)
