"""PPO whose actor learns from the ranks of the advantages, so that no outlier dominates."""

from typing import Any

from jax.scipy.stats import rankdata
from studyctl.runtime.learners.ppo import PPO


class Ranked(PPO):
    def advantages(self, state: Any, experience: Any) -> tuple:
        advantage, targets = super().advantages(state, experience)
        ranks = rankdata(advantage).reshape(advantage.shape)
        return ranks / ranks.size - 0.5, targets
