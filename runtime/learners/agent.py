"""What is fixed about one agent, and what it acts on."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from ...spec.settings import Cer, Training
from ..envs.features import Layout
from ..envs.monitor import Monitor
from ..networks.modules import make_module
from .ops.distributions import Categoricals


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class AgentInput:
    """What an agent knows at a step. Its arrays share any leading axes."""

    observation: Any  # float32[..., observation_size], or Features if there is a layout
    monitor_state: Any  # int32[...]; always 0 if the agent has no formula
    mask: Any  # bool[..., actions.width] of the allowed actions, or None if all always are
    agent: "Agent" = field(metadata={"static": True})

    @property
    def vector(self) -> jax.Array:
        """A network's input, float32[..., input_size]: the observation, then the monitor state."""
        layout, monitor = self.agent.layout, self.agent.monitor
        vector = layout.expand(self.observation) if layout else self.observation
        if not monitor.width:
            return vector
        return jnp.concatenate([vector, monitor.encode(self.monitor_state)], -1)

    @property
    def allowed(self) -> jax.Array:
        """The mask, or one that allows every action if there is none."""
        shape = (*jnp.shape(self.monitor_state), sum(self.agent.actions.sizes))
        return jnp.ones(shape, bool) if self.mask is None else self.mask


@dataclass(frozen=True, eq=False)
class Agent:
    """One agent's spaces and task, as its learner and its wrappers are told them."""

    name: str
    index: int  # among the learning agents
    observation_size: int
    actions: Categoricals
    other_actions: Categoricals  # the other agents' choices side by side, in agent order
    training: Training
    monitor: Monitor = field(default_factory=Monitor.absent)
    cer: Cer = field(default_factory=Cer)
    cost_limit: float | None = None  # on an episode's mean cost, in a safety study
    finite_horizon: bool = False  # the horizon is part of the task, so nothing is ever truncated
    layout: Layout | None = None  # set if observations come as the game's Features
    base: Path = field(default_factory=Path)  # where the user's modules are

    @property
    def input_size(self) -> int:
        return self.observation_size + self.monitor.width

    def input(self, observation: Any, monitor_state: Any, mask: Any) -> AgentInput:
        return AgentInput(observation, monitor_state, mask, self)

    def network(self, outputs: int, gain: float = 1.0) -> nn.Module:
        """The Flax module that `training.network` names, from [..., input_size] to [..., outputs].

        `gain` scales the first weights of its last layer: 0.01 starts a policy near uniform.
        """
        return make_module(self.training, self.base, self.input_size, outputs, gain)
