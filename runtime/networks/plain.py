"""An agent's actor and critics as separate Flax modules, under one optax optimiser."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from ..envs.monitor import Monitor
from ..keys import weights_generator
from ..learners.hyperparameters import traced
from ..learners.ops.samples import shuffle
from ..learners.protocol import Agent, AgentInput, Trajectory
from ..training.program import Workload
from ..trees import from_arrays, lookup
from .loading import example_arguments
from .modules import Gru, Mlp

_ACTOR_GAIN = 0.01

Weights = dict[str, Any]  # by network
Outputs = dict[str, jax.Array]  # by network, [..., its size]
Loss = Callable[[Outputs, Any], tuple[jax.Array, Any]]  # of a minibatch, with anything to log


class InputTable(NamedTuple):
    """Row r is observation `r // states` together with monitor state `r % states`."""

    observations: Any  # vectors or Features, [observation, ...]
    monitor: Monitor

    @property
    def size(self) -> int:
        return len(jax.tree.leaves(self.observations)[0]) * self.monitor.num_states

    def rows(self, observation: jax.Array, monitor_state: jax.Array) -> jax.Array:
        return observation * self.monitor.num_states + monitor_state

    def at(self, rows: jax.Array) -> tuple[Any, jax.Array]:
        """The observations and monitor states in these rows."""
        states = self.monitor.num_states
        return lookup(self.observations, jax.lax.div(rows, states)), jax.lax.rem(rows, states)


class Optimised(NamedTuple):
    """The networks' parameters, and their optimiser's state."""

    params: Any
    opt_state: Any


class Minibatches(NamedTuple):
    """The samples of every optimiser step of an update, [minibatch, sample]."""

    rows: jax.Array  # of the InputTable
    valid: jax.Array  # False for padding, whose outputs the loss ignores
    data: Any  # for the loss


class Forward(NamedTuple):
    """A rollout as the networks see it, [step, stream, environment]."""

    table: Any  # from which `apply_rows` reads
    rows: jax.Array
    now: Outputs
    after: Outputs  # at what each step led to
    memories: dict[str, Any]  # [environment]: the critics', as the rollout ends


class Networks:
    """The actor reads an agent's input. Critics also read its context, if it has one."""

    is_recurrent = False
    workload = Workload()  # of `minimise`
    clips_jointly = True  # or else each network's gradient is clipped by itself

    def __init__(self, agent: Agent, sizes: Mapping[str, int]) -> None:
        """`sizes` gives each network's number of outputs. The first is named "actor"."""
        self.agent = agent
        self.modules = {
            name: agent.network(size, _ACTOR_GAIN if name == "actor" else 1.0, self._size(name))
            for name, size in sizes.items()
        }

    def initial_weights(self, key: jax.Array) -> Weights:
        """They depend on the key and the sizes alone, so the arms of a seed share them."""
        weights = {}
        for number, (name, module) in enumerate(self.modules.items()):
            size = self._size(name)
            if type(module) in (Mlp, Gru):
                weights[name] = module.initial_weights(weights_generator(key, number), size)
            else:
                given = example_arguments(module, (1, 1) if self.is_recurrent else (1,), size)
                variables = jax.jit(module.init)(jax.random.fold_in(key, number), *given)
                weights[name] = jax.device_get(variables.get("params", {}))
        return weights

    def initial_memory(self) -> Any:
        """The actor's, as an episode begins."""
        return ()

    def critic_memories(self) -> dict[str, Any]:
        """By critic, [environment]: as training begins. They advance in `forward`."""
        return {}

    def start(self, weights: Weights) -> Optimised:
        """These weights under a new optimiser."""
        params = self._params(weights)
        shapes = jax.eval_shape(self.optimiser(1.0).init, params)
        return Optimised(params, jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes))

    def optimiser(self, lr: Any) -> optax.GradientTransformation:
        training = traced(self.agent.training)
        adam = optax.adam(lr, training.adam_beta1, training.adam_beta2, training.adam_epsilon)
        clip = optax.clip_by_global_norm(training.max_grad_norm)
        if self.clips_jointly:
            return optax.flatten(optax.chain(clip, adam))
        names = {name: name for name in self.modules}
        return optax.chain(optax.partition(dict.fromkeys(names, clip), names), optax.flatten(adam))

    def weights(self, params: Any) -> Weights:
        """The parameters in the form that `apply` takes."""
        return params

    def actor(self, weights: Weights) -> Weights:
        return {"actor": weights["actor"]}

    def observed(self, inputs: AgentInput) -> Any:
        """What `apply` takes as the observation: the agent's, followed by any context."""
        if inputs.context is None:
            return inputs.observation
        return jnp.concatenate([inputs.observation, inputs.context], -1)

    def vector(self, name: str, observed: jax.Array, monitor_state: jax.Array) -> jax.Array:
        """One network's input."""
        own, context = jnp.split(observed, [self.agent.observation_size], -1)
        vector = self.agent.input(own, monitor_state, None).vector
        return vector if name == "actor" else jnp.concatenate([vector, context], -1)

    def apply(self, weights: Weights, observation: Any, monitor_state: jax.Array) -> Outputs:
        """The outputs of the networks whose weights are given."""

        def output(name: str) -> jax.Array:
            vector = self.vector(name, observation, monitor_state)
            batch = vector.reshape(-1, vector.shape[-1])
            result: Any = self.modules[name].apply({"params": weights[name]}, batch)
            return result.reshape(*vector.shape[:-1], -1)

        return {name: output(name) for name in weights}

    def act(self, weights: Weights, memory: Any, inputs: AgentInput) -> tuple[jax.Array, Any]:
        """The actor's output at one step, and its next memory."""
        return self.apply(weights, inputs.observation, inputs.monitor_state)["actor"], memory

    def unroll(
        self, weights: Weights, memory: Any, inputs: AgentInput, later: AgentInput, first: jax.Array
    ) -> tuple[Outputs, Outputs, Any]:
        """The outputs at `inputs` [step, batch] and at what each led to, and the last memory.

        `memory` is by network, and `first` says which steps begin an episode.
        """
        now, after = (
            self.apply(weights, self.observed(x), x.monitor_state) for x in (inputs, later)
        )
        return now, after, memory

    def forward(
        self, params: Any, memories: Any, trajectory: Trajectory, monitor: Any, successor: Any
    ) -> Forward:
        """All outputs before and after each step, in the monitor states of CER's `Streams`."""
        # Without truncations, the output after a step is the next one before, so a single further
        # observation is enough.
        steps, later = len(successor), jax.tree.map(lambda x: x[None], trajectory.last_inputs)
        if not self.agent.finite_horizon:
            later, monitor = trajectory.next_inputs, jnp.concatenate([monitor[:-1], successor])
        seen = self.observed(trajectory.inputs), self.observed(later)
        table, number = self.tabulate(jax.tree.map(lambda *x: jnp.concatenate(x), *seen))
        rows = table.rows(number[:, None], monitor)
        outputs = self.apply_rows(self.weights(params), table, rows)
        now = {name: output[:steps] for name, output in outputs.items()}
        after = {name: output[-steps:] for name, output in outputs.items()}
        return Forward(table, rows[:steps], now, after, memories)

    def shuffle(self, key: jax.Array, samples: int) -> jax.Array:
        """The numbers of the samples in each minibatch of an update, [minibatch, sample]."""
        return shuffle(key, samples, self.agent.training.epochs, self.agent.training.minibatches)

    def tabulate(self, observations: Any) -> tuple[InputTable, jax.Array]:
        """A table of observations [step, environment], and the number that each has in it."""
        steps, envs = jax.tree.leaves(observations)[0].shape[:2]
        flat = jax.tree.map(lambda x: x.reshape(steps * envs, *x.shape[2:]), observations)
        return InputTable(flat, self.agent.monitor), jnp.arange(steps * envs).reshape(steps, envs)

    def apply_rows(self, weights: Weights, table: InputTable, rows: jax.Array) -> Outputs:
        return self.apply(weights, *table.at(rows))

    def apply_minibatch(self, weights: Weights, table: InputTable, rows: jax.Array) -> Outputs:
        """`apply_rows` as `minimise` differentiates it."""
        return self.apply_rows(weights, table, rows)

    def minimise(
        self, loss: Loss, state: Optimised, table: InputTable, batches: Minibatches, lr: jax.Array
    ) -> tuple[Optimised, Any]:
        """One optimiser step per minibatch. Also returns what the loss logged at each."""

        def objective(params: Weights, batch: Minibatches) -> tuple[jax.Array, Any]:
            return loss(self.apply_minibatch(params, table, batch.rows), batch.data)

        return optimise(self.optimiser(lr), jax.grad(objective, has_aux=True), state, batches)

    def inner_product(self, left: Weights, right: Weights) -> jax.Array:
        """The dot product of two gradients with respect to the actor."""
        return jnp.asarray(optax.tree_utils.tree_vdot(left, right))

    def export(self, state: Optimised, key: jax.Array) -> dict[str, Any]:
        """Each network's Flax parameters, and Adam's state in the same shapes."""
        params, (count, *moments) = jax.device_get((state.params, jax.tree.leaves(state.opt_state)))
        leaves = jax.tree.leaves(params)
        ends = np.cumsum([leaf.size for leaf in leaves[:-1]])
        mu, nu = (
            from_arrays(map(np.reshape, np.split(flat, ends), map(np.shape, leaves)), params)
            for flat in moments
        )
        return {"params": params, "opt_state": {"count": count, "mu": mu, "nu": nu}}

    def restore(self, exported: Mapping[str, Any]) -> Optimised:
        state, adam = self.start(exported["params"]), exported["opt_state"]
        mu, nu = (np.concatenate(jax.tree.leaves(adam[name]), None) for name in ("mu", "nu"))
        return state._replace(opt_state=from_arrays((adam["count"], mu, nu), state.opt_state))

    def _size(self, name: str) -> int:
        return self.agent.input_size + (name != "actor") * self.agent.context_size

    def _params(self, weights: Weights) -> Any:
        return weights


def optimise(
    optimiser: optax.GradientTransformation,
    gradient: Callable[[Any, Any], tuple[Any, Any]],
    state: Optimised,
    batches: Any,
) -> tuple[Optimised, Any]:
    """A step along `gradient(params, batch)` for each batch, with the logs that it returns."""

    def step(state: Optimised, batch: Any) -> tuple[Optimised, Any]:
        grads, logs = gradient(state.params, batch)
        updates, opt_state = optimiser.update(grads, state.opt_state, state.params)
        return Optimised(optax.apply_updates(state.params, updates), opt_state), logs

    return jax.lax.scan(step, state, batches)
