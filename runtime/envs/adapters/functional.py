"""What the adapters of JAX libraries share: a Game around a pure `reset` and `step_env`."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box

from ....spec.errors import InputError
from ..game import Game, Step

NO_LIMIT = 10_000  # the horizon of an environment that declares no time limit
NEVER = 2**30  # a time limit that no episode reaches


class State(NamedTuple):
    """The library's state, with what the agents were last shown, which it may not determine."""

    inner: Any
    observations: tuple[jax.Array, ...]  # a float32 vector or image per agent
    masks: tuple[jax.Array, ...] | None = None  # bool[actions] per agent
    global_state: jax.Array | None = None


class LibraryStep(NamedTuple):
    """The result of one of the library's steps."""

    state: State
    rewards: list[Any]  # a number per agent
    done: Any  # whether the episode is over, for any reason
    done_without_limit: Any  # whether it would be over if there were no time limit


class FunctionalGame(Game):
    """A subclass sets the Game's attributes and then calls this constructor."""

    def __init__(self) -> None:
        # A first state often holds Python's 0 where later ones hold floats, but a scan's carry
        # must keep its types. So every state gets the types at which repeated steps settle.
        key = jax.ShapeDtypeStruct((2,), jnp.uint32)
        actions = tuple(jax.ShapeDtypeStruct(box.shape, box.dtype) for box in self.action_boxes)
        actions = actions or jax.ShapeDtypeStruct((len(self.agents),), jnp.int32)
        self._types, before = jax.eval_shape(self._start, key), None
        while self._types != before:
            before, after = self._types, jax.eval_shape(self._play, self._types, actions, key).state
            self._types = jax.tree.map(_widest, before, after)

    def _set_actions(self, spaces: Sequence[Any]) -> None:
        """From each agent's action space. Each library has its own classes of spaces."""
        if all(hasattr(space, "n") for space in spaces):
            self.num_actions = tuple(int(space.n) for space in spaces)
        elif all(hasattr(space, "low") for space in spaces):
            bounds = (
                [np.full(s.shape, end, np.float32) for end in (s.low, s.high)] for s in spaces
            )
            self.action_boxes = tuple(Box(low, high) for low, high in bounds)
        else:
            found = ", ".join(dict.fromkeys(type(space).__name__ for space in spaces))
            raise InputError(
                f"The action spaces are of the types {found}. In a JAX environment all must be "
                "Discrete, or all Box."
            )

    @abstractmethod
    def _start(self, key: jax.Array) -> State:
        """The library's reset."""

    @abstractmethod
    def _play(self, state: State, actions: Any, key: jax.Array) -> LibraryStep:
        """The library's step, without its automatic reset."""

    def reset(self, key: jax.Array) -> State:
        return self._typed(self._start(jax.random.key_data(key)))

    def draw(self, key: jax.Array) -> jax.Array:
        """The half of the key that the library's own `step` passes to `step_env`."""
        return jax.random.key_data(jax.random.split(key)[0])

    def step(self, state: State, actions: Any, chance: jax.Array) -> Step:
        joint = actions if self.action_boxes else jnp.asarray(actions, jnp.int32)
        outcome = self._play(state, joint, chance)
        done = _scalar(outcome.done, bool)
        terminated = done & _scalar(outcome.done_without_limit, bool)
        rewards = jnp.stack([_scalar(reward, jnp.float32) for reward in outcome.rewards])
        labels = jnp.zeros(0, bool)
        return Step(self._typed(outcome.state), labels, terminated, rewards, done & ~terminated)

    def observe(self, state: State, agent: int) -> jax.Array:
        return state.observations[agent]

    def action_mask(self, state: State, agent: int) -> jax.Array | None:
        return None if state.masks is None else state.masks[agent]

    def global_state(self, state: State) -> jax.Array | None:
        return state.global_state

    def _typed(self, state: State) -> State:
        return jax.tree.map(
            lambda leaf, like: jnp.asarray(leaf, like.dtype).reshape(like.shape), state, self._types
        )


def require_plain_step(env: Any, library: str) -> None:
    """Refuse a wrapper or a user's subclass whose own `step` the adapter would bypass."""
    owner = next((each for each in type(env).__mro__ if "step" in vars(each)), object)
    if not owner.__module__.startswith(f"{library}.environments."):
        raise InputError(
            f"{type(env).__name__} wraps or overrides step, which resets by itself and so hides "
            "an episode's last state. studyctl calls step_env: return the environment without "
            "wrappers, and put any changes in a subclass's step_env."
        )


def shown(space: Any, observation: Any) -> jax.Array:
    """An image keeps its shape, and anything else is flattened."""
    vector, shape = flatten(space, observation), getattr(observation, "shape", ())
    is_image = len(shape) in (2, 3) and vector.size == observation.size
    return vector.reshape(shape) if is_image else vector


def flatten(space: Any, observation: Any) -> jax.Array:
    """An observation as a float32 vector, with its discrete parts one-hot."""
    if isinstance(observation, Mapping | tuple | list):
        keys = sorted(observation) if isinstance(observation, Mapping) else range(len(observation))
        parts = getattr(space, "spaces", None)
        return jnp.concatenate([flatten(parts and parts[key], observation[key]) for key in keys])
    values = jnp.concatenate([jnp.ravel(leaf) for leaf in jax.tree.leaves(observation)])
    with jax.ensure_compile_time_eval():
        counts = jnp.ravel(jnp.asarray(getattr(space, "n", getattr(space, "num_categories", ()))))
    if counts.size != values.size:
        return values.astype(jnp.float32)
    pairs = zip(values.astype(jnp.int32), counts.tolist(), strict=True)
    return jnp.concatenate([jax.nn.one_hot(value, n, dtype=jnp.float32) for value, n in pairs])


def _scalar(value: Any, dtype: Any) -> jax.Array:
    return jnp.asarray(value, dtype).reshape(())


def _widest(before: Any, after: Any) -> jax.ShapeDtypeStruct:
    dtype = before.dtype if before.dtype == after.dtype else jnp.result_type(before, after)
    return jax.ShapeDtypeStruct(before.shape, dtype)
