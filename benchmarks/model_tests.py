"""Simulates the tests of a model, and times the counting that they need.

Run: python benchmarks/model_tests.py
"""

from collections.abc import Iterator
from time import process_time
from typing import Any

import numpy as np
from studyctl.reporting.kinds.safety.model import mismatches
from studyctl.runtime.envs import parallel_env
from studyctl.runtime.shields import Graph, Shield, exact_graph
from studyctl.runtime.shields.graphs.counts import CountingEnv, TransitionCounts
from studyctl.runtime.shields.graphs.tallies import tally_counts
from studyctl.runtime.shields.protocol import Subject
from studyctl.spec.kinds.safety.settings import SafetySettings
from studyctl.spec.kinds.safety.tallies import ERROR_RATE
from tabulate import tabulate

STEPS, LANES, POOLED = 20_480, 64, 4
RUNS = {"push": 1000, "crossing": 1000, "lake": 200}  # for a right model
WRONG_RUNS, FACTOR = 100, 1.3
SETTINGS = SafetySettings(env="push", limit=0.1, shield=Shield(enabled=True))


def play(
    graph: Graph, factor: float, runs: int, random: np.random.Generator
) -> Iterator[TransitionCounts]:
    """Counts of play in which a cost is `factor` times as likely as the graph says.

    The players seek an alarm: they mostly pick the joint action that has had most excess costs.
    """
    joint, nodes, rows = graph.weight[0, ..., 0].size, graph.sink + 1, np.arange(runs)[:, None]
    successor, weight = (
        each.reshape(nodes * joint, -1) for each in (graph.successor, graph.weight)
    )
    costly = graph.unsafe[successor]
    risk = (weight * costly).sum(1)
    rest = (1 - factor * risk) / (1 - risk)
    thresholds = (weight * np.where(costly, factor, rest[:, None])).cumsum(1)[:, :-1]
    last = np.maximum((weight > 0).sum(1) - 1, 0)
    start, excess, codes = int(graph.start.argmax()), np.zeros((runs, joint)), []
    state, age = np.full((runs, LANES), start), np.zeros((runs, LANES), int)
    for _ in range(STEPS // LANES):
        anything = random.integers(joint, size=state.shape)
        action = np.where(random.random(state.shape) < 0.5, excess.argmax(1)[:, None], anything)
        triple = state * joint + action
        outcome = (random.random(state.shape)[..., None] > thresholds[triple]).sum(-1)
        state, age = successor[triple, np.minimum(outcome, last[triple])].astype(int), age + 1
        np.add.at(excess, (rows, action), graph.unsafe[state] - risk[triple])
        codes.append(2 * (triple * nodes + state))
        ended = graph.terminal[state] | (age == graph.horizon)
        state[ended], age[ended] = start, 0
    for own in np.stack(codes, 1):
        counts, (distinct, times) = TransitionCounts(graph), np.unique(own, return_counts=True)
        counts.include({"codes": distinct, "counts": times, "unknown": []})
        yield counts


def outcome(record: dict[str, Any], factor: float, random: np.random.Generator) -> dict[str, Any]:
    """Of a shield that claims to spend exactly its budget, which is the worst case for an alarm."""
    certified = {
        phase: {"episodes": episodes, "violations": int(random.binomial(episodes, 0.1 * factor))}
        for phase, episodes in (("training", 2000), ("evaluation", 1000))
    }
    return {
        "model": {"graphs": {"declared": record}, "certified": certified},
        "exact": {"risk": 0.1},
        "episodes": 1000,
        "agents": {SETTINGS.focal: certified["evaluation"]},
    }


def alarms(graph: Graph, subject: Subject, factor: float, runs: int) -> list[str]:
    """Out of arms of one seed, and of several. A wrong model errs in its transitions alone."""
    random, found = np.random.default_rng(0), []
    records = [tally_counts(counts, subject) for counts in play(graph, factor, runs, random)]
    outcomes = [outcome(record, 1, random) for record in records]
    for seeds in (1, POOLED):
        arms = [dict(enumerate(outcomes[i : i + seeds])) for i in range(0, runs, seeds)]
        count = sum(any(mismatches(SETTINGS, arm, seeds, ERROR_RATE)) for arm in arms)
        found.append(f"{count} of {len(arms)}")
    return found


def microseconds(env: Any, steps: int = 10_000) -> float:
    actions, started = dict.fromkeys(env.possible_agents, 1), process_time()
    for step in range(steps):
        if not env.agents:
            env.reset(step)
        env.step(actions)
    return (process_time() - started) / steps * 1e6


def main() -> None:
    rows = []
    for name, runs in RUNS.items():
        env = parallel_env(name)
        graph, subject = exact_graph(env), Subject(env)
        counting = CountingEnv(env, [TransitionCounts(graph)])
        plain, counted = (min(microseconds(each) for _ in range(3)) for each in (env, counting))
        right, wrong = alarms(graph, subject, 1, runs), alarms(graph, subject, FACTOR, WRONG_RUNS)
        rows.append([name, *right, *wrong, round(counted - plain, 1)])
    seeds = [f"{model}, {count}" for model in ("Right", "Wrong") for count in (1, POOLED)]
    print(tabulate(rows, ["Game", *seeds, "Counting, µs a step"], "github"))


if __name__ == "__main__":
    main()
