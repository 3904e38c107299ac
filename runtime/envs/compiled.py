"""A pure-JAX game behind the `Env` protocol."""

from collections.abc import Collection
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ...spec.errors import InputError
from .features import Features
from .game import Game
from .protocol import Observation, TimeStep


class CompiledEnv:
    """Its methods play one episode, and callers vmap them."""

    def __init__(self, game: Game, name: str) -> None:
        """Raises InputError, with the game's `name`, if it returns arrays of the wrong form."""
        self.game, self.horizon = game, game.horizon
        self.compact: Collection[int] = ()  # the agents that are given Features, and not vectors

        def any_step() -> Any:
            key, actions = jax.random.key(0), jnp.zeros(len(game.agents), int)
            state = game.reset(key)
            seen = [game.observe(state, agent) for agent in range(len(game.agents))]
            return seen, game.step(state, actions, game.draw(key))

        observations, step = jax.eval_shape(any_step)
        self.observation_sizes = [self._size(seen, name) for seen in observations]
        count = len(game.propositions)
        if (getattr(step.labels, "dtype", None), np.shape(step.labels)) != (bool, (count,)):
            raise InputError(
                f"{name}: a step's labels must be an array of {count} booleans, one per "
                f"proposition, not {step.labels}."
            )
        self.has_rewards = step.rewards is not None
        if self.has_rewards and getattr(step.rewards, "shape", None) != (len(game.agents),):
            raise InputError(
                f"{name}: a step's rewards must be an array of {len(game.agents)} numbers, one per "
                f"agent, not {step.rewards}."
            )
        zeros = np.zeros(len(game.agents), np.float32)
        self.initial_totals: dict[str, Any] = {"return": zeros} if self.has_rewards else {}

    def reset(self, key: jax.Array) -> Any:
        return self.game.reset(key)

    def observe(self, state: Any) -> tuple[Observation, ...]:
        return tuple(self._observation(state, agent) for agent in range(len(self.game.agents)))

    def step(self, state: Any, actions: jax.Array, chance: Any) -> tuple[Any, TimeStep]:
        step = self.game.step(state, actions, chance)
        terminated = jnp.asarray(step.terminated, bool)
        return step.state, TimeStep(
            observations=self.observe(step.state),
            reward=None if step.rewards is None else step.rewards.astype(jnp.float32),
            terminated=terminated,
            truncated=jnp.asarray(step.truncated, bool) & ~terminated,
            labels=dict(zip(self.game.propositions, step.labels, strict=True)),
            extras={},
        )

    def _observation(self, state: Any, agent: int) -> Observation:
        seen: Any = self.game.observe(state, agent)
        if agent not in self.compact:
            seen = self.game.layout.expand(seen) if self.game.layout else seen.astype(jnp.float32)
        mask = self.game.action_mask(state, agent)
        return Observation(seen, None if mask is None else jnp.asarray(mask, bool))

    def _size(self, seen: Any, name: str) -> int:
        layout = self.game.layout
        if layout is not None and isinstance(seen, Features):
            return len(layout.source)
        if layout is None and getattr(seen, "ndim", None) == 1:
            return len(seen)
        raise InputError(
            f"{name}: observe must return a vector, or Features if the game sets a layout."
        )
