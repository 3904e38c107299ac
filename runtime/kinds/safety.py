"""Safety studies: train on rewards and costs, perhaps in a shield, then count violations."""

from collections.abc import Callable
from contextlib import closing
from functools import cache, partial
from pathlib import Path
from typing import Any, cast

import numpy as np
from pettingzoo import ParallelEnv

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
from ..safety.choice import Collectors
from ..safety.collector import SafetyCollector
from ..safety.compiled.collector import RUNNING, CompiledRollouts
from ..safety.compiled.trainer import trainer_for
from ..safety.env import SafetyEnvs, as_parallel
from ..safety.exact import exact_figures, list_graph, withheld_figures
from ..safety.model import certified_episodes, graph_tallies, screening, trial_warnings
from ..safety.objective import describe_objective
from ..saved import SavedProfile
from ..shields import Graph
from ..training.checkpoint import pack, unpack
from ..training.loop import Trainer
from ..training.program import configure_jax, working_clock
from . import agents
from .workspace import Workspace

# Of a learned graph's collection in a deep check. A user's is then tested against other play.
_BUILT_IN_CHECK_STEPS, _CHECK_STEPS = 1000, 50_000
_SAMPLED = {"env", "env_args", "focal", "horizon"}  # what decides the result of that test


class _Shared:
    """What an arm's seeds share."""

    def __init__(self, settings: SafetySettings, base: Path) -> None:
        self.task, shield = _task(settings, base), settings.shield
        self._collectors = Collectors(self.task, base)
        self.listing = self._collectors.listing
        self.exact: Graph | None = None
        if shield.enabled and shield.graph == "exact":
            self.exact = self.listing.graph or self.task.graph(seed=0)
        self._trainers: dict[tuple[int, bool], tuple[SafetyCollector, Trainer]] = {}

    def trainer(self, graph: Graph | None, *, in_python: bool) -> tuple[SafetyCollector, Trainer]:
        # The successors that a learned graph has seen set the size of the focal action.
        size = graph.slot_count if graph and self.task.settings.shield.learns_budgets else 0
        if (key := (size, in_python)) not in self._trainers:
            collector = self._collectors.make(graph)
            if in_python and isinstance(collector, CompiledRollouts):
                collector = self._collectors.in_python(
                    graph, "Its checkpoint is from the Python path."
                )
            self._trainers[key] = collector, trainer_for(collector)
        self._trainers[key][0].use_graph(graph)
        return self._trainers[key]


class _ReadOnce:
    """A workspace whose checkpoints are read and announced once, though two parties ask."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self.load_checkpoint = workspace, cache(workspace.load_checkpoint)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._workspace, name)


@default_options()
def prepare(name: str, profile: Profile, workspace: Workspace) -> dict[str, Any]:
    """The shared stage: collect a learned graph."""
    graph = _task(profile.settings, workspace.base).graph(profile.seed)
    workspace.save_checkpoint({name: pack(graph.to_record())}, final=True)
    return _collection(graph) or {}


@default_options()
def run(profile: Profile, workspace: Workspace) -> dict[str, Any]:
    configure_jax()
    settings: SafetySettings = profile.settings
    shared = agents.reused(settings, workspace.base, partial(_Shared, settings, workspace.base))
    learned = workspace.load_shared("graph")["graph"] if settings.learns_graph else None
    graph = Graph.from_record(unpack(learned)) if learned else shared.exact
    workspace = cast(Workspace, _ReadOnce(workspace))
    collector, trainer = shared.trainer(graph, in_python=_began_in_python(workspace))
    models = {"declared": shared.listing.graph or shared.exact, "learned": learned and graph}
    collector.count_steps({name: each for name, each in models.items() if each})
    first = partial(trainer.initial_state, profile.seed)
    policies, evaluation, history, outcome = agents.train_and_evaluate(
        profile, workspace, agents.Setup(trainer, first, saved={"graph": learned})
    )
    started = working_clock()
    outcome["exact"] = exact_figures(collector, policies, shared.listing)
    outcome["model"] = {"graphs": graph_tallies(collector, profile.steps, profile.seed)}
    outcome["eval_seconds"] += working_clock() - started
    team, focal, tested = trainer.team, collector.focal.index, evaluation.totals
    raw = agents.raw_episodes(team, evaluation._replace(digests=()), "return", "cost")
    workspace.write_json("evaluation.json", raw)

    episodes, metrics = split_history(history.arrays())
    if settings.env not in SAFETY_GAMES:
        if listed := shared.listing.graph:
            seen = listed.horizon or 0, episodes, tested["return"][:, focal]
            outcome["exact"] |= withheld_figures(outcome["exact"], *seen)
        if models["declared"]:
            outcome["model"]["screening"] = _screened(
                shared.task, models["declared"], workspace.base
            )
    if isinstance(settings.learner, Icpo):
        names = [agent.name for agent in team]
        workspace.write_pickle(ICPO_HISTORIES, plain_histories(names, episodes, metrics))
    violated, traits = episodes["cost"][:, focal] > 0, shared.task.traits
    phases, events = {"evaluation": tested, "training": episodes}, None
    if graph:
        events = {phase: _events(each) for phase, each in phases.items()}
        outcome["model"]["certified"] = certified_episodes(collector, phases)
    if evaluation.cut and traits.cap_attribute and not traits.hidden_cap:
        outcome["inferred_cap"] = traits.horizon  # it had seemed to keep that by itself
    outcome["curve"]["returns"] = history.binned(episodes["return"][:, focal])
    outcome["curve"]["violations"] = history.binned(violated)
    return outcome | {
        "focal": settings.focal,
        "agents": {
            a.name: _summary(tested["return"][:, a.index], tested["cost"][:, a.index]) for a in team
        },
        "training": {"episodes": len(violated), "violations": int(violated.sum())},
        "collection": _collection(graph),
        "shield": events,
        "objective": describe_objective(settings, focal, episodes, metrics, tested),
    }


def _began_in_python(workspace: Workspace) -> bool:
    """Whether a checkpoint is from the Python path, on which the profile must then finish."""
    for final, key in ((True, "shield"), (False, "snapshot")):
        if saved := workspace.load_checkpoint(final=final):
            snapshot = saved.get(key) and unpack(saved[key])
            return not (isinstance(snapshot, dict) and RUNNING in snapshot)
    return False


def check(settings: SafetySettings, base: Path) -> list[str]:
    """Play at random, in the shield if it is exact, and test a user's graphs against play.

    Raises InputError, or returns warnings.
    """
    return agents.checked(settings.env, partial(_check, settings, base))


def _check(settings: SafetySettings, base: Path) -> list[str]:
    is_built_in, learned = settings.env in SAFETY_GAMES, None
    if settings.learns_graph:
        most = _BUILT_IN_CHECK_STEPS if is_built_in else _CHECK_STEPS
        steps = min(most, settings.shield.collect_steps)
        brief = settings.shield.model_copy(update={"collect_steps": steps})
        learned = _task(settings.model_copy(update={"shield": brief}), base).graph(seed=0)
    collector = _trial_collector(settings, base)
    with closing(collector.open_for_training()) as env:
        for seed in range(agents.CHECK_EPISODES):
            list(env.random_episode(seed))
    warnings = collector.traits.warnings(settings.env)
    if is_built_in:  # which samples its steps from its transitions
        return warnings
    task, listing = collector.task, list_graph(collector.task)
    if listing.offered and listing.reason:
        warnings.append(f"{settings.env} will have no exact figures. {listing.reason}")
    if declared := listing.graph or (collector.shield and collector.shield.graph):
        warnings += trial_warnings("declared", _screened(task, declared, base))
    return warnings + (trial_warnings("learned", screening(task, learned)) if learned else [])


def _screened(task: SafetyEnvs, declared: Graph, base: Path) -> dict[str, Any]:
    """The deep check's trial of the declared graph. Profiles record it too, for the report."""
    key = task.settings.model_dump(include=_SAMPLED)
    return agents.reused(key, base, partial(screening, task, declared))


@default_options()
def rehearse(settings: SafetySettings, base: Path) -> dict[str, Any]:
    return agents.rehearsed(Trainer(_trial_collector(settings, base)))


def _trial_collector(settings: SafetySettings, base: Path) -> SafetyCollector:
    """In the shield only if its graph is exact, since a learned one takes long to collect."""
    task, shield = _task(settings, base), settings.shield
    graph = task.graph(seed=0) if shield.enabled and shield.graph == "exact" else None
    collector = SafetyCollector(task, graph, base)
    collector.use_graph(graph)
    return collector


@default_options()
def load_policy(saved: SavedProfile) -> Policy:
    settings, learned = SafetySettings.model_validate(saved.config), saved.bundle["graph"]
    task, graph = _stored_task(settings, saved), None
    if settings.shield.enabled:
        graph = Graph.from_record(unpack(learned)) if learned else task.graph(seed=0)
    collector = SafetyCollector(task, graph, saved.base)
    collector.use_graph(graph)
    if graph:
        collector.restore(unpack(saved.bundle["shield"]))
    team = collector.team
    return Policy(collector.open_env(), team, saved.policies_for(team), saved.exported)


def _task(settings: SafetySettings, base: Path) -> SafetyEnvs:
    """The task, once any code of the user's has been tried out."""
    make_task = _task_maker(settings, base)
    if settings.env in SAFETY_GAMES and settings.others in BUILT_IN_OTHERS:
        return make_task()

    def try_out() -> Traits:
        task = make_task()
        return task.traits.with_luck(task.open)

    return make_task(tried_once(settings, base, try_out))


def _stored_task(settings: SafetySettings, saved: SavedProfile) -> SafetyEnvs:
    """The task with the cap that the profile was trained with."""
    make_task, traits = _task_maker(settings, saved.base), agents.stored_traits(saved)
    if traits and traits.is_tried_out:
        return make_task(traits)
    # The first release stored only a hidden cap, and did not hold observations to their bounds.
    return make_task(traits if traits and traits.hidden_cap else None, strict=False)


def _task_maker(settings: SafetySettings, base: Path) -> Callable[..., SafetyEnvs]:
    def make_base() -> ParallelEnv:
        if settings.env in SAFETY_GAMES:
            return parallel_env(settings.env)
        return as_parallel(call_factory(settings.env, settings.env_args, base), settings.env)

    others = None if settings.others in BUILT_IN_OTHERS else load_helper(settings.others, base)
    return partial(SafetyEnvs, settings, make_base, others)


def _collection(graph: Graph | None) -> dict[str, int] | None:
    return graph.collection._asdict() if graph and graph.collection else None


def _summary(returns: np.ndarray, costs: np.ndarray) -> dict[str, Any]:
    spreads = agents.mean_and_sd("return", returns) | agents.mean_and_sd("cost", costs)
    return {"violations": int((costs > 0).sum()), **spreads}


def _events(episodes: dict[str, np.ndarray]) -> dict[str, int]:
    steps = {name: int(episodes[name].sum(dtype=float)) for name in ("replaced", "missed")}
    return steps | {"uncertified": int(np.count_nonzero(episodes["uncertified"]))}
