"""Safety studies: train on rewards and costs, perhaps in a shield, then count violations."""

from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from pettingzoo import ParallelEnv

from ...spec.errors import InputError
from ...spec.kinds.safety.games import SAFETY_GAMES
from ...spec.kinds.safety.learners import Icpo
from ...spec.kinds.safety.settings import BUILT_IN_OTHERS, SafetySettings
from ...spec.profile import Profile
from ..environment import call_factory, load_helper, tried_once
from ..envs import parallel_env
from ..envs.python.traits import Traits
from ..jax_options import default_options
from ..policy import Policy
from ..safety.api import ICPO_HISTORIES, plain_histories, split_history
from ..safety.env import Task
from ..safety.exact import exact_figures, list_graph
from ..safety.trainers import PpoTrainer, make_trainer
from ..saved import SavedProfile
from ..shields import Graph
from ..training.checkpoint import actors_from, pack, restore_weights, unpack
from ..training.collector import Program, working_clock
from ..training.loop import train
from ..training.setup import configure_jax
from .shared import checked, final_bundle, publish_history, reused, stored_traits
from .workspace import Workspace

_CHECK_EPISODES = 5
_CHECK_STEPS = 1000  # of a learned graph's collection


class Arm:
    """What an arm's seeds share."""

    def __init__(self, settings: SafetySettings, base: Path) -> None:
        self.task, shield = _task(settings, base), settings.shield
        self.listing = list_graph(self.task)
        self.exact: Graph | None = None
        if shield.enabled and shield.graph == "exact":
            self.exact = self.listing.graph or self.task.graph(seed=0)
        self.trainers: dict[int, PpoTrainer] = {}

    def trainer(self, graph: Graph | None) -> PpoTrainer:
        # The successors that a learned graph has seen set the size of the focal action.
        size = graph.slot_count if graph and self.task.settings.shield.learns_budgets else 0
        if size not in self.trainers:
            self.trainers[size] = make_trainer(self.task, graph)
        return self.trainers[size]


@default_options()
def prepare(name: str, profile: Profile, workspace: Workspace) -> dict[str, Any]:
    """The shared stage: collect a learned graph."""
    graph = _task(_settings(profile), workspace.base).graph(profile.seed)
    workspace.save_checkpoint({name: pack(graph.to_record())}, final=True)
    return _collection(graph) or {}


@default_options()
def run(profile: Profile, workspace: Workspace) -> dict[str, Any]:
    configure_jax()
    settings, compiled = _settings(profile), Program.compile_seconds
    arm = reused(settings, workspace.base, partial(Arm, settings, workspace.base))
    learned = None
    if settings.learns_graph:
        learned = workspace.load_shared("graph")["graph"]
    graph = Graph.from_record(unpack(learned)) if learned else arm.exact
    trainer = arm.trainer(graph)
    team, focal = trainer.team, trainer.focal.index
    environment = {"name": settings.env, "args": settings.env_args, **arm.task.traits._asdict()}
    workspace.describe({"environment": environment, "agent_ids": [agent.name for agent in team]})
    state = trainer.start(profile.seed, graph)
    if not (bundle := workspace.load_checkpoint(final=True)):
        trained = train(trainer, state, workspace, seed=profile.seed, steps=profile.steps)
        bundle = final_bundle(profile, trained, trainer.export(trained.state, profile.seed))
        shield = pack(trainer.snapshot()) if trainer.shield else None
        bundle |= {"shield": shield, "graph": learned}
        workspace.save_checkpoint(bundle, final=True)
    if trainer.shield:
        trainer.restore(unpack(bundle["shield"]))

    started, actors = working_clock(), actors_from(team, restore_weights(bundle["train_states"]))
    tested = trainer.evaluate(actors, profile.seed, settings.episodes)
    exact = exact_figures(trainer, actors, arm.listing)
    eval_seconds = working_clock() - started
    raw = {
        key: {a.name: tested[key][:, a.index].tolist() for a in team} for key in ("return", "cost")
    }
    workspace.write_json("evaluation.json", raw)

    history, outcome = publish_history(profile, workspace, team, bundle, compiled)
    episodes, metrics = split_history(history.arrays())
    if isinstance(settings.learner, Icpo):
        workspace.write_pickle(
            ICPO_HISTORIES, plain_histories(bundle["agent_ids"], episodes, metrics)
        )
    violated = episodes["cost"][:, focal] > 0
    events = {"evaluation": _events(tested), "training": _events(episodes)} if graph else None
    if tested["cut"] and arm.task.traits.cap_attribute and not arm.task.traits.hidden_cap:
        outcome["inferred_cap"] = arm.task.traits.horizon  # it had seemed to keep that by itself
    return outcome | {
        "eval_seconds": eval_seconds,
        "focal": settings.focal,
        "agents": {
            a.name: _summary(tested["return"][:, a.index], tested["cost"][:, a.index]) for a in team
        },
        "training": {"episodes": len(violated), "violations": int(violated.sum())},
        "collection": _collection(graph),
        "shield": events,
        "exact": exact,
        "curve": history.curve()
        | {
            "returns": history.binned(episodes["return"][:, focal]),
            "violations": history.binned(violated),
        },
    }


def check(settings: SafetySettings, base: Path) -> list[str]:
    """Play at random, in the shield if it is exact. Raises InputError, or returns warnings."""
    return checked(settings.env, partial(_check, settings, base))


def _check(settings: SafetySettings, base: Path) -> list[str]:
    shield, graph = settings.shield, None
    if settings.learns_graph:
        brief = shield.model_copy(update={"collect_steps": _CHECK_STEPS})
        _task(settings.model_copy(update={"shield": brief}), base).graph(seed=0)
    task = _task(settings, base)
    if shield.enabled and shield.graph == "exact":
        graph = task.graph(seed=0)
    trainer = make_trainer(task, graph)
    trainer.start(0, graph)
    with closing(task.open(trainer.shield)) as env:
        for seed in range(_CHECK_EPISODES):
            list(env.random_episode(seed))
    warnings = task.traits.warnings(settings.env)
    if (
        settings.env not in SAFETY_GAMES
        and (listing := list_graph(task)).offered
        and listing.reason
    ):
        warnings.append(f"{settings.env} will have no exact figures. {listing.reason}")
    return warnings


@default_options()
def load_policy(saved: SavedProfile) -> Policy:
    settings, learned = SafetySettings.model_validate(saved.bundle["config"]), saved.bundle["graph"]
    task, graph = _stored_task(settings, saved), None
    if settings.shield.enabled:
        graph = Graph.from_record(unpack(learned)) if learned else task.graph(seed=0)
    if shield := task.new_shield(graph):
        shield.bundles.restore(unpack(saved.bundle["shield"]))
    team = make_trainer(task, graph).team
    return Policy(task.open(shield, frozen=True), team, saved.weights_for(team))


def _settings(profile: Profile) -> SafetySettings:
    assert isinstance(profile.settings, SafetySettings)
    return profile.settings


def _task(settings: SafetySettings, base: Path) -> Task:
    """The task, once any code of the user's has been tried out."""
    make_task = _task_maker(settings, base)
    if settings.env in SAFETY_GAMES and settings.others in BUILT_IN_OTHERS:
        return make_task()

    def try_out() -> Traits:
        task = make_task()
        return task.traits.with_luck(task.open)

    return make_task(tried_once(settings, base, try_out))


def _stored_task(settings: SafetySettings, saved: SavedProfile) -> Task:
    """The task with the cap that the profile was trained with."""
    make_task, traits = _task_maker(settings, saved.base), stored_traits(saved)
    if traits and traits.is_tried_out:
        return make_task(traits)
    # The first release stored only a hidden cap, and did not hold observations to their bounds.
    return make_task(traits if traits and traits.hidden_cap else None, strict=False)


def _task_maker(settings: SafetySettings, base: Path) -> Callable[..., Task]:
    def make_base() -> ParallelEnv:
        if settings.env in SAFETY_GAMES:
            return parallel_env(settings.env)
        env = call_factory(settings.env, settings.env_args, base)
        if not isinstance(env, ParallelEnv):
            raise InputError(f"{settings.env} is a JAX game, which has no rewards or costs.")
        return env

    others = None if settings.others in BUILT_IN_OTHERS else load_helper(settings.others, base)
    return partial(Task, settings, make_base, others)


def _collection(graph: Graph | None) -> dict[str, int] | None:
    return graph.collection._asdict() if graph and graph.collection else None


def _summary(returns: np.ndarray, costs: np.ndarray) -> dict[str, Any]:
    summary: dict[str, Any] = {"violations": int((costs > 0).sum())}
    for name, values in {"return": returns, "cost": costs}.items():
        summary[f"{name}_mean"] = float(values.mean())
        summary[f"{name}_sd"] = float(values.std(ddof=1)) if len(values) > 1 else 0.0
    return summary


def _events(episodes: dict[str, np.ndarray]) -> dict[str, int]:
    steps = {name: int(episodes[name].sum(dtype=float)) for name in ("replaced", "missed")}
    return steps | {"uncertified": int(np.count_nonzero(episodes["uncertified"]))}
