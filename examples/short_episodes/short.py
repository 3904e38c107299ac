"""Built-in games with a shorter horizon, and nothing else changed."""

from studyctl.runtime.envs import make_game
from studyctl.runtime.envs.game import Game


def game(name: str, horizon: int) -> Game:
    shortened = make_game(name)
    shortened.horizon = horizon
    return shortened
