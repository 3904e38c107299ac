"""From a task's settings to its environment, its team and the collector that fits them."""

from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import jax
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


def create(settings: TemporalSettings, base: Path, **extra: Any) -> Game | ParallelEnv:
    if settings.env in GAMES:
        return make_game(settings.env)
    factory = load_function(settings.env, base)
    with blame(f"Calling {settings.env}"):
        env = factory(**(settings.env_args | extra))
    if isinstance(env, Game):
        if settings.labeller:
            raise InputError(f"{settings.env} is a JAX game, which labels itself: remove labeller.")
    elif not isinstance(env, ParallelEnv):
        fix = " Convert it with pettingzoo.utils.aec_to_parallel." * isinstance(env, AECEnv)
        raise InputError(
            f"{settings.env} returned {type(env).__name__}, which is neither a PettingZoo "
            f"ParallelEnv nor a studyctl Game.{fix}"
        )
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

    spaces = {name: (layout(i), (game.num_actions[i],)) for i, name in enumerate(game.agents)}
    team = assemble(settings, spaces)
    for agent in team:
        if unknown := set(agent.monitor.propositions) - set(game.propositions):
            raise InputError(
                f"{agent.name}'s formula uses {', '.join(sorted(unknown))}, but {settings.env} has "
                f"only the propositions {', '.join(game.propositions)}."
            )
    return team
