"""What is fixed about one agent, and what training changes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np

from ...spec.settings import Cer, Training
from ..envs.features import Features, Layout
from ..envs.wrappers.monitor import Monitor
from ..networks.folded import network, weights
from ..networks.folded.network import Networks, Packed
from ..networks.folded.optimiser import Moments
from ..networks.folded.weights import DenseWeights
from ..training.keys import Purpose, host_generator
from .learner import Learner
from .ops.distributions import Categoricals


class AgentState(NamedTuple):
    params: Packed
    moments: Moments
    memory: dict[str, Any]  # the learner's
    potential: Any  # per monitor state; as data, so that shaped arms need no program of their own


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

    @cached_property
    def shapes(self) -> Networks:
        networks = weights.fold(self.initial_weights(0), self.layout)
        return jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), networks)

    @cached_property
    def multiplicity(self) -> Networks:
        return weights.multiplicity(self.shapes, self.layout)

    def networks(self, params: Packed) -> Networks:
        return network.unpack(params, self.shapes)

    def logits(
        self, actor: Networks, observation: Features, monitor: jax.Array, mask: jax.Array | None
    ) -> jax.Array:
        (logits,) = network.apply(actor, observation, self.monitor.encode(monitor))
        return self.actions.restrict(logits, mask)

    def initial_weights(self, seed: int) -> list[DenseWeights]:
        """These depend on the seed and the sizes alone, so the arms of a seed share them."""
        trunk = (len(self.layout.source) + self.monitor.width, *self.training.hidden)
        heads = [
            (self.actions.width, 0.01),
            *((size, 1.0) for size in self.learner.critics.values()),
        ]
        return [
            weights.orthogonal(
                host_generator(seed, Purpose.WEIGHTS, self.index, number), (*trunk, size), gain
            )
            for number, (size, gain) in enumerate(heads)
        ]

    def initial_state(self, seed: int, potential: np.ndarray | None = None) -> AgentState:
        return self.state_with(self.initial_weights(seed), potential)

    def state_with(
        self, dense: Sequence[DenseWeights], potential: np.ndarray | None = None
    ) -> AgentState:
        """This actor and these critics, under a new optimiser."""
        params = self._packed(dense)
        mu, nu = (jax.tree.map(np.zeros_like, params) for _ in range(2))
        moments, memory = Moments(np.int32(0), mu, nu), self.learner.initial_memory()
        return jax.device_put(AgentState(params, moments, memory, potential))

    def export(self, state: AgentState, seed: int) -> dict[str, Any]:
        """The weights and Adam's state as plain dense training would hold them."""
        params, (count, *moments), memory, _ = jax.device_get(state)
        trained = weights.unfold(self.networks(params), self.initial_weights(seed), self.layout)
        spread = [weights.spread(self.networks(moment), self.layout) for moment in moments]
        names = self._network_names
        named, mu, nu = (dict(zip(names, each, strict=True)) for each in (trained, *spread))
        return {"params": named, "opt_state": {"count": count, "mu": mu, "nu": nu}, **memory}

    def restore(self, exported: Mapping[str, Any]) -> AgentState:
        """The inverse of `export`, without shaping."""
        adam, copies = exported["opt_state"], network.pack(self.multiplicity, np.concatenate)
        params, *sums = (
            self._packed([named[name] for name in self._network_names])
            for named in (exported["params"], adam["mu"], adam["nu"])
        )
        # Weights that move together add up, whereas each holds the same moment.
        moments = Moments(adam["count"], *(jax.tree.map(np.divide, x, copies) for x in sums))
        memory = {name: exported[name] for name in self.learner.initial_memory()}
        return jax.device_put(AgentState(params, moments, memory, None))

    @property
    def _network_names(self) -> tuple[str, ...]:
        return ("actor", *self.learner.critics)

    def _packed(self, dense: Sequence[DenseWeights]) -> Packed:
        return network.pack(weights.fold(dense, self.layout), np.concatenate)
