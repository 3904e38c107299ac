"""The network inputs of an update, numbered so that a sample need only hold a row number."""

from typing import Any, NamedTuple

import jax

from ..envs.monitor import Monitor
from ..trees import lookup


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
