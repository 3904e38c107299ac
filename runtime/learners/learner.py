"""The protocol of a learner. The built-in ones and users' own come through it alike."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import jax
from pydantic import BaseModel

from ...spec.settings import Model
from ..trees import from_named_arrays, named_arrays
from .agent import Agent, AgentInput
from .trajectory import Trajectory

Metrics = dict[str, Any]  # scalars by name


class Learner(ABC):
    """How one agent acts and learns.

    An instance serves every seed of an arm, so it holds only what is fixed. All that changes is in
    its state: a pytree of finite arrays, whose shapes and types stay the same.
    """

    Settings: ClassVar[type[BaseModel]] = Model  # what a manifest may give under `settings`
    compiled: ClassVar[bool] = True  # if False, `update` is plain Python and gets NumPy arrays
    takes_features: ClassVar[bool] = False  # it can use a game's compact Features

    def __init__(self, settings: Any, agent: Agent) -> None:
        self.settings, self.agent = settings, agent

    @abstractmethod
    def init(self, key: jax.Array) -> Any:
        """The first state. The key depends on the seed and the agent alone."""

    @abstractmethod
    def act(
        self, policy: Any, memory: Any, inputs: AgentInput, key: Any
    ) -> tuple[jax.Array, Any, Any]:
        """One step in one environment, in training and in evaluation. It is always compiled.

        Args:
            policy: What `policy` took from the state.
            memory: What the last step returned, or `initial_memory()` as an episode begins.
            inputs: What the agent knows, with no leading axes.
            key: A random key, or this step's part of what `draw` returned.

        Returns:
            The action as one index per choice, the next memory, and any pytree of arrays, which
            `update` finds in `trajectory.extras`.
        """

    @abstractmethod
    def update(self, state: Any, trajectory: Trajectory, key: jax.Array) -> tuple[Any, Metrics]:
        """Learn from one rollout. Returns the next state, and scalars to log."""

    def policy(self, state: Any) -> Any:
        """The part of the state that `act` needs."""
        return state

    def initial_memory(self) -> Any:
        """What a recurrent policy remembers as an episode begins."""
        return ()

    def draw(self, key: jax.Array, shape: tuple[int, ...]) -> Any:
        """The randomness of many calls of `act` at once, with these leading axes."""
        return jax.random.split(key, shape)

    def export(self, state: Any, key: jax.Array) -> dict[str, Any]:
        """The final state as nested dicts of NumPy arrays. `key` is the one that `init` got."""
        return named_arrays(state)

    def restore(self, exported: dict[str, Any], key: jax.Array) -> Any:
        """The state that `export` was given."""
        return from_named_arrays(exported, self.init(key))


class StochasticLearner(Learner):
    """A learner with no memory, which samples its actions from its actor's logits.

    Their probabilities are then known, as exact verification and exact risks require.
    """

    @abstractmethod
    def actor(self, policy: Any, inputs: AgentInput) -> jax.Array:
        """The logits before masking, [..., actions.width]. `inputs` may have leading axes."""

    def logits(self, policy: Any, inputs: AgentInput) -> jax.Array:
        """The actor's logits, with forbidden actions masked out."""
        return self.agent.actions.mask_logits(self.actor(policy, inputs), inputs.mask)

    def draw(self, key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
        return self.agent.actions.noise(key, shape)

    def act(
        self, policy: Any, memory: Any, inputs: AgentInput, key: Any
    ) -> tuple[jax.Array, Any, Any]:
        """Samples an action, and keeps the logits as `trajectory.extras["logits"]`."""
        logits = self.logits(policy, inputs)
        return self.agent.actions.sample(logits, key), memory, {"logits": logits}
