"""Temporal studies: train on terminal acceptance, then evaluate the frozen policies."""

from collections import Counter
from contextlib import closing
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from ...spec.catalog import GAMES
from ...spec.profile import Profile
from ...spec.settings import Shaping, TemporalSettings
from ..environment import make_collector, open_live
from ..learners.checkpoint import export_agents, pack, restore_actors, unpack
from ..learners.collector import Collector, Program, working_clock
from ..learners.history import History
from ..learners.setup import configure_jax
from ..learners.shaping import potentials
from ..learners.team import Team
from ..learners.training import train
from ..user_code import blame
from .workspace import Workspace

_CHECK_EPISODES = 5


def run(profile: Profile, workspace: Workspace) -> dict[str, Any]:
    configure_jax()
    settings, compiling = profile.settings, Program.compile_seconds
    collector = shared_collector(settings, workspace.base)
    team = collector.team
    workspace.describe(_facts(settings, collector))
    bundle = workspace.load_checkpoint(final=True) or _train(profile, collector, workspace)

    # Evaluating what the checkpoint holds makes a resumed run equal an uninterrupted one.
    started, actors = working_clock(), restore_actors(team, bundle["train_states"])
    success, seen = collector.evaluate(actors, profile.seed, settings.episodes)
    eval_seconds = working_clock() - started
    bits = np.where(success, "1", "0")
    workspace.write_json(
        "evaluation.json",
        {"success": {agent.name: "".join(bits[:, agent.index]) for agent in team}},
    )

    history = History(team, unpack(bundle["history"]))
    arrays = history.arrays()
    workspace.write_arrays("history.npz", arrays)
    metrics, lengths = history.means(arrays), arrays["episode_length"]
    workspace.write_json("metrics.json", {"agents": metrics})
    seen = np.bitwise_or.reduce([seen, *arrays["letters_seen"]])
    return {
        "steps": profile.steps,
        "train_seconds": bundle["train_seconds"],
        "eval_seconds": eval_seconds,
        "compile_seconds": Program.compile_seconds - compiling,
        "episodes": settings.episodes,
        "mean_length": float(lengths.mean()) if len(lengths) else None,
        "agents": {a.name: {"successes": int(success[:, a.index].sum())} for a in team},
        "patterns": dict(sorted(Counter(map("".join, bits)).items())),
        "unseen_propositions": _unseen(team, seen),
        "flat_potential": [name for name, values in _potentials(settings, team) if not any(values)],
        "curve": history.curve(),
        "diagnostics": metrics,
    }


def check(settings: TemporalSettings, base: Path) -> list[str]:
    """Load a user's environment and play it at random. Raises InputError, or returns warnings."""
    if settings.env in GAMES:
        return []
    with blame(f"Playing {settings.env}"):
        collector = make_collector(settings, base)
        with closing(open_live(settings, base, cap := collector.facts.get("hidden_cap"))) as env:
            steps = (step for seed in range(_CHECK_EPISODES) for step in env.random_episode(seed))
            labels = {name for step in steps for name in step.labels}
    warnings = [f"{settings.env} does not enforce its cap, so episodes are cut at {cap} steps."]
    warnings = warnings if cap else []
    if unseen := _unseen(
        collector.team, [agent.monitor.letter(labels) for agent in collector.team]
    ):
        warnings.append(
            f"{', '.join(unseen)} never held in {_CHECK_EPISODES} random episodes of {settings.env}. "
            f"Labels seen: {', '.join(sorted(labels)) or 'none'}."
        )
    return warnings


def shared_collector(settings: TemporalSettings, base: Path) -> Collector:
    """One collector, and so one compiled program, for arms that differ only in run-time data."""
    alike = {"shaping": Shaping(), "episodes": 1, "diagnostics_interval": 0}
    return _collector(_Keyed(settings.model_copy(update=alike)), base)


class _Keyed:
    """Settings hold dictionaries, which a cache cannot hash."""

    def __init__(self, settings: TemporalSettings) -> None:
        self.settings = settings

    def __hash__(self) -> int:
        return hash(self.settings.env)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Keyed) and self.settings == other.settings


@lru_cache(maxsize=8)
def _collector(keyed: _Keyed, base: Path) -> Collector:
    return make_collector(keyed.settings, base)


def _train(profile: Profile, collector: Collector, workspace: Workspace) -> dict[str, Any]:
    settings, team = profile.settings, collector.team
    trained = train(
        collector,
        workspace,
        seed=profile.seed,
        steps=profile.steps,
        shaping=settings.shaping,
        probe_interval=settings.diagnostics_interval,
    )
    bundle = {
        "train_states": export_agents(team, trained.state, profile.seed),
        "agent_ids": [agent.name for agent in team],
        "config": settings.model_dump(mode="json"),
        "run_seed": profile.seed,
        "monitor_numbering": "canonical",
        "monitors": {
            agent.name: {
                "propositions": list(agent.monitor.propositions),
                "transitions": agent.monitor.transitions.tolist(),
                "accepting": agent.monitor.accepting.tolist(),
            }
            for agent in team
        },
        "train_seconds": trained.seconds,
        "history": pack(trained.history.arrays()),
    }
    workspace.save_checkpoint(bundle, final=True)
    return bundle


def _facts(settings: TemporalSettings, collector: Collector) -> dict[str, Any]:
    team = collector.team
    return {
        "environment": {"name": settings.env, "args": settings.env_args, **collector.facts},
        "agent_ids": [agent.name for agent in team],
        "observation_sizes": {a.name: len(a.layout.source) + a.monitor.width for a in team},
        "monitor_fingerprints": {agent.name: agent.monitor.fingerprint for agent in team},
        "potentials": dict(_potentials(settings, team)),
        "gamma": settings.training.gamma,
        "paper_gamma": settings.paper_gamma,
    }


def _potentials(settings: TemporalSettings, team: Team) -> list[tuple[str, list[float]]]:
    if not settings.shaping.enabled:
        return []
    return [(a.name, potentials(a.monitor, settings.shaping.discount).tolist()) for a in team]


def _unseen(team: Team, letters: Any) -> list[str]:
    """The propositions missing from the union of each agent's letters."""
    return sorted(
        {
            name
            for agent in team
            for name in agent.monitor.propositions
            if not agent.monitor.letter({name}) & letters[agent.index]
        }
    )
