"""The experience that a learner is updated from."""

from typing import Any, NamedTuple

import jax

from .agent import AgentInput


class Trajectory(NamedTuple):
    """One agent's part of a rollout. Arrays lead with [step, environment] unless noted.

    An environment begins a new episode after each step that is `done`.
    """

    inputs: AgentInput  # what the agent acted on
    action: jax.Array  # int32[step, environment, choice]
    extras: Any  # the third result of the learner's `act`
    reward: jax.Array
    terminated: jax.Array  # the episode is over, and nothing more can be earned
    truncated: jax.Array  # it was cut short, so the value of `next_inputs` still counts
    next_inputs: AgentInput  # what the step led to, before any reset; where done, nothing is masked
    last_inputs: AgentInput  # [environment]: where the next rollout starts
    length: jax.Array  # of the episode so far, this step included
    letter: jax.Array  # the step's labels, as the agent's monitor reads them
    progress: jax.Array  # a scalar: the share of all updates that is done
    cost: jax.Array | None = None  # in a safety study
    episode_cost: jax.Array | None = None  # so far, this step and earlier rollouts included
    probe_due: jax.Array | None = None  # a scalar, in a temporal study: whether to probe gradients
    others: tuple["Trajectory", ...] = ()  # of the other learning agents, in agent order

    @property
    def done(self) -> jax.Array:
        return self.terminated | self.truncated
