"""From a task's settings to its environment, its team and the collector that fits them."""

from contextlib import closing
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from pettingzoo import AECEnv, ParallelEnv

from ..spec.catalog import GAMES
from ..spec.errors import InputError
from ..spec.settings import TemporalSettings
from .envs import make_game, parallel_env
from .envs.features import Features, Layout
from .envs.game import Game
from .envs.live import LiveEnv
from .learners.collector import Collector
from .learners.compiled import CompiledCollector
from .learners.live import LiveCollector
from .learners.team import Team, assemble
from .user_code import blame, load_function


def call_factory(reference: str, arguments: dict[str, Any], base: Path) -> Game | ParallelEnv:
    factory = load_function(reference, base)
    with blame(f"Calling {reference}"):
        env = factory(**deepcopy(arguments))
    if not isinstance(env, Game | ParallelEnv):
        fix = (
            f" Name {reference.partition(':')[0]}:parallel_env if there is one, "
            "or convert it with pettingzoo.utils.aec_to_parallel."
        ) * isinstance(env, AECEnv)
        raise InputError(
            f"{reference} returned {type(env).__name__}, which is neither a PettingZoo "
            f"ParallelEnv nor a studyctl Game.{fix}"
        )
    return env


def cap_warning(env: str, cap: int) -> str:
    return f"{env} declares a cap of {cap} steps and was not seen to enforce it, so studyctl does."


def create(settings: TemporalSettings, base: Path, **extra: Any) -> Game | ParallelEnv:
    if settings.env in GAMES:
        return make_game(settings.env)
    env = call_factory(settings.env, settings.env_args | extra, base)
    if isinstance(env, Game) and settings.labeller:
        raise InputError(f"{settings.env} is a JAX game, which labels itself: remove labeller.")
    return env


def open_live(
    settings: TemporalSettings, base: Path, cap: int | None = None, *, render: bool = False
) -> LiveEnv:
    """Any task's environment behind the PettingZoo interface, JAX games too."""
    env = create(settings, base, **({"render_mode": "rgb_array"} if render else {}))
    if isinstance(env, Game):
        return LiveEnv(parallel_env(env), None, env.horizon, None)
    labeller = load_function(settings.labeller, base) if settings.labeller else None
    return LiveEnv(env, labeller, settings.max_episode_steps, cap)


def live_team(settings: TemporalSettings, env: LiveEnv) -> Team:
    return assemble(settings, {s.agent: (Layout.plain(s.size), s.sizes) for s in env.spaces})


def make_collector(settings: TemporalSettings, base: Path) -> Collector:
    env = create(settings, base)
    if isinstance(env, Game):
        return CompiledCollector(env, _game_team(settings, env))
    env.close()
    with closing(open_live(settings, base)) as live:
        team, cap = live_team(settings, live), live.hidden_cap()
    return LiveCollector(partial(open_live, settings, base, cap), team, cap)


def _game_team(settings: TemporalSettings, game: Game) -> Team:
    def layout(agent: int) -> Layout:
        seen = jax.eval_shape(lambda: game.observe(game.reset(jax.random.key(0)), agent))
        if game.layout is not None and isinstance(seen, Features):
            return game.layout
        if game.layout is None and not isinstance(seen, Features) and seen.ndim == 1:
            return Layout.plain(seen.shape[0])
        raise InputError(
            f"{settings.env}: observe must return a vector, or Features if the game sets a layout."
        )

    def any_step() -> Any:
        key, actions = jax.random.key(0), jax.numpy.zeros(len(game.agents), int)
        return game.step(game.reset(key), actions, game.draw(key)).labels

    labels = jax.eval_shape(any_step)
    if (getattr(labels, "dtype", None), np.shape(labels)) != (bool, (len(game.propositions),)):
        raise InputError(
            f"{settings.env}: a step's labels must be an array of {len(game.propositions)} "
            f"booleans, one per proposition, not {labels}."
        )
    spaces = {name: (layout(i), (game.num_actions[i],)) for i, name in enumerate(game.agents)}
    team = assemble(settings, spaces)
    for agent in team:
        if unknown := set(agent.monitor.propositions) - set(game.propositions):
            raise InputError(
                f"{agent.name}'s formula uses {', '.join(sorted(unknown))}, but {settings.env} has "
                f"only the propositions {', '.join(game.propositions)}."
            )
    return team
