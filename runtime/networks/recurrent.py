"""`Networks` with a memory. They train on each environment's whole sequence of a rollout."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ...spec.errors import InputError
from ..learners.ops.samples import shuffle
from ..learners.protocol import Agent, AgentInput, Trajectory
from ..training.program import Workload
from ..trees import lookup
from .plain import Forward, Networks, Outputs, Weights


class Sequences(NamedTuple):
    """In place of an InputTable. Row r is step `r // environments` of environment `r % ...`."""

    inputs: AgentInput  # [step, environment]
    first: jax.Array  # whether a step begins an episode
    memory: Mapping[str, Any]  # by network, [environment]: before the first step


class RecurrentNetworks(Networks):
    is_recurrent = True

    def __init__(self, agent: Agent, sizes: Mapping[str, int]) -> None:
        super().__init__(agent, sizes)
        if agent.training.network == "gru":
            self.workload = Workload(products=True, column_sums=True)

    def initial_memory(self) -> Any:
        return self.modules["actor"].initial_memory()

    def critic_memories(self) -> dict[str, Any]:
        envs = self.agent.rollout_shape[1]
        critics = {k: each.initial_memory() for k, each in self.modules.items() if k != "actor"}
        return jax.tree.map(lambda leaf: np.stack([leaf] * envs), critics)

    def act(self, weights: Weights, memory: Any, inputs: AgentInput) -> tuple[jax.Array, Any]:
        memory, inputs = jax.tree.map(lambda leaf: jnp.asarray(leaf)[None], (memory, inputs))
        outputs, memories = self._step(self.actor(weights), {"actor": memory}, inputs)
        return jax.tree.map(lambda leaf: leaf[0], (outputs["actor"], memories["actor"]))

    def unroll(
        self, weights: Weights, memory: Any, inputs: AgentInput, later: AgentInput, first: jax.Array
    ) -> tuple[Outputs, Outputs, Any]:
        now, memories = self._scan(weights, Sequences(inputs, first, memory))
        flat = jax.tree.map(lambda x: x.reshape(first.size, *x.shape[2:]), (memories, later))
        after = {k: x.reshape(*first.shape, -1) for k, x in self._step(weights, *flat)[0].items()}
        return now, after, jax.tree.map(lambda leaf: leaf[-1], memories)

    def forward(
        self, params: Any, memories: Any, trajectory: Trajectory, monitor: Any, successor: Any
    ) -> Forward:
        acted_on = jax.tree.map(lambda leaf: leaf[0], trajectory.extras["memory"])
        table = Sequences(trajectory.inputs, trajectory.length == 1, memories | {"actor": acted_on})
        now, after, last = self.unroll(
            params, table.memory, table.inputs, trajectory.next_inputs, table.first
        )
        rows = jnp.arange(table.first.size).reshape(table.first.shape)
        rows, now, after = jax.tree.map(lambda leaf: leaf[:, None], (rows, now, after))  # a stream
        return Forward(table, rows, now, after, {name: last[name] for name in memories})

    def shuffle(self, key: jax.Array, samples: int) -> jax.Array:
        """Each minibatch holds some environments' samples, step by step."""
        training, (steps, envs) = self.agent.training, self.agent.rollout_shape
        if envs % training.minibatches:
            raise InputError(
                f"A recurrent network trains on whole sequences, and {training.minibatches} "
                f"minibatches do not divide a rollout's {envs}. Make minibatches a divisor of that."
            )
        chosen = shuffle(key, envs, training.epochs, training.minibatches)
        return (chosen[:, None] + envs * jnp.arange(steps)[:, None]).reshape(len(chosen), -1)

    def apply_rows(self, weights: Weights, table: Any, rows: jax.Array) -> Outputs:
        """`rows` must be whole sequences, in the order that `shuffle` gives."""
        envs = rows[: len(rows) // len(table.first)]
        inputs, first = lookup((table.inputs, table.first), (slice(None), envs))
        outputs, _ = self._scan(weights, Sequences(inputs, first, lookup(table.memory, envs)))
        return {name: output.reshape(len(rows), -1) for name, output in outputs.items()}

    def _scan(self, weights: Weights, sequences: Sequences) -> tuple[Outputs, dict[str, Any]]:
        """By network, the outputs and the memory after each step, [step, environment]."""
        (inputs, first, memory), outputs, memories = sequences, {}, {}
        for name in weights:
            vector = self.vector(name, self.observed(inputs), inputs.monitor_state)
            outputs[name], memories[name] = self.modules[name].apply(
                {"params": weights[name]}, memory[name], vector, first
            )
        return outputs, memories

    def _step(self, weights: Weights, memory: Any, inputs: AgentInput) -> tuple[Outputs, Any]:
        """The same for one step of a batch, in which no episode begins."""
        inputs = jax.tree.map(lambda leaf: leaf[None], inputs)
        first = jnp.zeros(jnp.shape(inputs.monitor_state), bool)
        return jax.tree.map(lambda x: x[0], self._scan(weights, Sequences(inputs, first, memory)))
