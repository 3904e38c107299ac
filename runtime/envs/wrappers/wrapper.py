"""The protocol of a training wrapper. The built-in ones and users' own come through it alike."""

from typing import Any, ClassVar

import jax
from pydantic import BaseModel

from ....spec.settings import Model
from ...learners import Agent, AgentInput, Trajectory


class Wrapper:
    """Changes what one agent sees, does or earns in training. Evaluation is on the task itself.

    Its methods are compiled, whichever collector runs. An instance serves every seed of an arm, so
    all that changes is in its state: a pytree of finite arrays, which only `rewrite` can change.
    """

    Settings: ClassVar[type[BaseModel]] = Model  # what a manifest may give under `settings`

    def __init__(self, settings: Any, agent: Agent) -> None:
        self.settings, self.agent = settings, agent

    def init(self, key: jax.Array) -> Any:
        """The first state."""
        return ()

    def observe(
        self, state: Any, observation: jax.Array, mask: jax.Array | None, key: jax.Array
    ) -> tuple[jax.Array, jax.Array | None]:
        """What the learner is shown in place of one observation [size] and its action mask."""
        return observation, mask

    def action(
        self, state: Any, inputs: AgentInput, action: jax.Array, key: jax.Array
    ) -> jax.Array:
        """What the environment gets in place of one action [choice]. The learner is not told."""
        return action

    def rewrite(self, state: Any, trajectory: Trajectory, key: jax.Array) -> tuple[Any, Trajectory]:
        """After each rollout: the next state, and the trajectory that the learner learns from."""
        return state, trajectory

    @classmethod
    def overrides(cls, method: str) -> bool:
        return getattr(cls, method) is not getattr(Wrapper, method)
