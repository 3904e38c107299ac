"""From a task's settings to its environment, and to the collector that fits it."""

from collections.abc import Callable
from contextlib import closing
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Any

from pettingzoo import ParallelEnv

from ..spec.catalog import GAMES
from ..spec.errors import InputError
from ..spec.kinds.safety.games import SAFETY_GAMES
from .envs import make_game, parallel_env
from .envs.adapters import adapt
from .envs.compiled import CompiledEnv
from .envs.features import Layout
from .envs.game import Game
from .envs.python.calls import reveal_spaces
from .envs.python.env import PythonEnv
from .envs.python.options import WithOptions, with_options
from .envs.python.traits import Traits, cap_traits
from .extensions import load_code
from .jax_options import X64, Options, callers_options, recorded_options, unchanged_options, under
from .learners.ops.distributions import distribution
from .seeding import Constructors
from .training.collector import Collector
from .training.compiled import CompiledCollector
from .training.python import PythonCollector
from .training.team.assembly import Spaces, assemble
from .training.team.team import Team
from .user_code import blame

# The settings of a task that bear on what trial play shows.
_PLAYED = {"env", "env_args", "labeller", "max_episode_steps", "horizon", "focal", "others"}
_tried: dict[tuple[str, Path], Traits] = {}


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


def tried_once(settings: Any, base: Path, try_out: Callable[[], Traits]) -> Traits:
    """The result of `try_out`, which all arms of a task share within a process."""
    key = (repr(settings.model_dump(include=_PLAYED)), base)
    if key not in _tried:
        with unchanged_options(settings.env), blame(f"Playing {settings.env}"):
            _tried[key] = try_out()
    return _tried[key]


def create(settings: Any, base: Path, **extra: Any) -> Game | ParallelEnv:
    if settings.env in GAMES:
        return make_game(settings.env)
    if settings.env in SAFETY_GAMES:
        return parallel_env(settings.env)
    env = call_factory(settings.env, settings.env_args | extra, base)
    if isinstance(env, Game) and getattr(settings, "labeller", None):
        raise InputError(f"{settings.env} is a JAX game, which labels itself: remove labeller.")
    if isinstance(env, Game) and settings.horizon is not None:
        raise InputError(f"{settings.env} is a JAX game, which caps itself: remove horizon.")
    return env


def open_python(
    settings: Any,
    base: Path,
    traits: Traits | None = None,
    *,
    render: bool = False,
    strict: bool = True,
    uncapped: bool = False,
) -> PythonEnv:
    """A temporal or rl task's environment as one that Python steps, even if it is a JAX game."""
    env = create(settings, base, **({"render_mode": "rgb_array"} if render else {}))
    if isinstance(env, Game):
        return PythonEnv(parallel_env(env), None, env.horizon, None)
    labeller = None if hasattr(settings, "objectives") else _no_labels
    if reference := getattr(settings, "labeller", None):
        labeller = load_helper(reference, base, env)
    cap = traits and (traits.horizon if settings.horizon else traits.hidden_cap)
    if uncapped:  # past a true cap, observations need not keep to their bounds
        cap, strict = None, False
    opened = PythonEnv(env, labeller, settings.max_episode_steps, cap, strict=strict)
    opened.needs_rewards = _trains_on_rewards(settings) and not uncapped
    opened.seeds_globals = settings.env not in SAFETY_GAMES  # which have generators of their own
    return opened


def opener(settings: Any, base: Path, traits: Traits) -> Callable[..., PythonEnv]:
    return partial(open_python, settings, base, traits, strict=traits.is_tried_out)


def team_for(settings: Any, env: PythonEnv, base: Path, layout: Layout | None = None) -> Team:
    """A `layout` must be plain, since the environment gives vectors."""
    spaces = {
        s.agent: Spaces(
            s.size,
            distribution(s.sizes, s.gaussians, s.box and s.box.draw_bounds),
            s.image,
            str(s.action),
        )
        for s in env.spaces
    }
    return assemble(settings, spaces, base, env.global_state_size, layout)


def make_collector(settings: Any, base: Path, traits: Traits | None = None) -> Collector:
    """Without the `traits` of a trained profile, a Python environment is first tried out."""
    env = create(settings, base)
    if isinstance(env, Game):
        return _compiled_collector(settings, env, base)
    env.close()
    with closing(open_python(settings, base)) as opened:
        team = team_for(settings, opened, base)
    traits = traits or tried_once(settings, base, partial(_try_out, settings, base))
    return PythonCollector(opener(settings, base, traits), team, traits)


def _try_out(settings: Any, base: Path) -> Traits:
    if settings.env in SAFETY_GAMES:  # it keeps its horizon, and follows its seed
        return Traits()
    traits = cap_traits(partial(open_python, settings, base), settings.horizon)
    return traits.with_luck(partial(open_python, settings, base, traits))


def _compiled_collector(settings: Any, game: Game, base: Path) -> CompiledCollector:
    env = CompiledEnv(game, settings.env)
    if _trains_on_rewards(settings) and not env.has_rewards:
        raise InputError(f"{settings.env} has no rewards to train on. Give its Step `rewards`.")
    actions = [
        (distribution((), each.size, each.draw_bounds), str(each.space)) for each in env.boxes
    ] or [(distribution((count,)), f"Discrete({count})") for count in game.num_actions]
    spaces = {
        name: Spaces(size, own, image, text)
        for name, (size, image), (own, text) in zip(game.agents, env.observed, actions, strict=True)
    }
    team = assemble(settings, spaces, base, env.global_state_size, game.layout)
    for agent in team:
        if unknown := set(agent.monitor.propositions) - set(game.propositions):
            raise InputError(
                f"{agent.name}'s formula uses {', '.join(sorted(unknown))}, but {settings.env} has "
                f"only the propositions {', '.join(game.propositions) or '(none)'}."
            )
    return CompiledCollector(env, team)


def _trains_on_rewards(settings: Any) -> bool:
    return getattr(settings, "reward", "environment") == "environment"


def _no_labels(_: Any) -> tuple[()]:
    return ()
