"""What a profile records so that its models can be tested, and that test in a deep check."""

from collections.abc import Mapping
from contextlib import closing, suppress
from typing import Any

import numpy as np

from ...spec.errors import InputError
from ...spec.kinds.safety.games import SAFETY_GAMES
from ...spec.kinds.safety.tallies import ERROR_RATE, FIXES, GRAPHS, furthest_off, graph_checks
from ..shields import Graph
from ..shields.graphs.counts import TransitionCounts, play_trial
from ..shields.graphs.tallies import tally_counts
from ..shields.protocol import Subject
from ..user_code import blame
from .collector import SafetyCollector
from .env import SafetyEnvs

_PROFILE_TRIAL_STEPS = 10_000  # or half of the profile's steps, if that is fewer
_CHECK_TRIAL_STEPS = 30_000


def graph_tallies(collector: SafetyCollector, steps: int, seed: int) -> dict[str, Any]:
    """By graph, the tallies of training and the last evaluation, and of a user's trial play.

    The trial reaches what the policies avoid, on which the optimum rests too.
    """
    task, totals = collector.task, collector.evaluation_counts
    if not totals:
        return {}
    for name, counts in collector.training_counts.items():
        totals[name].include(counts.to_record())
    with closing(task.make_base()) as env:
        if task.settings.env not in SAFETY_GAMES:
            # Play that the agents never chose must not cost them their result.
            with suppress(InputError), blame("Trial play"):
                play_trial(env, [*totals.values()], min(_PROFILE_TRIAL_STEPS, steps // 2), seed)
        subject = Subject(env, task.settings.focal)
        return {name: tally_counts(counts, subject) for name, counts in totals.items()}


def certified_episodes(
    collector: SafetyCollector, phases: Mapping[str, Mapping[str, np.ndarray]]
) -> dict[str, dict[str, int]]:
    """By phase, the episodes that the shield's budget covers, and the violations among them.

    Those that training left unfinished are included, since a violation tends to finish first.
    """
    found = {}
    for phase, episodes in phases.items():
        covered = episodes["uncertified"] == 0
        violated = episodes["cost"][:, collector.focal.index] > 0
        found[phase] = {"episodes": int(covered.sum()), "violations": int(violated[covered].sum())}
    begun = next(iter(collector.training_counts.values())).resets
    unfinished = begun - len(phases["training"]["cost"])
    found["training"]["episodes"] += max(unfinished, collector.task.settings.training.num_envs)
    return found


def screening(task: SafetyEnvs, graph: Graph) -> dict[str, Any]:
    """The tallies of a long trial play, which is the same for every arm and seed."""
    counts = TransitionCounts(graph)
    with closing(task.make_base()) as env:
        play_trial(env, [counts], _CHECK_TRIAL_STEPS, seed=0)
        return tally_counts(counts, Subject(env, graph.agents[0]))


def trial_warnings(model: str, tallies: Mapping[str, Any]) -> list[str]:
    """A warning if a screening contradicts the graph, which is the `model` of that name."""
    checks = list(graph_checks(model, tallies))
    if not (failed := next((check for check in checks if check.fails(ERROR_RATE)), None)):
        return []
    furthest = furthest_off(checks)
    where = f" Furthest off, {furthest.text}." if furthest and failed.poolable else ""
    return [
        f"Measurements in {_CHECK_TRIAL_STEPS:,} steps of random play contradict {GRAPHS[model]}, "
        f"at an error rate of {ERROR_RATE:g}: {failed.text}.{where} No guarantee or exact figure "
        f"that rests on this model holds. {FIXES[model]}"
    ]
