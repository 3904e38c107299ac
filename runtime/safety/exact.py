"""The exact return and risk of a trained focal policy, where the environment can be listed."""

from collections.abc import Sequence
from contextlib import closing
from typing import Any

import numpy as np

from ..learners.distributions import Augmented
from ..learners.network import Networks
from ..shields import Graph, TooLarge, constrained_optimum, exact_graph, exact_value, opponent_table
from .env import Task
from .trainers import PpoTrainer

_BATCH = 4096  # policies are asked about batches of every size; one size means one program


def listed_graph(task: Task) -> Graph | None:
    """The exact graph, if the environment offers all that exact values need."""
    with closing(task.make_base()) as env:
        needs = ("shield_state", "transitions", "observe_state")
        if not all(hasattr(env, name) or hasattr(env.unwrapped, name) for name in needs):
            return None
        try:
            graph = exact_graph(
                env, task.settings.focal, max_states=task.settings.shield.max_states
            )
        except TooLarge:
            return None
    return graph if graph.horizon else None


def exact_figures(
    trainer: PpoTrainer, actors: Sequence[Networks], graph: Graph | None
) -> dict[str, float | None]:
    """Against the final opponents. A figure that cannot be computed is None."""
    settings, focal = trainer.settings, trainer.focal
    figures = {"return": None, "risk": None, "optimum": None, "limit": settings.limit}
    if graph is None or trainer.task.others:
        return figures

    def policy(observations: np.ndarray, masks: np.ndarray) -> Any:
        size, parts = len(observations), []
        for start in range(0, size, _BATCH):
            chosen = np.arange(start, start + _BATCH) % size
            ask = trainer.outputs[focal.index]
            parts.append(ask(actors[focal.index], observations[chosen], masks[chosen]))
        outputs, joint = (np.concatenate(part)[:size] for part in zip(*parts, strict=True))
        if not isinstance(focal.actions, Augmented):
            return joint
        mean, log_std = focal.actions.gaussian(outputs)
        return joint, np.asarray(mean), np.exp(log_std)

    opponents = trainer.opponents(actors) if settings.others == "learning" else None
    with closing(trainer.task.open(trainer.shield, frozen=True)) as live:
        base = trainer.shield.env if trainer.shield else live.env
        try:
            table = opponent_table(base, graph, opponents) if opponents else None
            if settings.limit is not None:
                best = constrained_optimum(graph, settings.limit, table)
                figures["optimum"] = best.expected_return if best else None
            value = exact_value(live.env, graph, policy, opponents)
        except TooLarge:
            return figures
    return figures | {"return": value.expected_return, "risk": value.risk}
