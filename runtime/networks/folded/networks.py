"""`Networks` as one FoldedMlp under `lazy_adam`. It reaches the same weights with less work."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from ...keys import initial_key
from ...learners.protocol import Agent
from ...training.program import on_cpu
from ...trees import lookup
from ..loading import activation_of
from ..plain import InputTable, Loss, Minibatches, Networks, Optimised, Outputs, Weights, optimise
from .active import ActiveFeatures, pays_off
from .adam import catch_up, inner_product, lazy_adam
from .deduplicate import DistinctRows, deduplicate, deduplicate_table
from .module import FIRST, FoldedMlp
from .weights import Packed, Packing, fold, multiplicity, spread


class FoldedNetworks(Networks):
    def __init__(self, agent: Agent, sizes: Mapping[str, int]) -> None:
        super().__init__(agent, sizes)
        assert agent.layout is not None
        self.layout, self.sizes = agent.layout, sizes
        like = fold(self.initial_weights(initial_key(0, 0)), self.layout)
        self.packing, self.multiplicity = Packing(like), multiplicity(like, self.layout)
        self.copies = self.packing.pack(self.multiplicity)

    def optimiser(self, lr: Any) -> optax.GradientTransformation:
        return lazy_adam(lr, self.agent.training, self.copies)

    def weights(self, params: Packed) -> Weights:
        return self.packing.unpack(params)

    def actor(self, weights: Weights) -> Weights:
        width = self.agent.training.hidden[0]
        first = {name: rows[:, :width] for name, rows in weights[FIRST].items()}
        return {FIRST: first, "actor": weights["actor"]}

    def apply(self, weights: Weights, observation: Any, monitor_state: jax.Array) -> Outputs:
        sizes = [(name, size) for name, size in self.sizes.items() if name in weights]
        training = self.agent.training
        module: Any = FoldedMlp(sizes, training.hidden, activation_of(training))
        monitor = self.agent.monitor.encode(monitor_state)
        return module.apply({"params": weights}, observation, monitor)

    def tabulate(self, observations: Any) -> tuple[InputTable, jax.Array]:
        return deduplicate_table(*super().tabulate(observations), self.layout)

    def apply_rows(self, weights: Weights, table: InputTable, rows: jax.Array) -> Outputs:
        """By way of every row once, where that is less work."""
        if rows.size < table.size:
            flat = self.apply(weights, *table.at(rows.ravel()))
            return {name: output.reshape(*rows.shape, -1) for name, output in flat.items()}
        observations = jax.tree.map(lambda leaf: leaf[:, None], table.observations)
        every = self.apply(weights, observations, jnp.arange(table.monitor.num_states))
        return lookup({name: each.reshape(table.size, -1) for name, each in every.items()}, rows)

    def minimise(
        self, loss: Loss, state: Optimised, table: InputTable, batches: Minibatches, lr: jax.Array
    ) -> tuple[Optimised, Any]:
        steps = len(batches.rows)
        train = partial(self._train, loss, batches, lr)
        if not on_cpu():  # in a batch of seeds, `cond` and `switch` would run every branch
            return train(table, state, self.copies, branchless=True)
        if not pays_off(self.layout, steps):
            return train(table, state, self.copies)
        active = ActiveFeatures.of(table, self.layout)

        def train_active(state: Optimised) -> tuple[Optimised, Any]:
            """Optimise the sparse rows that occur, and then let the others catch up."""
            params, (count, mu, nu) = state
            copies, *part = (
                x._replace(sparse=active.take(x.sparse)) for x in (self.copies, params, mu, nu)
            )
            narrow = Optimised(part[0], optax.ScaleByAdamState(count, *part[1:]))
            (moved, (after, *moments)), logs = train(active.table, narrow, copies, active)
            idle = optax.ScaleByAdamState(count, mu.sparse, nu.sparse)
            tables = catch_up(
                params.sparse, idle, self.copies.sparse, lr, self.agent.training, steps
            )
            params, *moments = (
                new._replace(sparse=active.put(whole, new.sparse))
                for whole, new in zip(tables, (moved, *moments), strict=True)
            )
            return Optimised(params, optax.ScaleByAdamState(after, *moments)), logs

        train_all = partial(train, table, copies=self.copies, branchless=True)  # it seldom runs
        return jax.lax.cond(active.fits, train_active, train_all, state)

    def inner_product(self, left: Weights, right: Weights) -> jax.Array:
        return inner_product(left, right, self.actor(self.multiplicity))

    def export(self, state: Optimised, key: jax.Array) -> dict[str, Any]:
        """The weights and Adam's state as plain training would hold them."""
        params, (count, *moments) = jax.device_get(state)
        initial = self.initial_weights(key)
        moved = jax.tree.map(
            lambda now, then, copies: (now - then) / copies,
            *(params, self._params(initial), self.copies),
        )
        change, mu, nu = (spread(self.weights(each), self.layout) for each in (moved, *moments))
        trained = jax.tree.map(np.add, initial, change)
        return {"params": trained, "opt_state": {"count": count, "mu": mu, "nu": nu}}

    def restore(self, exported: Mapping[str, Any]) -> Optimised:
        adam = exported["opt_state"]
        # Weights that move together add up, whereas each holds the same moment.
        mu, nu = (jax.tree.map(np.divide, self._params(adam[k]), self.copies) for k in ("mu", "nu"))
        moments = optax.ScaleByAdamState(adam["count"], mu, nu)
        return Optimised(self._params(exported["params"]), moments)

    def _params(self, weights: Weights) -> Packed:
        return self.packing.pack(fold({name: weights[name] for name in self.sizes}, self.layout))

    def _train(
        self,
        loss: Loss,
        batches: Minibatches,
        lr: jax.Array,
        table: InputTable,
        state: Optimised,
        copies: Packed,
        active: ActiveFeatures | None = None,
        branchless: bool = False,
    ) -> tuple[Optimised, Any]:
        def gradient_with(capacity: int, params: Packed, rows: DistinctRows, data: Any) -> Any:
            def objective(weights: Weights) -> tuple[jax.Array, Any]:
                weights = active.narrow(weights) if active else weights
                outputs = self.apply(weights, *table.at(rows.rows[:capacity]))
                return loss(outputs if rows.slot is None else lookup(outputs, rows.slot), data)

            grads, logs = jax.grad(objective, has_aux=True)(self.weights(params))
            return self.packing.pack(grads, jnp.concatenate), logs

        def gradient(params: Packed, batch: tuple[DistinctRows, Any]) -> Any:
            branches = [partial(gradient_with, capacity) for capacity in capacities]
            return jax.lax.switch(batch[0].size, branches, params, *batch)

        distinct, capacities = deduplicate(self.agent, table, batches, branchless=branchless)
        optimiser = lazy_adam(lr, self.agent.training, copies)
        return optimise(optimiser, gradient, state, (distinct, batches.data))
