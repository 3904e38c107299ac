"""Trained agents may be the first to reach an inferred cap, so they are let play past it."""

from collections.abc import Callable, Sequence
from contextlib import closing

from ..envs.python.caps import confirm_cap
from ..envs.python.env import PythonEnv
from ..envs.python.traits import Traits
from ..networks.folded.network import Networks
from .play import Player


def play_past_cap(
    traits: Traits,
    open_uncapped: Callable[[], PythonEnv],
    player: Player,
    actors: Sequence[Networks],
    seed: int,
    cut: Sequence[int],
) -> None:
    """Raises InputError if the evaluation's `cut` episodes, played on, speak against the cap."""
    if cut and traits.cap_untested:
        with closing(open_uncapped()) as env:
            confirm_cap(env, (player.evaluation_episode(env, actors, seed, n)[1] for n in cut))
