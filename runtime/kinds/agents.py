"""What the kinds that train teams of agents share: train, save, evaluate, and describe."""

from collections import OrderedDict
from collections.abc import Callable, Mapping
from contextlib import closing
from functools import partial
from math import nan
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np

from ...spec.profile import Profile
from ...spec.settings import PolicyEvaluation, UserCode
from ..environment import make_collector, open_python, opener, team_for
from ..envs.python.traits import Traits, cap_traits
from ..jax_options import default_options, shell_enables_x64
from ..learners.hyperparameters import Hyperparameters, floats_of
from ..policy import Policy
from ..replay import stored_episode
from ..saved import SavedProfile
from ..seeding import seeded_globals
from ..training.checkpoint import TrainState, pack, unpack, unpack_final
from ..training.collector import Frame
from ..training.evaluation import Checkups, EvaluationResult, evaluate
from ..training.history import TrainingHistory
from ..training.loop import Trainer
from ..training.program import Program, configure_jax, device_name, working_clock
from ..training.run import TrainingRun
from ..training.team.team import Team
from ..trees import require_finite
from ..user_code import blame
from .workspace import Workspace

Built = TypeVar("Built")

CHECK_EPISODES = 5  # of random play in a deep check
KEPT_ARMS = 4
# Built-in code may read these plainly, so arms that differ in one share no trainer.
_READ_PLAINLY = {"gamma", "initial_epsilon", "initial_multiplier"}
_built: OrderedDict[tuple[str, Path], Any] = OrderedDict()


class Setup(NamedTuple):
    """How a kind trains one profile."""

    trainer: Trainer
    initial_state: Callable[[], TrainState]
    probe_interval: int | None = None
    facts: Mapping[str, Any] = {}  # for metadata.json
    saved: Mapping[str, Any] = {}  # for the final checkpoint
    hyperparameters: Hyperparameters | None = None  # the arm's, if other arms share its trainer


class Finished(NamedTuple):
    """A profile that is trained and evaluated."""

    policies: list[Any]
    evaluation: EvaluationResult
    history: TrainingHistory
    outcome: dict[str, Any]  # the part that all kinds share


def run_arguments(profile: Profile, setup: Setup) -> dict[str, Any]:
    """The keyword arguments of the profile's TrainingRun."""
    rules = profile.settings.evaluation
    return {
        "seed": profile.seed,
        "steps": profile.steps,
        "probe_interval": setup.probe_interval,
        "hyperparameters": setup.hyperparameters,
        "checkups": Checkups(rules.every, rules.curve_episodes) if rules.every else None,
    }


def save_final(
    profile: Profile, workspace: Workspace, setup: Setup, run: TrainingRun
) -> dict[str, Any]:
    """Write the final checkpoint of a finished run, and return it."""
    team, collector = setup.trainer.team, setup.trainer.collector
    exported, snapshot = team.export(run.state.learners, profile.seed), collector.snapshot()
    require_finite(exported, "the parameters")
    bundle = {
        **setup.saved,
        "train_states": {name: pack(each) for name, each in exported.items()},
        "agent_ids": list(exported),
        "sizes": {agent.name: [agent.input_size, agent.actions.width] for agent in team},
        "config": profile.settings.model_dump(mode="json"),
        "run_seed": profile.seed,
        "train_seconds": run.seconds,
        "history": pack(run.history.arrays()),
        "shield": None if snapshot is None else pack(snapshot),
    }
    workspace.save_checkpoint(bundle, final=True)
    return bundle


def train_and_evaluate(profile: Profile, workspace: Workspace, setup: Setup) -> Finished:
    """Go on from the workspace's checkpoints, if it has any.

    Writes history.npz and metrics.json, and adds to metadata.json.
    """
    trainer, seed, rules = setup.trainer, profile.seed, profile.settings.evaluation
    team, collector = trainer.team, trainer.collector
    describe(workspace, profile.settings, setup)
    if not (bundle := workspace.load_checkpoint(final=True)):
        run = trainer.train(setup.initial_state(), workspace, **run_arguments(profile, setup))
        bundle = save_final(profile, workspace, setup, run)

    # Evaluating what the checkpoint holds makes a resumed run equal an uninterrupted one.
    collector.close()
    started = working_clock()
    if bundle.get("shield"):
        collector.restore(unpack(bundle["shield"]))
    states = team.restore(unpack_final(bundle["train_states"]), seed)
    policies = jax.device_put(team.policies(states))
    evaluation = evaluate(collector, policies, seed, profile.settings.episodes)
    eval_seconds = working_clock() - started

    history = TrainingHistory(team, unpack(bundle["history"]))
    arrays = history.arrays()
    metrics, lengths = history.means(arrays), arrays["episode_length"]
    workspace.write_arrays("history.npz", arrays)
    workspace.write_json("metrics.json", {"agents": metrics})
    outcome = {
        "steps": profile.steps,
        "train_seconds": bundle["train_seconds"],
        "eval_seconds": eval_seconds,
        "compile_seconds": Program.take_seconds(),
        "episodes": profile.settings.episodes,
        "mean_length": float(lengths.mean()) if len(lengths) else None,
        "diagnostics": metrics,
        "agents": {agent.name: {} for agent in team},
        "curve": history.curve(),
    }
    if rules.every:
        outcome["evaluations"] = {"episodes": rules.curve_episodes, **history.evaluations()}
    return Finished(policies, evaluation, history, outcome)


def add_returns(finished: Finished) -> None:
    """Add the environment's return to the outcome, by agent and summed, where it is known."""
    _, evaluation, history, outcome = finished
    if (returns := evaluation.totals.get("return")) is not None:
        outcome |= mean_and_sd("return", returns.sum(1))
        for summary, own in zip(outcome["agents"].values(), returns.T, strict=True):
            summary |= mean_and_sd("return", own)
    returns = history.arrays().get("episode_return")
    if returns is not None and np.isfinite(returns).all():
        outcome["curve"]["returns"] = history.binned(returns.sum(1, dtype=float))


def mean_and_sd(name: str, values: np.ndarray) -> dict[str, float]:
    sd = float(values.std(ddof=1)) if len(values) > 1 else 0.0
    return {f"{name}_mean": float(values.mean()), f"{name}_sd": sd}


def raw_episodes(team: Team, evaluation: EvaluationResult, *names: str) -> dict[str, Any]:
    """For evaluation.json: these totals of every episode by agent, or None if one is unknown."""
    record: dict[str, Any] = dict.fromkeys(names)
    for name in record.keys() & evaluation.totals.keys():
        record[name] = {a.name: evaluation.totals[name][:, a.index].tolist() for a in team}
    return record | ({"digests": evaluation.digests} if evaluation.digests else {})


def describe(workspace: Workspace, settings: Any, setup: Setup, **facts: Any) -> None:
    trainer = setup.trainer
    facts |= {"device": device_name(), "can_batch": trainer.is_compiled, **setup.facts}
    environment = {"name": settings.env, "args": settings.env_args, **trainer.collector.facts}
    agents = [agent.name for agent in trainer.team]
    team = trainer.team
    if settings.training.share_parameters:
        facts["groups"] = [[agents[i] for i in team.group(n)] for n in sorted(set(team.leaders))]
    if team.learners[0].centralised:
        facts["critic_sees"] = "global state" if team.uses_global_state else "all observations"
    workspace.describe({"environment": environment, "agent_ids": agents, **facts})


def reused(settings: Any, base: Path, build: Callable[[], Built]) -> Built:
    """Keep what the last few arms needed, so that an arm's seeds share compiled programs."""
    key = (repr(settings), base)
    _built[key] = _built.pop(key) if key in _built else build()
    if len(_built) > KEPT_ARMS:
        _built.popitem(last=False)
    return _built[key]


def make_trainer(settings: Any, base: Path, traits: Traits | None = None) -> Trainer:
    """A temporal or rl arm's trainer, which is reused."""
    configure_jax()
    return reused((settings, traits), base, lambda: Trainer(make_collector(settings, base, traits)))


def shared_trainer(settings: Any, base: Path) -> tuple[Trainer, Hyperparameters | None]:
    """A trainer for all arms that differ only in hyperparameters, and this arm's values of those.

    A user's learner or wrapper may read any setting plainly, so its arm has a trainer to itself.
    """
    if isinstance(settings.learner, UserCode) or settings.wrappers:
        return make_trainer(settings, base), None
    # In the order of `Team.settings`.
    own = {k: getattr(settings, k) for k in ("training", "learner", "cer") if hasattr(settings, k)}
    # With NaN in their place, no arm can train on another's numbers unnoticed.
    common: dict[str, Any] = {
        name: part.model_copy(update=dict.fromkeys(floats_of(part).keys() - _READ_PLAINLY, nan))
        for name, part in own.items()
    }
    common |= {"episodes": 1, "evaluation": PolicyEvaluation(actions=settings.evaluation.actions)}
    trainer = make_trainer(settings.model_copy(update=common), base)
    return trainer, trainer.team.hyperparameters(*own.values())


def stored_traits(saved: SavedProfile) -> Traits | None:
    """What was known of the environment when the profile was trained, if its folder says so."""
    environment = saved.metadata.get("environment")
    return Traits.stored(environment) if environment else None


def checked(env: str, play: Callable[[], list[str]]) -> list[str]:
    """The warnings of a trial of a user's environment, whose failures count as bad input."""
    with default_options(), blame(f"Playing {env}"):
        warnings = play()
    if ":" in env and shell_enables_x64():
        warnings.append(
            "JAX_ENABLE_X64 in the shell has no effect under studyctl. If a PettingZoo environment "
            'needs float64, call jax.config.update("jax_enable_x64", True) in its module.'
        )
    return warnings


def play_at_random(settings: Any, base: Path) -> tuple[Team, list[str], set[str]]:
    """A temporal or rl arm's team, the warnings of trial play, and the labels that held in it."""
    collector = make_collector(settings, base)
    traits = Traits.stored(collector.facts)
    with closing(open_python(settings, base, traits)) as env:
        steps = (step for seed in range(CHECK_EPISODES) for step in env.random_episode(seed))
        labels = {name for step in steps for name in step.labels}
    return collector.team, traits.warnings(settings.env), labels


def rehearsed(trainer: Trainer, probe_interval: int | None = None) -> dict[str, Any]:
    """Try the user's classes in one update. Returns the settings that they never read."""
    trainer.rehearse(probe_interval)
    return trainer.team.unread


@default_options()
def open_policy(settings: Any, saved: SavedProfile) -> Policy:
    """The trained agents of a temporal or rl profile."""
    base = saved.base
    traits = stored_traits(saved) or cap_traits(
        partial(open_python, settings, base), settings.horizon
    )
    env = opener(settings, base, traits)()
    team = team_for(settings, env, base)
    return Policy(env, team, saved.policies_for(team), saved.exported)


@default_options()
@seeded_globals()
def replay_episode(
    settings: Any, saved: SavedProfile, episode: int, *, render: bool
) -> tuple[Team, list[Frame]]:
    """An episode of the profile's evaluation. Raises InputError if it does not play as stored."""
    configure_jax()
    collector = make_collector(settings, saved.base, stored_traits(saved))
    return collector.team, stored_episode(saved, collector, episode, render=render)
