"""PR2-IPPO (after Wen et al., 2019): a joint-action critic and a softmax model of the response."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from ...spec.errors import InputError
from ...spec.settings import Pr2Ippo
from ..networks.plain import Outputs
from .hyperparameters import traced
from .ops.distributions import pick
from .ops.values import ValueTarget
from .ppo import PPO, Experience, PpoState
from .protocol import Trajectory

MAX_JOINT_ACTIONS = 20_000


class PR2(PPO):
    """The critic's output is the table Q[own action, the others' joint action], row by row."""

    Settings = Pr2Ippo
    takes_continuous = False

    def critics(self) -> dict[str, int]:
        size = self.agent.actions.joint_size * self.agent.other_actions.joint_size
        if size > MAX_JOINT_ACTIONS:
            raise InputError(
                f"pr2_ippo needs one critic output per joint action, and this environment has "
                f"{size:,}; the limit is {MAX_JOINT_ACTIONS:,}. Use ippo."
            )
        return {"critic": size}

    def advantages(self, state: PpoState, experience: Experience) -> tuple[jax.Array, Any]:
        own, others, trajectory = (
            self.agent.actions,
            self.agent.other_actions,
            experience.trajectory,
        )
        action_values, value = self.values(experience.now, *_masks(trajectory, "inputs"))
        _, next_value = self.values(experience.after, *_masks(trajectory, "next_inputs"))
        chosen = own.joint_index(trajectory.action)[:, None]
        theirs = [trajectory.action[..., :0], *(other.action for other in trajectory.others)]
        response = others.joint_index(jnp.concatenate(theirs, -1))[:, None]
        target = experience.reward + experience.bounds.discount * next_value
        joint = jnp.broadcast_to(chosen * others.joint_size + response, target.shape)
        fitted = ValueTarget(pick(experience.now["critic"], joint), target, "critic")
        return pick(action_values, chosen) - value, (joint, fitted)

    def values(
        self, outputs: Outputs, mask: jax.Array | None, other_mask: jax.Array | None
    ) -> tuple[jax.Array, jax.Array]:
        """Each own action's value under the modelled response, and the policy's mean of those."""
        own, others, critic = self.agent.actions, self.agent.other_actions, outputs["critic"]
        table = critic.reshape(*critic.shape[:-1], own.joint_size, -1)
        scores = table / traced(self.settings).temperature
        if other_mask is not None:  # an entry that is never played has never been fitted
            uniform = others.mask_logits(jnp.zeros(other_mask.shape), other_mask)
            scores = jnp.where(others.joint_probs(uniform)[..., None, :] > 0, scores, -jnp.inf)
        action_values = (jax.nn.softmax(scores) * table).sum(-1)
        policy = own.joint_probs(own.mask_logits(outputs["actor"], mask))
        return action_values, (policy * action_values).sum(-1)

    def critic_loss(self, outputs: Outputs, targets: Any) -> jax.Array:
        joint_action, fitted = targets
        return 0.5 * (pick(outputs["critic"], joint_action) - fitted.target) ** 2


def _masks(trajectory: Trajectory, when: str) -> Sequence[jax.Array | None]:
    """The agent's mask and the others' side by side, [step, 1, environment, action], or None."""
    own, others = getattr(trajectory, when).mask, None
    inputs = [getattr(other, when) for other in trajectory.others]
    if any(each.mask is not None for each in inputs):
        others = jnp.concatenate([each.allowed for each in inputs], -1)
    return jax.tree.map(lambda mask: mask[:, None], (own, others))
