"""The protocol of a pure-JAX game."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import jax
import numpy as np
from gymnasium.spaces import Box

from .features import Features, Layout


class Step(NamedTuple):
    """What `Game.step` returns."""

    state: Any
    labels: jax.Array  # bool, one per proposition
    terminated: jax.Array  # bool, for all agents at once
    rewards: jax.Array | None = None  # float32, one per agent; None if the game has none
    truncated: jax.Array | bool = False  # whether a time limit of the game's own ends the episode
    costs: jax.Array | None = None  # float32, one per agent and at least 0; for safety studies


class Game(ABC):
    """Pure functions of one episode's state. The caller counts steps, truncates and resets."""

    agents: tuple[str, ...]
    num_actions: tuple[int, ...]  # per agent
    action_boxes: tuple[Box, ...] = ()  # in place of that, for continuous actions
    propositions: tuple[str, ...] = ()
    horizon: int
    layout: Layout | None = None  # set it to return Features from `observe`

    @abstractmethod
    def reset(self, key: jax.Array) -> Any:
        """A first state: any pytree of arrays."""

    def draw(self, key: jax.Array) -> Any:
        """One step's randomness. Drawing it here lets a whole rollout's be drawn at once."""
        return key

    @abstractmethod
    def step(self, state: Any, actions: Any, chance: Any) -> Step:
        """Play int32[agent], or a tuple of members of the boxes. `chance` comes from `draw`."""

    @abstractmethod
    def observe(self, state: Any, agent: int) -> jax.Array | Features:
        """What an agent sees, without its monitor: a vector, an image, or Features of `layout`."""

    def global_state(self, state: Any) -> jax.Array | None:
        """What a central critic may see in place of all observations, or None."""
        return None

    def action_mask(self, state: Any, agent: int) -> jax.Array | None:
        """Which actions the agent may take, or None if it always may take all."""
        return None

    def render(self, state: Any) -> np.ndarray | None:
        """An RGB picture, uint8[height, width, 3], or None if the game has none."""
        return None
