"""A compiled environment in which all agents but one play uniformly."""

from collections.abc import Collection
from typing import Any

import jax
import jax.numpy as jnp

from ...envs.compiled import EnvWrapper
from ...envs.protocol import Observation, TimeStep


class UniformOthers(EnvWrapper):
    """Shows the focal agent alone. The others pick among the actions that their masks allow."""

    def __init__(self, inner: Any, focal: int) -> None:
        super().__init__(inner)
        self._focal, self._own = focal, slice(focal, focal + 1)
        totals = inner.initial_totals
        self.initial_totals = totals | {key: totals[key][self._own] for key in ("return", "cost")}

    @property
    def compact(self) -> Collection[int]:
        return {0} if self.inner.compact else ()

    @compact.setter
    def compact(self, agents: Collection[int]) -> None:
        self.inner.compact = {self._focal} if agents else ()

    def draw(self, key: jax.Array) -> Any:
        sizes = [box.size for box in self.boxes] or self.game.num_actions
        first, *keys = jax.random.split(key, 1 + len(sizes))
        scores = [jax.random.uniform(own, (size,)) for own, size in zip(keys, sizes, strict=True)]
        return self.inner.draw(first), scores

    def observe(self, state: Any) -> tuple[Observation, ...]:
        return self.inner.observe(state)[self._own]

    def step(self, state: Any, actions: jax.Array, chance: Any) -> tuple[Any, TimeStep]:
        chance, scores = chance
        choices = [
            actions if agent == self._focal else self._choice(scores[agent], seen)
            for agent, seen in enumerate(self.inner.observe(state))
        ]
        state, step = self.inner.step(state, jnp.concatenate(choices), chance)
        return state, step._replace(
            observations=step.observations[self._own],
            reward=step.reward[self._own],
            extras=step.extras | {"cost": step.extras["cost"][self._own]},
        )

    def _choice(self, scores: jax.Array, seen: Observation) -> jax.Array:
        if self.boxes:
            return 2 * scores - 1
        return (scores if seen.mask is None else jnp.where(seen.mask, scores, -1)).argmax()[None]
