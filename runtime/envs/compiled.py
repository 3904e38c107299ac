"""A pure-JAX game behind the `Env` protocol."""

from collections.abc import Collection
from itertools import accumulate
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ...spec.errors import InputError
from .boxes import ActionBox, Image
from .features import Features
from .game import Game
from .protocol import Observation, TimeStep


class CompiledEnv:
    """Its methods play one episode, and callers vmap them."""

    def __init__(self, game: Game, name: str, *, with_costs: bool = False) -> None:
        """Raises InputError, with the game's `name`, if it returns arrays of the wrong form."""
        self.game, self.horizon, self._with_costs = game, game.horizon, with_costs
        self.compact: Collection[int] = ()  # the agents that are given Features, and not vectors
        self.boxes = list(map(ActionBox, game.action_boxes))

        def any_step() -> Any:
            key, choices = jax.random.key(0), jnp.zeros(len(game.agents), int)
            if self.boxes:
                choices = jnp.zeros(sum(box.size for box in self.boxes))
            actions = self.game_actions(choices)
            state = game.reset(key)
            seen = [game.observe(state, agent) for agent in range(len(game.agents))]
            return seen, game.step(state, actions, game.draw(key))

        observations, step = jax.eval_shape(any_step)
        self.observed = [self._size_and_image(seen, name) for seen in observations]
        count = len(game.propositions)
        if (getattr(step.labels, "dtype", None), np.shape(step.labels)) != (bool, (count,)):
            raise InputError(
                f"{name}: a step's labels must be an array of {count} booleans, one per "
                f"proposition, not {step.labels}."
            )
        self.has_rewards = step.rewards is not None
        if with_costs and step.costs is None:
            raise InputError(f"{name} is a JAX game, with no costs. Give its Step `costs`.")
        for field in ("rewards", "costs") if with_costs else ("rewards",) * self.has_rewards:
            if getattr(given := getattr(step, field), "shape", None) != (len(game.agents),):
                raise InputError(
                    f"{name}: a step's {field} must be an array of {len(game.agents)} numbers, one "
                    f"per agent, not {given}."
                )
        zeros = np.zeros(len(game.agents), np.float32)
        self.initial_totals: dict[str, Any] = {"return": zeros} if self.has_rewards else {}
        if with_costs:
            self.initial_totals |= {"cost": zeros, "truncated": np.float32(0)}

    def reset(self, key: jax.Array) -> Any:
        return self.game.reset(key)

    def carry_over(self, ended: Any, fresh: Any) -> Any:
        """The first state of a training episode, given the last of the one before it."""
        return fresh

    def draw(self, key: jax.Array) -> Any:
        return self.game.draw(key)

    def observe(self, state: Any) -> tuple[Observation, ...]:
        return tuple(self._observation(state, agent) for agent in range(len(self.game.agents)))

    def step(self, state: Any, actions: jax.Array, chance: Any) -> tuple[Any, TimeStep]:
        step = self.game.step(state, self.game_actions(actions), chance)
        terminated = jnp.asarray(step.terminated, bool)
        return step.state, TimeStep(
            observations=self.observe(step.state),
            reward=None if step.rewards is None else step.rewards.astype(jnp.float32),
            terminated=terminated,
            truncated=jnp.asarray(step.truncated, bool) & ~terminated,
            labels=dict(zip(self.game.propositions, step.labels, strict=True)),
            extras={"cost": _costs(step.costs)} if self._with_costs else {},
        )

    def game_actions(self, choices: Any) -> Any:
        """From all agents' choices side by side to what the game's `step` takes."""
        if not self.boxes:
            return choices
        ends = accumulate(box.size for box in self.boxes)
        return tuple(
            box(choices[end - box.size : end]) for box, end in zip(self.boxes, ends, strict=True)
        )

    def global_state(self, state: Any) -> jax.Array | None:
        found = self.game.global_state(state)
        return None if found is None else jnp.asarray(found, jnp.float32).ravel()

    def global_state_size(self) -> int | None:
        found = jax.eval_shape(lambda: self.global_state(self.reset(jax.random.key(0))))
        return None if found is None else found.size

    def _observation(self, state: Any, agent: int) -> Observation:
        seen: Any = self.game.observe(state, agent)
        if agent not in self.compact:
            seen = (
                self.game.layout.expand(seen)
                if self.game.layout
                else seen.ravel().astype(jnp.float32)
            )
        mask = self.game.action_mask(state, agent)
        return Observation(seen, None if mask is None else jnp.asarray(mask, bool))

    def _size_and_image(self, seen: Any, name: str) -> tuple[int, Image | None]:
        layout = self.game.layout
        if layout is not None and isinstance(seen, Features):
            return len(layout.source), None
        if layout is None and getattr(seen, "ndim", None) in (1, 2, 3):
            return seen.size, Image.among([(0, seen.shape)])
        raise InputError(
            f"{name}: observe must return a vector or an image, or Features if the game sets a "
            "layout."
        )


class EnvWrapper:
    """Changes a CompiledEnv. Whatever a subclass does not define is that of the `inner` one."""

    def __init__(self, inner: Any) -> None:
        self.inner = inner

    def __getattr__(self, name: str) -> Any:
        return getattr(self.inner, name)


def _costs(costs: Any) -> jax.Array:
    """A negative cost could hide a violation in a total, so it becomes NaN, which stays."""
    return jnp.where(costs >= 0, costs, jnp.nan).astype(jnp.float32)
