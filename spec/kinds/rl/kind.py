"""The rl kind: when its settings act, which environments it takes, and what it returns."""

from typing import Any

from ...catalog import GAMES
from ...parsing.findings import Findings
from ...planning.activity import only_in
from ..common import (
    LEARNER_GATES,
    agent_kind,
    check_environment,
    check_training,
    curve_settings,
    environment_gates,
    has_episodes,
    keys_of_other_kinds,
)
from ..kind import Measure, Roles
from ..safety.games import SAFETY_GAMES
from .manifest import RlManifest
from .settings import RlSettings

CONDITIONS = {
    **environment_gates(SAFETY_GAMES),
    "horizon_terminates": environment_gates(SAFETY_GAMES)["horizon"],
    "training.monitor_encoding": (only_in("temporal"),),
    "families.bound": (only_in("temporal or safety"),),
    **LEARNER_GATES,
}


def check_tasks(manifest: RlManifest, findings: Findings) -> None:
    for name, task in manifest.tasks.items():
        if (env := task.env or name) in GAMES:
            cause = f"the built-in game {env} has no rewards, only labels for formulas"
            fix = f"Set `kind: temporal`, or use {', '.join(SAFETY_GAMES)} or module:factory."
            findings.error(("tasks", name, "env"), cause, fix)
        else:
            check_environment(name, task, SAFETY_GAMES, findings)


def measures(manifest: RlManifest, name: str) -> dict[str, Measure]:
    task = manifest.tasks[name]
    game = SAFETY_GAMES.get(task.env or name)
    known = tuple(len(game.agents) * end for end in game.returns) if game else None
    return {"return": Measure(range=task.range or known)}


def is_outcome(settings: RlSettings, outcome: dict[str, Any]) -> bool:
    returns = [outcome, *outcome["agents"].values()]  # of the agents' sum, then of each
    return (
        has_episodes(outcome, ("compile_seconds",))
        and outcome["curve"].keys() >= {"steps", "episodes", "returns"}
        and len(returns) > 1
        and all(isinstance(r["return_mean"], int | float) and "return_sd" in r for r in returns)
    )


RL = agent_kind(
    manifest=RlManifest,
    settings=RlSettings,
    conditions=CONDITIONS,
    refused_keys=keys_of_other_kinds("rl"),
    check_tasks=check_tasks,
    check_arm=check_training,
    measures=measures,
    roles=Roles(in_training=curve_settings, code=("env",), modules=("spec.kinds.rl",)),
    is_outcome=is_outcome,
    replayable=True,
    verifiable=True,
)
