"""The return and risk of a focal policy that acts on observations, without sampling episodes."""

from collections.abc import Callable
from typing import Any

import numpy as np
from pettingzoo import ParallelEnv

from ...spec.errors import InputError
from .evaluation import DRAWS, MAX_BRANCHES, ForwardEvaluator, PolicyOutput
from .graphs.graph import Graph
from .observations import (
    OpponentPolicy,
    check_observations,
    checked_probabilities,
    checked_subject,
    observation_table,
    opponent_table,
    renormalise,
)
from .optimum import Value, backward_value, opponents_or_uniform
from .protocol import Subject
from .step import ShieldState
from .wrappers import TransitionShield

# From flat observations float32[batch, size] and masks bool[batch, choices side by side] to
# float[batch, flat choice]. Under a parameterized shield: to (those, mean, standard deviation).
FocalPolicy = Callable[[np.ndarray, np.ndarray], Any]


def exact_value(
    env: ParallelEnv,
    graph: Graph,
    policy: FocalPolicy,
    opponents: OpponentPolicy | np.ndarray | None = None,
    *,
    draws: int = DRAWS,
    max_branches: int = MAX_BRANCHES,
) -> Value:
    """The focal policy's return and risk in `env`, which is shielded or plain, and is reset.

    `graph` is its exact graph. Opponents are a policy or an `opponent_table`, and uniform by
    default. Gaussians are averaged over `draws` fixed Sobol points. Raises TooLarge past the
    limits.
    """
    shield = env if isinstance(env, TransitionShield) else None
    base = shield.env if shield else env
    subject, table = checked_subject(base, graph), opponents_or_uniform(graph, None)
    check_observations(subject, graph.horizon, [subject.focal])
    if opponents is not None:
        table = opponent_table(base, graph, opponents) if callable(opponents) else opponents
    if shield is None:
        return _unshielded(subject, graph, policy, table)
    if shield.graph.agents != graph.agents:
        raise InputError(f"The graph was built for {graph.agents[0]}, not for {shield.focal}.")
    interface, seen_in = shield.interface, observation_table(subject, graph, 0)
    choices = subject.focal.count ** (1 + interface.mixes)

    def choose(states: np.ndarray, at: ShieldState, masks: np.ndarray) -> PolicyOutput:
        seen = interface.observation(seen_in.vectors[seen_in.number[at.steps_left, states]], at)
        answer = policy(seen, masks > 0)
        if not interface.gaussians:
            answer = (answer, 0.0, 0.0)
        elif not (isinstance(answer, tuple) and len(answer) == 3):
            raise InputError("This shield needs a policy that gives (probabilities, mean, std).")
        probabilities = checked_probabilities(answer[0], (len(seen), choices), shield.focal)
        return PolicyOutput(probabilities, *answer[1:])

    evaluator = ForwardEvaluator(shield.bundles, interface, graph, table, draws, max_branches)
    return evaluator.value(choose)


def _unshielded(subject: Subject, graph: Graph, policy: FocalPolicy, table: np.ndarray) -> Value:
    seen_in, focal = observation_table(subject, graph, 0), subject.focal
    by_choice = graph.allowed.reshape(-1, *focal.spaces.sizes, order="F")
    axes = set(range(1, by_choice.ndim))
    masks = np.concatenate([by_choice.any(tuple(axes - {axis})) for axis in sorted(axes)], 1)

    def choose(steps_left: int, *_: np.ndarray) -> np.ndarray:
        answer = policy(seen_in.vectors[seen_in.number[steps_left]], masks)
        probabilities = checked_probabilities(answer, graph.allowed.shape, focal.agent)
        return renormalise(probabilities, graph.allowed).T

    return backward_value(graph, table, choose)
