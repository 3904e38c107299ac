"""The actor around its current parameters: gradients, curvature, and what a step would change."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .experience import Experience
from .mlp import Distinct, Linearisation, Mlp


class Change(NamedTuple):
    """From the policy that acted to a candidate."""

    kl: float  # mean KL(old || new)
    reward: float  # of mean(ratio * advantage)
    cost: float


class LocalPolicy:
    """Independent categorical choices. `advantages` is [sample, (reward, cost)]."""

    def __init__(
        self,
        actor: Mlp,
        action_sizes: Sequence[int],
        experience: Experience,
        distinct: Distinct,
        advantages: Tensor,
    ) -> None:
        """Samples of one group in `distinct` must agree in both observation and mask."""
        self.actor, self.sizes = actor, list(action_sizes)
        self.distinct, self.advantages = distinct, advantages
        self.inputs = torch.from_numpy(experience.observation[distinct.first])
        self.forbidden = torch.from_numpy(~experience.allowed[distinct.first])
        self.chosen = torch.from_numpy(experience.chosen)
        choices = np.eye(len(self.sizes), dtype=experience.chosen.dtype)
        self.choice_of = torch.from_numpy(choices.repeat(self.sizes, 0))  # [action, choice]
        self.local = Linearisation(actor, self.inputs)
        self.log_probs = self._log_probs(self.local.outputs)
        self.probs = self.log_probs.exp()
        self.weighted_probs = distinct.share * self.probs

    def entropy(self) -> float:
        return -float((self.weighted_probs * self.log_probs).sum())

    def gradients(self) -> list[Tensor]:
        """Of the reward's and the cost's surrogate."""
        score = self.chosen - self.probs[self.distinct.group]
        return [
            self.local.pull(self.distinct.parts_of_mean(score * advantage))
            for advantage in self.advantages.split(1, 1)
        ]

    def fisher_product(self, direction: Tensor) -> Tensor:
        """The mean KL's Hessian is J'(diag(p) - pp')J, since its gradient in the logits is 0."""
        change = self.local.push(direction)
        means = (self.probs * change).mm(self.choice_of)
        centred = change.addmm_(means, self.choice_of.t(), alpha=-1)
        return self.local.pull(centred.mul_(self.weighted_probs))

    def change(self, step: Tensor) -> Change:
        log_ratios = self._log_probs(self.actor(self.inputs, step)) - self.log_probs
        growth = (log_ratios[self.distinct.group] * self.chosen).sum(1).expm1()
        reward, cost = (growth @ self.advantages / len(growth)).tolist()
        return Change(-float((self.weighted_probs * log_ratios).sum()), reward, cost)

    def _log_probs(self, logits: Tensor) -> Tensor:
        # A finite logit keeps 0 * log 0 at 0.
        parts = logits.masked_fill(self.forbidden, -1e9).split_with_sizes(self.sizes, 1)
        return torch.cat([part.log_softmax(1) for part in parts], 1)
