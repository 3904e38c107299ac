"""An agent's actor and critics as separate Flax modules, under one optax optimiser."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from ..envs.monitor import Monitor
from ..keys import weights_generator
from ..learners.protocol import Agent
from ..trees import from_arrays, lookup
from .modules import Mlp

ADAM_EPSILON = 1e-5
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


class Networks:
    def __init__(self, agent: Agent, sizes: Mapping[str, int]) -> None:
        """`sizes` gives each network's number of outputs. The first is named "actor"."""
        self.agent = agent
        self.modules = {
            name: agent.network(size, _ACTOR_GAIN if name == "actor" else 1.0)
            for name, size in sizes.items()
        }

    def initial_weights(self, key: jax.Array) -> Weights:
        """They depend on the key and the sizes alone, so the arms of a seed share them."""
        weights, size = {}, self.agent.input_size
        for number, (name, module) in enumerate(self.modules.items()):
            if isinstance(module, Mlp):
                weights[name] = module.initial_weights(weights_generator(key, number), size)
            else:
                variables = module.init(jax.random.fold_in(key, number), np.zeros((1, size), "f"))
                weights[name] = jax.device_get(variables.get("params", {}))
        return weights

    def start(self, weights: Weights) -> Optimised:
        """These weights under a new optimiser."""
        params = self._params(weights)
        shapes = jax.eval_shape(self.optimiser(1.0).init, params)
        return Optimised(params, jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes))

    def optimiser(self, lr: Any) -> optax.GradientTransformation:
        clip = optax.clip_by_global_norm(self.agent.training.max_grad_norm)
        return optax.flatten(optax.chain(clip, optax.adam(lr, eps=ADAM_EPSILON)))

    def weights(self, params: Any) -> Weights:
        """The parameters in the form that `apply` takes."""
        return params

    def actor(self, weights: Weights) -> Weights:
        return {"actor": weights["actor"]}

    def apply(self, weights: Weights, observation: Any, monitor_state: jax.Array) -> Outputs:
        """The outputs of the networks whose weights are given."""
        vector = self.agent.input(observation, monitor_state, None).vector
        batch, leading = vector.reshape(-1, vector.shape[-1]), vector.shape[:-1]
        outputs: Any = {k: self.modules[k].apply({"params": weights[k]}, batch) for k in weights}
        return {name: output.reshape(*leading, -1) for name, output in outputs.items()}

    def tabulate(self, observations: Any) -> tuple[InputTable, jax.Array]:
        """A table of observations [step, environment], and the number that each has in it."""
        steps, envs = jax.tree.leaves(observations)[0].shape[:2]
        flat = jax.tree.map(lambda x: x.reshape(steps * envs, *x.shape[2:]), observations)
        return InputTable(flat, self.agent.monitor), jnp.arange(steps * envs).reshape(steps, envs)

    def apply_rows(self, weights: Weights, table: InputTable, rows: jax.Array) -> Outputs:
        return self.apply(weights, *table.at(rows))

    def minimise(
        self, loss: Loss, state: Optimised, table: InputTable, batches: Minibatches, lr: jax.Array
    ) -> tuple[Optimised, Any]:
        """One optimiser step per minibatch. Also returns what the loss logged at each."""

        def objective(params: Weights, batch: Minibatches) -> tuple[jax.Array, Any]:
            return loss(self.apply_rows(params, table, batch.rows), batch.data)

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
