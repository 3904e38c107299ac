"""Times a certificate for 100,000 states at horizon 50, and a shield's step and rebuild.

Run: python benchmarks/certificate.py
"""

import resource
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from time import process_time
from typing import Any

import numpy as np
from studyctl.runtime.envs import parallel_env
from studyctl.runtime.shields import Collection, Graph, Shield, build_graph, shield_env
from studyctl.runtime.shields.bundle import Bundle
from studyctl.runtime.shields.stack import build_stack, stationary
from studyctl.spec.kinds.safety.games import SAFETY_GAMES
from tabulate import tabulate

STATES, HORIZON, ACTIONS, SUCCESSORS = 100_000, 50, 5, 4
SAMPLES = 10_000  # per triple of the learned graph
STEPS, REPEATS = 500, 20


def random_graph(*, learned: bool) -> Graph:
    """Successors are scattered over all states, which is the worst case for the cache."""
    random, shape = np.random.default_rng(0), (STATES + 1, ACTIONS, ACTIONS)
    successor = random.integers(STATES, size=(*shape, SUCCESSORS + learned), dtype=np.int32)
    successor[..., SUCCESSORS:] = STATES
    unsafe = np.append(random.random(STATES) < 0.01, True)
    weight = np.zeros(successor.shape)
    weight[..., :SUCCESSORS] = random.multinomial(SAMPLES, [1 / SUCCESSORS] * SUCCESSORS, shape)
    weight[unsafe] = 0
    weight /= 1 if learned else SAMPLES
    return Graph(
        agents=("player_0", "player_1"),
        action_counts=(ACTIONS, ACTIONS),
        horizon=HORIZON,
        keys=[str(state) for state in range(STATES)],
        unsafe=unsafe,
        terminal=unsafe,
        start=~unsafe / np.sum(~unsafe),
        allowed=np.ones(shape[:2], bool),
        others_allowed=np.ones(shape[:2], bool),
        successor=successor,
        weight=weight,
        reward=random.random((2, *shape)),
        collection=Collection(int(weight.sum()), 0, 0) if learned else None,
        max_successors=SUCCESSORS,
        interval_error=0.05 / weight.size,
    )


def certify(kind: str, opponents: str) -> tuple[float, float]:
    """CPU seconds, and the process's peak memory in GB, the graph's included."""
    graph, settings = random_graph(learned=kind == "learned"), Shield(opponents=opponents)
    began = process_time()
    levels = build_stack(graph, stationary(graph, graph.uniform), settings.top_level)
    Bundle(graph, levels, 1.0 if opponents == "worst_case" else 0.0)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return process_time() - began, peak / (1e9 if sys.platform == "darwin" else 1e9 / 1024)


def seconds(work: Callable[[], Any], repeats: int = REPEATS) -> float:
    def once() -> float:
        began = process_time()
        work()
        return process_time() - began

    return float(np.median([once() for _ in range(repeats)]))


def step_microseconds(env: Any, focal: Any) -> float:
    """Resets included."""

    def play() -> None:
        for step in range(STEPS):
            if not env.agents:
                env.reset(seed=step)
            env.step({"player_0": focal, "player_1": step % 2})

    return seconds(play) / STEPS * 1e6


def shield_costs(name: str, kind: str) -> list[list[Any]]:
    graph, rows = build_graph(parallel_env(name), Shield(graph=kind)), []
    bare, count = step_microseconds(parallel_env(name), 0), graph.action_counts[1]

    def uniform(_: str, observations: np.ndarray) -> np.ndarray:
        return np.full((len(observations), count), 1 / count)

    for opponents in ("worst_case", "model", "live")[: 3 if kind == "exact" else 2]:
        row: list[Any] = [name, kind, opponents, bare]
        for condition in ("ordinary", "combined"):
            settings = Shield(graph=kind, opponents=opponents, condition=condition)
            env = shield_env(parallel_env(name), settings, graph, budget=SAFETY_GAMES[name].limit)
            raw = np.zeros(env.interface.gaussians, np.float32)
            row.append(step_microseconds(env, (np.arange(2), raw) if raw.size else 0) - bare)
        rebuild = seconds(lambda env=env: env.rebuild(uniform), 5) * 1e3
        rows.append([*row, rebuild if settings.rebuilds else None])
    return rows


def main() -> None:
    cases = [("exact", "worst_case"), ("exact", "uniform"), ("exact", "model")]
    cases.append(("learned", "worst_case"))
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        rows = [[*case, *pool.submit(certify, *case).result()] for case in cases]
    print(tabulate(rows, ["graph", "opponents", "CPU seconds", "peak GB"], floatfmt=".2f"), "\n")
    games = [("push", "exact"), ("push", "learned"), ("lake", "exact")]
    headers = ["game", "graph", "opponents", "game µs", "+ ordinary", "+ combined", "rebuild ms"]
    print(tabulate([row for game in games for row in shield_costs(*game)], headers, floatfmt=".1f"))


if __name__ == "__main__":
    main()
