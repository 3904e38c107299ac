"""One function per learner, for use without a manifest. All return a TrainResult."""

import pickle
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, Literal, NotRequired, TypedDict, TypeVar, Unpack

import jax
import numpy as np
from pettingzoo import ParallelEnv
from pydantic import ValidationError

from ...spec.errors import InputError
from ...spec.files import write_bytes
from ...spec.kinds.common import NORMALISING
from ...spec.kinds.safety.learners import Cpo, Icpo, Lagrangian
from ...spec.kinds.safety.rules import require_valid_arm
from ...spec.kinds.safety.settings import SafetySettings
from ...spec.kinds.safety.shield import Shield
from ...spec.settings import Horizon, Ippo, Model, Training
from ..environment import construct
from ..envs.game import Game
from ..envs.games.safety.game import SafetyGame
from ..jax_options import callers_options, default_options
from ..policy import AgentPolicy
from ..seeding import seeded_globals
from ..shields import Collection
from ..training.evaluation import evaluate
from ..training.team.protocol_checks import OWN_ARRAYS
from ..trees import require_finite
from .choice import Collectors
from .compiled.trainer import trainer_for
from .env import OthersPolicy, SafetyEnvs, as_parallel

ICPO_HISTORIES = "icpo_histories.pkl"
_CAP_EPISODES = 32  # in which trained agents may outlive an inferred cap

EnvFactory = Callable[[], ParallelEnv | Game]
_Settings = TypeVar("_Settings", bound=Model)


@dataclass(frozen=True)
class TrainResult:
    episodes: dict[str, np.ndarray]  # step, length, truncated; return and cost as [episode, agent]
    metrics: dict[str, np.ndarray]  # [update, agent]
    policies: dict[str, AgentPolicy]
    states: dict[str, Any]  # per agent: plain dense weights, and optimiser state or multiplier
    make_env: Callable[[], ParallelEnv]  # where the policies play, inside any frozen shield
    collection: Collection | None  # the unshielded play behind a learned graph, with its violations
    assumption: str | None  # what the shield's guarantee rests on


class Options(TypedDict):
    steps: int
    seed: NotRequired[int]
    training: NotRequired[Training]
    focal: NotRequired[str]  # the first agent by default
    others: NotRequired[Literal["learning", "uniform"] | OthersPolicy]
    horizon: NotRequired[Horizon]  # steps after which episodes are cut, or "none"
    horizon_terminates: NotRequired[bool]  # learners count nothing after a truncation


def run_ippo(
    make_env: EnvFactory,
    learner: Ippo | None = None,
    *,
    shield: Shield | None = None,
    limit: float | None = None,
    **options: Unpack[Options],
) -> TrainResult:
    """IPPO. With a shield, `limit` is the focal agent's budget."""
    if (shield is None) != (limit is None):
        raise InputError("IPPO takes a shield and its limit together, or neither.")
    shield = _given(shield, Shield).model_copy(update={"enabled": shield is not None})
    return _run(make_env, options, learner=_given(learner, Ippo), shield=shield, limit=limit)


def run_parameterized_ippo(
    make_env: EnvFactory,
    learner: Ippo | None = None,
    *,
    shield: Shield | None = None,
    limit: float,
    **options: Unpack[Options],
) -> TrainResult:
    """ParameterizedIPPO: by default it learns both mixtures and successor budgets."""
    shield = _given(shield or Shield(condition="combined"), Shield)
    if shield.condition == "ordinary":
        raise InputError("Set the shield's condition to mixture, learned_budgets or combined.")
    return run_ippo(make_env, learner, shield=shield, limit=limit, **options)


ParameterizedIPPO = run_parameterized_ippo  # the method's own name


def run_ippo_lagrangian(
    make_env: EnvFactory,
    learner: Lagrangian | None = None,
    *,
    limit: float | None = None,
    cost_limit: float | None = None,
    **options: Unpack[Options],
) -> TrainResult:
    return _run(
        make_env, options, learner=_given(learner, Lagrangian), **_limits(limit, cost_limit)
    )


def run_cpo(
    make_env: EnvFactory,
    learner: Cpo | None = None,
    *,
    limit: float | None = None,
    cost_limit: float | None = None,
    **options: Unpack[Options],
) -> TrainResult:
    return _run(make_env, options, learner=_given(learner, Cpo), **_limits(limit, cost_limit))


def run_icpo(
    make_env: EnvFactory,
    learner: Icpo | None = None,
    *,
    limit: float | None = None,
    cost_limit: float | None = None,
    output: str | PathLike[str] | None = None,
    **options: Unpack[Options],
) -> TrainResult:
    """ICPO. With `output`, that folder gets the histories as icpo_histories.pkl."""
    learner, limits = _given(learner, Icpo), _limits(limit, cost_limit)
    if output is not None:
        Path(output).mkdir(parents=True, exist_ok=True)
    result = _run(make_env, options, learner=learner, **limits)
    if output is not None:
        record = plain_histories(list(result.states), result.episodes, result.metrics)
        write_bytes(Path(output) / ICPO_HISTORIES, pickle.dumps(record))
    return result


def split_history(arrays: dict[str, np.ndarray]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Into what was recorded per episode, and per update."""
    episodes = {
        k.removeprefix("episode_"): v for k, v in arrays.items() if k.startswith("episode_")
    }
    others = {k: v for k, v in arrays.items() if not k.startswith(OWN_ARRAYS)}
    return episodes, others


def plain_histories(agents: list[str], episodes: Any, metrics: Any) -> dict[str, Any]:
    lists = ({name: values.tolist() for name, values in x.items()} for x in (episodes, metrics))
    return dict(zip(("episodes", "metrics"), lists, strict=True)) | {"agent_ids": agents}


@default_options()
@seeded_globals()
def _run(make_env: EnvFactory, options: Options, **chosen: Any) -> TrainResult:
    if unknown := set(options) - set(Options.__annotations__):
        raise TypeError(f"Unknown options: {', '.join(sorted(unknown))}.")
    if options.get("steps", 0) < 1:
        raise InputError("Give steps, the number of environment steps to train for.")
    seed, others = options.get("seed", 0), options.get("others", "learning")
    if not callable(others) and others not in ("learning", "uniform"):
        raise InputError(f"others must be 'learning', 'uniform' or a function, not {others!r}.")
    training = options["training"].model_dump(exclude_unset=True) if "training" in options else {}
    make = partial(construct, make_env, callers_options())

    def make_base() -> ParallelEnv:
        return as_parallel(make(), "The environment")

    with closing(make_base()) as env:
        settings = _checked(
            training=dict.fromkeys(NORMALISING, not isinstance(env, SafetyGame)) | training,
            env="python:make_env",
            focal=str(options.get("focal", env.possible_agents[0])),
            others="python:others" if callable(others) else others,
            horizon=options.get("horizon"),
            horizon_terminates=options.get("horizon_terminates", False),
            **chosen,
        )
    task = SafetyEnvs(settings, make_base, others if callable(others) else None)
    shielded = settings.shield.enabled
    collectors = Collectors(task, Path())
    graph = collectors.graph(seed) if shielded else None
    collector = collectors.make(graph)
    collector.use_graph(graph)
    team, trainer = collector.team, trainer_for(collector)
    with closing(collector):
        state = trainer.initial_state(seed)
        trained = trainer.train(state, None, seed=seed, steps=options["steps"])
    states, acting = (
        team.export(trained.state.learners, seed),
        jax.device_put(trainer.team.policies(trained.state.learners)),
    )
    require_finite(states, "the parameters")
    if task.traits.cap_untested:
        evaluate(collector, acting, seed, _CAP_EPISODES)
    with closing(collector.open_for_training()) as env:
        policies = dict(
            zip(states, map(AgentPolicy, team.members, env.spaces, acting), strict=True)
        )
    episodes, metrics = split_history(trained.history.arrays())
    return TrainResult(
        episodes,
        metrics,
        policies,
        states,
        make_env=lambda: collector.open_env().env,
        collection=graph.collection if graph else None,
        assumption=settings.labelled_assumption if shielded else None,
    )


def _limits(limit: float | None, cost_limit: float | None) -> dict[str, float | None]:
    if (limit is None) == (cost_limit is None):
        raise InputError(
            "Give cost_limit, the mean episode cost to keep to, or else limit, the probability of "
            "an episode with positive cost."
        )
    return {"limit": limit, "cost_limit": cost_limit}


def _given(settings: _Settings | None, kind: type[_Settings]) -> _Settings:
    """The class picks the algorithm, so a subclass would silently train another one."""
    if settings is not None and type(settings) is not kind:
        raise InputError(
            f"This function takes {kind.__name__} settings, not {type(settings).__name__}."
        )
    return settings or kind()


def _checked(**values: Any) -> SafetySettings:
    try:
        settings = SafetySettings(**values)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"]))
        raise InputError(f"{key}: {first['msg']}, not {first['input']!r:.200}.") from None
    require_valid_arm(settings)
    return settings
