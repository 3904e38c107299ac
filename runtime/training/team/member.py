"""One agent's learner, held to its protocol, with normalised inputs and greedy evaluation."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ...extensions import calling, name_of
from ...learners import Agent, AgentInput, Learner, StochasticLearner, Trajectory
from ...trees import from_named_arrays, named_arrays
from .normalising import InputStatistics, normalised
from .protocol_checks import (
    call,
    checked_action,
    checked_metrics,
    initial_state,
    require_like,
    results,
)

_STATISTICS = "input_statistics"  # their key in a final checkpoint, beside the learner's own


class MemberState(NamedTuple):
    learner: Any
    statistics: InputStatistics | None  # with `normalise_observations`


class MemberPolicy(NamedTuple):
    """All that an agent acts on. Acting changes none of it."""

    learner: Any
    scale: Any  # of the inputs, or None
    is_greedy: Any  # a flag, so that training and evaluation can share a program; or None


@dataclass(frozen=True, eq=False)
class Member:
    learner: Learner
    evaluates_greedily: bool = False

    @property
    def agent(self) -> Agent:
        return self.learner.agent

    @property
    def why_no_probabilities(self) -> str | None:
        """Why `logits` cannot say how the agent acts on an input, or None if it can."""
        if not isinstance(self.learner, StochasticLearner):
            return f"{name_of(self.learner)} is no StochasticLearner, so it gives no probabilities"
        if jax.tree.leaves(call(self.learner, "initial_memory")):
            return "the policy has a memory, so its probabilities depend on the whole episode"
        return None

    def init(self, key: jax.Array) -> MemberState:
        return MemberState(initial_state(self.learner, key), self._empty_statistics())

    def policy(self, state: MemberState, *, learning: bool) -> MemberPolicy:
        own = call(self.learner, "policy" if learning else "evaluation_policy", state.learner)
        scale = state.statistics and state.statistics.scale(self.agent.image)
        return MemberPolicy(own, scale, np.bool_(not learning) if self.evaluates_greedily else None)

    def act(
        self, policy: MemberPolicy, memory: Any, inputs: AgentInput, draw: Any
    ) -> tuple[jax.Array, Any, Any]:
        """The action, the next memory and the extras."""
        learner = self.learner
        if policy.is_greedy is not None:  # with no noise, a sample is the likeliest action
            draw = jnp.where(policy.is_greedy, 0, draw)
        result = call(
            learner, "act", policy.learner, memory, normalised(policy.scale, inputs), draw
        )
        action, after, extras = results(learner, "act", result, "action", "memory", "extras")
        require_like(learner, "act", "the memory", after, memory)
        with calling(learner, "act"):
            extras = jax.tree.map(jnp.asarray, extras)
        return checked_action(learner, "act", action), after, extras

    def logits(self, policy: MemberPolicy, inputs: AgentInput) -> jax.Array:
        """The masked logits of what `act` does. A greedy policy's Gaussians keep their spread."""
        logits = call(self.learner, "logits", policy.learner, normalised(policy.scale, inputs))
        if policy.is_greedy is None:
            return logits
        greedy = self.agent.actions.epsilon_greedy(logits, inputs.allowed, 0)
        return jnp.where(policy.is_greedy, greedy, logits)

    def update(
        self, state: MemberState, trajectory: Trajectory, key: jax.Array
    ) -> tuple[MemberState, dict[str, Any]]:
        """The statistics take in the rollout first, so a policy is trained as it will be used."""
        learner, statistics, scale = self.learner, state.statistics, None
        inputs = trajectory.inputs, trajectory.next_inputs, trajectory.last_inputs
        if statistics:
            statistics, scale, shown = _take_in(statistics, inputs)
            if not learner.replays:
                inputs = shown if learner.compiled else jax.device_get(shown)
        trajectory = trajectory._replace(
            inputs=inputs[0],
            next_inputs=inputs[1],
            last_inputs=inputs[2],
            normalise=jax.tree_util.Partial(normalised, scale) if learner.replays else None,
        )
        result = call(learner, "update", state.learner, trajectory, key)
        after, metrics = results(learner, "update", result, "state", "metrics")
        require_like(learner, "update", "the state", after, state.learner)
        return MemberState(after, statistics), checked_metrics(learner, metrics)

    def export(self, state: MemberState, key: jax.Array) -> dict[str, Any]:
        own = call(self.learner, "export", state.learner, key)
        return own | ({_STATISTICS: named_arrays(state.statistics)} if state.statistics else {})

    def restore(self, exported: Mapping[str, Any], key: jax.Array) -> MemberState:
        own, statistics = dict(exported), self._empty_statistics()
        statistics = statistics and from_named_arrays(own.pop(_STATISTICS), statistics)
        return MemberState(call(self.learner, "restore", own, key), statistics)

    def _empty_statistics(self) -> InputStatistics | None:
        normalises = self.agent.training.normalise_observations
        return InputStatistics.empty(self.agent) if normalises else None


@jax.jit
def _take_in(statistics: InputStatistics, inputs: tuple[AgentInput, ...]) -> tuple[Any, Any, Any]:
    statistics = statistics.add(inputs[0])
    scale = statistics.scale(inputs[0].agent.image)
    return statistics, scale, tuple(normalised(scale, each) for each in inputs)
