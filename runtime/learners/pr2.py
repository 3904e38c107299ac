"""PR2-IPPO (after Wen et al., 2019): a joint-action critic and a softmax model of the response."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from ...spec.errors import InputError
from ...spec.settings import Pr2Ippo, Training
from .learner import Experience, Learner, Outputs
from .ops.distributions import Categoricals, pick

MAX_JOINT_ACTIONS = 20_000


class JointTargets(NamedTuple):
    joint_action: jax.Array
    target: jax.Array


class Pr2Learner(Learner):
    """The critic's output is the table Q[own action, the others' joint action], row by row."""

    def __init__(
        self, settings: Pr2Ippo, training: Training, own: Categoricals, others: Categoricals
    ) -> None:
        self.temperature, self.own, self.others = settings.temperature, own, others
        size = own.joint_size * others.joint_size
        self.critics = {"critic": size}
        if size > MAX_JOINT_ACTIONS:
            raise InputError(
                f"pr2_ippo needs one critic output per joint action, and this environment has "
                f"{size:,}; the limit is {MAX_JOINT_ACTIONS:,}. Use ippo."
            )

    def values(self, outputs: Outputs) -> tuple[jax.Array, jax.Array]:
        """Each own action's value under the modelled response, and the policy's mean of those."""
        table = outputs.critic.reshape(*outputs.critic.shape[:-1], self.own.joint_size, -1)
        scores = table / self.temperature
        if outputs.other_masks is not None:  # an entry that is never played has never been fitted
            uniform = self.others.restrict(
                jnp.zeros(outputs.other_masks.shape), outputs.other_masks
            )
            scores = jnp.where(self.others.joint_probs(uniform)[..., None, :] > 0, scores, -jnp.inf)
        action_values = (jax.nn.softmax(scores) * table).sum(-1)
        return action_values, (self.own.joint_probs(outputs.logits) * action_values).sum(-1)

    def targets(self, experience: Experience, memory: Any) -> tuple[jax.Array, JointTargets]:
        action_values, value = self.values(experience.now)
        _, next_value = self.values(experience.after)
        own = self.own.joint_index(experience.action)
        joint = own * self.others.joint_size + self.others.joint_index(experience.other_actions)
        target = experience.reward + experience.bounds.discount * next_value
        advantage = pick(action_values, own) - value
        return advantage, JointTargets(jnp.broadcast_to(joint, target.shape), target)

    def critic_loss(self, critic: jax.Array, targets: JointTargets) -> jax.Array:
        return 0.5 * (pick(critic, targets.joint_action) - targets.target) ** 2
