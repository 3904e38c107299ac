"""The return and risk of a focal policy that acts on observations, without sampling episodes."""

from collections.abc import Callable
from typing import Any

import numpy as np
from pettingzoo import ParallelEnv

from ...spec.errors import InputError
from .evaluation import DRAWS, MAX_BRANCHES, Choice, Evaluation
from .graphs.graph import Graph
from .observations import (
    OpponentPolicy,
    check_observations,
    distributions,
    opponent_table,
    restrict,
    subject_of,
    views_of,
)
from .optimum import Value, induce_value, opponents_in
from .protocol import Subject
from .step import Position
from .wrappers import TransitionShield

# From flat observations float32[batch, size] and masks bool[batch, choices side by side] to
# float[batch, flat choice]. Under a parameterized shield: to (those, mean, standard deviation).
FocalPolicy = Callable[[np.ndarray, np.ndarray], Any]


def exact_value(
    env: ParallelEnv,
    graph: Graph,
    policy: FocalPolicy,
    opponents: OpponentPolicy | None = None,
    *,
    draws: int = DRAWS,
    max_branches: int = MAX_BRANCHES,
) -> Value:
    """`env` is shielded or plain, and `graph` its exact graph. Opponents are uniform by default.

    Gaussians are averaged over `draws` fixed Sobol points. Raises TooLarge past the limits.
    This resets `env`.
    """
    shield = env if isinstance(env, TransitionShield) else None
    base = shield.env if shield else env
    subject, table = subject_of(base, graph), opponents_in(graph, None)
    check_observations(subject, graph.horizon, [subject.focal])
    if opponents:
        table = opponent_table(base, graph, opponents)
    if shield is None:
        return _unshielded(subject, graph, policy, table)
    if shield.graph.agents != graph.agents:
        raise InputError(f"The graph was built for {graph.agents[0]}, not for {shield.focal}.")
    interface, views = shield.interface, views_of(subject, graph, 0)
    choices = subject.focal.count ** (1 + interface.mixes)

    def choose(states: np.ndarray, at: Position, masks: np.ndarray) -> Choice:
        seen = interface.observation(views.vectors[views.number[at.steps_left, states]], at)
        answer = policy(seen, masks > 0)
        if not interface.gaussians:
            answer = (answer, 0.0, 0.0)
        elif not (isinstance(answer, tuple) and len(answer) == 3):
            raise InputError("This shield needs a policy that gives (probabilities, mean, std).")
        return Choice(distributions(answer[0], (len(seen), choices), shield.focal), *answer[1:])

    return Evaluation(shield.bundles, interface, graph, table, draws, max_branches).value(choose)


def _unshielded(subject: Subject, graph: Graph, policy: FocalPolicy, table: np.ndarray) -> Value:
    views, focal = views_of(subject, graph, 0), subject.focal
    by_choice = graph.allowed.reshape(-1, *focal.spaces.sizes, order="F")
    axes = set(range(1, by_choice.ndim))
    masks = np.concatenate([by_choice.any(tuple(axes - {axis})) for axis in sorted(axes)], 1)

    def choose(steps_left: int, *_: np.ndarray) -> np.ndarray:
        answer = policy(views.vectors[views.number[steps_left]], masks)
        return restrict(distributions(answer, graph.allowed.shape, focal.agent), graph.allowed).T

    return induce_value(graph, table, choose)
