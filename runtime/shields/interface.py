"""The focal agent's spaces, observation and mask under a shield."""

from typing import Any

import numpy as np
from gymnasium import spaces

from ...spec.kinds.safety.shield import Shield
from ..envs.python.spaces import HybridSpace
from .graphs.graph import Graph
from .protocol import FlatAgent
from .scalars import library
from .step import ShieldState


class AugmentedActions(HybridSpace):
    """Categorical choices and raw Gaussians. `sample` takes the flat mask of an observation."""

    def sample(self, mask: Any = None, probability: Any = None) -> tuple[Any, ...]:
        if isinstance(mask, np.ndarray):
            is_pair = isinstance(self.spaces[0], spaces.MultiDiscrete)
            mask = (tuple(np.split(mask, 2)) if is_pair else mask, None)
        return super().sample(mask, probability)


class FocalSpaces:
    """Builds what the focal agent observes under a shield, and takes its actions apart."""

    def __init__(self, focal: FlatAgent, settings: Shield, graph: Graph) -> None:
        self.mixes, self.learns_budgets = settings.mixes, settings.learns_budgets
        self.floor_scale = 1 / max(settings.top_level, 1)
        self.gaussians = self.mixes + (graph.slot_count if self.learns_budgets else 0)
        count = focal.count
        choices = spaces.MultiDiscrete([count, count]) if self.mixes else spaces.Discrete(count)
        self.action_space: spaces.Space = choices
        if self.gaussians:
            raw = spaces.Box(-np.inf, np.inf, (self.gaussians,), np.float32)
            self.action_space = AugmentedActions((choices, raw))
        flat: Any = spaces.flatten_space(focal.spaces.observation)
        with np.errstate(over="ignore"):  # bounds beyond float32 become infinite
            low, high = (
                np.append(*end).astype(np.float32)
                for end in ((flat.low, (0, 0)), (flat.high, (1, 1)))
            )
        self.observation_space = spaces.Dict(
            observation=spaces.Box(low, high),
            action_mask=spaces.MultiBinary(count * (1 + self.mixes)),
        )

    def observation(self, base: np.ndarray, at: ShieldState) -> np.ndarray:
        """The flat observation base[..., entry], followed by the budget and the scaled floor."""
        xp = library(base)
        shown = xp.array([at.budget, at.floor * self.floor_scale], np.float32).T
        return xp.concatenate([base, shown], -1)

    def mask(self, admissible: np.ndarray, allowed: np.ndarray) -> np.ndarray:
        """int8[..., action]: the admissible ones. For a pair, the allowed ones follow them."""
        if self.mixes:
            return library(allowed).concatenate((admissible, allowed), -1).astype(np.int8)
        return admissible.astype(np.int8)

    def split(self, raw: Any) -> tuple[Any, Any]:
        """Gaussians [..., entry] as the mixing logit and the successors' log-weights."""
        mixing = raw.T[0] if self.mixes else None
        return mixing, raw[..., int(self.mixes) :] if self.learns_budgets else None
