"""What a collector hands to the update."""

from typing import NamedTuple

import jax

from ..envs.features import Features


class Rollout(NamedTuple):
    """One agent's experience. Arrays lead with [step, environment] unless noted."""

    observation: Features
    monitor: jax.Array  # the monitor's state when the agent acted
    action: jax.Array
    mask: jax.Array | None  # of the actions allowed
    log_prob: jax.Array  # of the action, under the policy that took it
    reward: jax.Array
    labels: jax.Array  # as a letter of this agent's monitor
    terminated: jax.Array
    truncated: jax.Array
    other_actions: jax.Array  # the other agents' choices side by side, in agent order
    other_masks: jax.Array | None  # likewise, and one step longer: it ends with the last
    last_observation: Features  # [environment]: where the next rollout starts
    last_mask: jax.Array | None
    # What the step led to, before any reset. Only bootstrapping at a truncation needs it.
    final_observation: Features | None = None
    cost: jax.Array | None = None
    episode_cost: jax.Array | None = None  # so far, this step and earlier rollouts included

    @property
    def done(self) -> jax.Array:
        return self.terminated | self.truncated
