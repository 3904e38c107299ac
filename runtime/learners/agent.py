"""What is fixed about one agent, and what training changes."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from ...spec.settings import Cer, Training
from ..envs.features import Features, Layout
from . import network
from .distributions import Categoricals
from .keys import Purpose, host_generator
from .learner import Learner
from .monitor import Monitor
from .network import DenseWeights, Mlp
from .optimiser import ADAM

Weights = dict[str, DenseWeights]  # "actor" and "critic"


class AgentState(NamedTuple):
    params: dict[str, Mlp]
    moments: Any  # Adam's
    potential: (
        jax.Array
    )  # per monitor state; data, so that shaped arms need no program of their own


@dataclass(frozen=True, eq=False)
class Agent:
    name: str
    index: int
    layout: Layout
    actions: Categoricals
    monitor: Monitor
    learner: Learner
    training: Training
    cer: Cer
    frozen: bool = False
    bootstrap_truncation: bool = False

    def outputs(self, mlp: Mlp, observation: Features, monitor: jax.Array) -> jax.Array:
        return network.apply(mlp, observation, self.monitor.encode(monitor))

    def logits(
        self, actor: Mlp, observation: Features, monitor: jax.Array, mask: jax.Array | None
    ) -> jax.Array:
        return self.actions.restrict(self.outputs(actor, observation, monitor), mask)

    def initial_weights(self, seed: int) -> Weights:
        """These depend on the seed and the sizes alone, so the arms of a seed share them."""
        trunk = (len(self.layout.source) + self.monitor.width, *self.training.hidden)
        heads = {"actor": (self.actions.width, 0.01), "critic": (self.learner.critic_size, 1.0)}
        return {
            name: network.initial_weights(
                host_generator(seed, Purpose.WEIGHTS, self.index, number), (*trunk, size), gain
            )
            for number, (name, (size, gain)) in enumerate(heads.items())
        }

    def initial_state(self, seed: int, potential: np.ndarray) -> AgentState:
        weights = self.initial_weights(seed)
        params = {name: network.fold(dense, self.layout) for name, dense in weights.items()}
        moments = jax.tree.map(
            lambda x: np.zeros(x.shape, x.dtype), jax.eval_shape(ADAM.init, params)
        )
        return jax.device_put(AgentState(params, moments, potential))  # pyright: ignore[reportArgumentType]

    def export(self, state: AgentState, seed: int) -> dict[str, Any]:
        """The weights and Adam's state as plain dense training would hold them."""
        params, moments, _ = jax.device_get(state)
        initial = self.initial_weights(seed)
        return {
            "params": {k: network.unfold(params[k], initial[k], self.layout) for k in params},
            "opt_state": {
                "count": moments.count,
                "mu": {k: network.spread(moments.mu[k], self.layout) for k in params},
                "nu": {k: network.spread(moments.nu[k], self.layout) for k in params},
            },
        }
