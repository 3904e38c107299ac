"""ICPO's model of the risk that a step is soon followed by a positive cost."""

from collections.abc import Sequence

import numpy as np
import torch
from torch.nn.functional import binary_cross_entropy_with_logits

from ....spec.kinds.safety.learners import Icpo
from ...networks.folded.weights import orthogonal
from .experience import Experience
from .mlp import Distinct
from .regression import Regressor


def failure_labels(
    cost: np.ndarray, done: np.ndarray, horizon: int
) -> tuple[np.ndarray, np.ndarray]:
    """Whether the episode has a positive cost within `horizon` steps, and whether that is known.

    Arrays are [step, environment]. A window that the rollout's end cuts short may yet fail.
    """
    steps = np.arange(len(cost))[:, None]

    def next_step_with(flags: np.ndarray) -> np.ndarray:
        return np.minimum.accumulate(np.where(flags, steps, np.inf)[::-1])[::-1]

    window_end = np.minimum(steps + horizon - 1, next_step_with(done))
    fails = next_step_with(cost > 0) <= window_end
    return fails, fails | (window_end < len(cost))


class FailurePredictor(Regressor):
    """Reads the observation, the one-hot action and the next observation, side by side."""

    def __init__(
        self,
        settings: Icpo,
        random: np.random.Generator,
        observation_size: int,
        action_sizes: Sequence[int],
    ) -> None:
        sizes = (2 * observation_size + sum(action_sizes), settings.predictor_hidden, 1)
        weights = orthogonal(random, sizes, output_gain=0.01)
        super().__init__(weights, settings.predictor_lr, settings.predictor_steps, torch.sigmoid)
        self.horizon, self.shaping_weight = settings.failure_horizon, settings.shaping_weight

    def shape(self, experience: Experience) -> tuple[np.ndarray, float]:
        """Learn from the rollout; return its shaped cost and the cross-entropy that remains."""
        labels = failure_labels(experience.cost, experience.done, self.horizon)
        fails, known = (torch.from_numpy(each.reshape(-1, 1)).float() for each in labels)
        rows = np.hstack([experience.observation, experience.chosen, experience.final_observation])
        distinct = Distinct.of(rows)
        inputs = torch.from_numpy(rows[distinct.first])
        weight = known / known.mean().clamp(min=1 / len(known))
        if known.any():
            self.fit(inputs, distinct.parts_of_mean(weight), distinct.parts_of_mean(weight * fails))
        logits = self(inputs)[distinct.group]
        risk = logits.sigmoid().numpy().reshape(experience.cost.shape)
        loss = binary_cross_entropy_with_logits(logits, fails, weight)
        return experience.cost + self.shaping_weight * risk, float(loss)
