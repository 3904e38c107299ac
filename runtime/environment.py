"""From a task's settings to its environment, its team and the collector that fits them."""

from collections.abc import Callable
from contextlib import closing
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from pettingzoo import ParallelEnv

from ..spec.catalog import GAMES
from ..spec.errors import InputError
from ..spec.kinds.safety.settings import SafetySettings
from ..spec.settings import TemporalSettings
from .envs import make_game, parallel_env
from .envs.adapters import adapt
from .envs.features import Features, Layout
from .envs.game import Game
from .envs.python.calls import reveal_spaces
from .envs.python.env import PythonEnv
from .envs.python.options import WithOptions, with_options
from .envs.python.traits import Traits, cap_traits
from .jax_options import (
    X64,
    Options,
    callers_options,
    import_options,
    recorded_options,
    unchanged_options,
    under,
)
from .seeding import Constructors
from .training.collector import Collector
from .training.compiled import CompiledCollector
from .training.python import LiveCollector
from .training.team import Team, assemble
from .user_code import blame, load_function

# The settings of a task that bear on what trial play shows.
_PLAYED = {"env", "env_args", "labeller", "max_episode_steps", "horizon", "focal", "others"}
_tried: dict[tuple[str, Path], Traits] = {}


def load_code(reference: str, base: Path) -> tuple[Callable[..., Any], Options]:
    """A function of the user's, and the JAX options that its module sets."""
    with recorded_options({}):
        function = load_function(reference, base)
    return function, import_options(reference.partition(":")[0])


def load_helper(reference: str, base: Path, env: ParallelEnv | None = None) -> Callable[..., Any]:
    """A labeller or a policy, under its own JAX options and those of `env`."""
    function, options = load_code(reference, base)
    return under((env.jax_options if isinstance(env, WithOptions) else {}) | options, function)


def construct(factory: Callable[[], Any], options: Options) -> Any:
    """Call a factory under `options`, which gain those that it sets."""
    with Constructors.seeded():
        with recorded_options(options):
            env = adapt(factory())
        if isinstance(env, ParallelEnv):
            env = with_options(env, callers_options() | options)
            reveal_spaces(env)
    return env


def call_factory(reference: str, arguments: dict[str, Any], base: Path) -> Game | ParallelEnv:
    factory, options = load_code(reference, base)
    with blame(f"Calling {reference}"):
        env = construct(partial(factory, **deepcopy(arguments)), options)
    if isinstance(env, Game) and options.get(X64):
        raise InputError(
            f"{reference} sets {X64}, but a JAX game is compiled together with the learners, in "
            "float32. Remove that setting, or write the game as a PettingZoo environment."
        )
    if not isinstance(env, Game | ParallelEnv):
        raise InputError(
            f"{reference} returned {type(env).__name__}, which is neither an environment of "
            "Gymnasium, PettingZoo, JaxMARL or gymnax nor a studyctl Game."
        )
    return env


def tried_once(
    settings: TemporalSettings | SafetySettings, base: Path, try_out: Callable[[], Traits]
) -> Traits:
    """The result of `try_out`, which all arms of a task share within a process."""
    key = (repr(settings.model_dump(include=_PLAYED)), base)
    if key not in _tried:
        with unchanged_options(settings.env), blame(f"Playing {settings.env}"):
            _tried[key] = try_out()
    return _tried[key]


def create(settings: TemporalSettings, base: Path, **extra: Any) -> Game | ParallelEnv:
    if settings.env in GAMES:
        return make_game(settings.env)
    env = call_factory(settings.env, settings.env_args | extra, base)
    if isinstance(env, Game) and settings.labeller:
        raise InputError(f"{settings.env} is a JAX game, which labels itself: remove labeller.")
    if isinstance(env, Game) and settings.horizon is not None:
        raise InputError(f"{settings.env} is a JAX game, which caps itself: remove horizon.")
    return env


def open_live(
    settings: TemporalSettings,
    base: Path,
    traits: Traits | None = None,
    *,
    render: bool = False,
    strict: bool = True,
    uncapped: bool = False,
) -> PythonEnv:
    """Any task's environment behind the PettingZoo interface, JAX games too."""
    env = create(settings, base, **({"render_mode": "rgb_array"} if render else {}))
    if isinstance(env, Game):
        return PythonEnv(parallel_env(env), None, env.horizon, None)
    labeller = load_helper(settings.labeller, base, env) if settings.labeller else None
    if uncapped:  # past a true cap, observations need not keep to their bounds
        return PythonEnv(env, labeller, settings.max_episode_steps, None, strict=False)
    cap = traits and (traits.horizon if settings.horizon else traits.hidden_cap)
    return PythonEnv(env, labeller, settings.max_episode_steps, cap, strict=strict)


def live_opener(settings: TemporalSettings, base: Path, traits: Traits) -> Callable[..., PythonEnv]:
    return partial(open_live, settings, base, traits, strict=traits.is_tried_out)


def live_team(settings: TemporalSettings, env: PythonEnv) -> Team:
    return assemble(settings, {s.agent: (Layout.plain(s.size), s.sizes) for s in env.spaces})


def make_collector(
    settings: TemporalSettings, base: Path, traits: Traits | None = None
) -> Collector:
    """Without the `traits` of a trained profile, a PettingZoo environment is first tried out."""
    env = create(settings, base)
    if isinstance(env, Game):
        return CompiledCollector(env, _game_team(settings, env))
    env.close()
    with closing(open_live(settings, base)) as live:
        team = live_team(settings, live)
    traits = traits or tried_once(settings, base, partial(_try_out, settings, base))
    return LiveCollector(live_opener(settings, base, traits), team, traits)


def _try_out(settings: TemporalSettings, base: Path) -> Traits:
    traits = cap_traits(partial(open_live, settings, base), settings.horizon)
    return traits.with_luck(partial(open_live, settings, base, traits))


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
