"""The collector of a tabular game in a shield, whose bundles Python rebuilds between updates."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ....spec.kinds.safety.settings import SafetySettings
from ...shields import Graph, TooLarge, TransitionShield
from ...shields.bundle import Bundle
from ...training.collector import Rollout
from .collector import TableCollector
from .float64 import host_words
from .shield import BundleTables, GraphTables, Shielded, ShieldedEnv, ShieldTables

MAX_BUNDLES = 8  # each step looks into all that are in use
MAX_HELD = 50_000_000
MAX_REBUILT = 5_000  # copying more to the device takes as long as a step in Python


def bundles_in_use(settings: SafetySettings, horizon: int) -> int:
    """The most bundles that the episodes of one rollout can be under."""
    between = settings.training.rollout_steps * settings.shield.rebuild_interval
    return 1 + settings.shield.rebuilds * -(-horizon // between)


def require_light_bundles(settings: SafetySettings, graph: Graph) -> None:
    """Raises TooLarge if holding or handing over the shield's bundles would outweigh compiling."""
    shield, held = settings.shield, bundles_in_use(settings, graph.layers - 1)
    if held > MAX_BUNDLES:
        raise TooLarge(f"An episode may outlast over {MAX_BUNDLES - 1} rebuilds of the shield.")
    size = (2 * shield.top_level + 1) * graph.layers * len(graph.unsafe)
    size *= max(graph.weight.shape[1:3])
    if held * size > MAX_HELD:
        raise TooLarge(f"The shield's tables would hold over {MAX_HELD:,} numbers.")
    steps = settings.training.num_envs * settings.training.rollout_steps * shield.rebuild_interval
    if shield.rebuilds and size > MAX_REBUILT * steps:
        raise TooLarge(f"The shield rebuilds over {MAX_REBUILT:,} numbers for each step.")


class ShieldedCollector(TableCollector):
    """Keeps the last few bundles, since an episode ends under the one in which it began."""

    shield: TransitionShield  # pyright: ignore[reportIncompatibleVariableOverride]
    summary_width = TableCollector.summary_width + 1

    @property
    def has_fixed_data(self) -> bool:
        return not self.task.settings.shield.rebuilds

    def use_graph(self, graph: Graph | None) -> None:
        super().use_graph(graph)
        assert graph is not None
        self._graph_tables = jax.device_put(GraphTables.of(graph, self.truth))
        # Learners keep to their masks, so a rebuild ranks replacements only once one is needed.
        shape, self._stand_in = (graph.layers, *graph.allowed.shape), None
        if not self.has_fixed_data:
            self._stand_in = jax.device_put(host_words(np.zeros(shape)))
        self._hold([self.shield.bundles.latest], rebuilds=0)

    def data(self) -> Any:
        return self._data

    def build_env(self, data: Any) -> ShieldedEnv:
        return ShieldedEnv(super().build_env(data[0]), self.shield, data[1])

    def summarise(self, rollout: Rollout, states: Any) -> jax.Array:
        """One more column: whether the focal action is not finite."""
        assert isinstance(states, Shielded)
        diverged = ~jnp.isfinite(rollout.decisions.actions[self.focal.index]).all(-1)
        return jnp.column_stack([super().summarise(rollout, states.position), diverged.ravel()])

    def take_in(self, summary: Any) -> None:
        summary, graph = np.asarray(summary), self.shield.graph
        if summary[:, -1].any():
            raise FloatingPointError(f"{self.focal.name}'s action is not finite")
        super().take_in(summary[:, :-1])
        if self.shield.settings.opponents == "model":
            states, _, others = np.unravel_index(summary[:, 0], self.truth.weight.shape[:3])
            states = np.asarray(self._graph_tables.known)[states]
            kept = (states != graph.sink) & graph.others_allowed[states, others]
            self.shield.bundles.plays.extend(
                zip(states[kept].tolist(), others[kept].tolist(), strict=True)
            )

    def after_update(self, policies: Callable[[], Sequence[Any]], updates: Any) -> None:
        super().after_update(policies, updates)
        if (latest := self.shield.bundles.latest) is not self._held[0]:
            graph, older, rebuilds = self._data[1]
            self._held = [latest, *self._held[:-1]]
            bundles = self._placed(latest), *older[:-1]
            self._data = self._tables, ShieldTables(graph, bundles, np.int32(rebuilds + 1))

    def snapshot(self) -> Any:
        older = [bundle.basis for bundle in self._held[1:]]
        return super().snapshot() | {"older": older, "rebuilds": int(self._data[1].rebuilds)}

    def restore(self, snapshot: Any) -> None:
        super().restore(snapshot)
        bundles = self.shield.bundles
        older = map(bundles.build, snapshot["older"])
        self._hold([bundles.latest, *older], snapshot["rebuilds"])

    def _roll_out(self, *arguments: Any) -> Any:
        results = super()._roll_out(*arguments)
        if self._stand_in is not None and np.asarray(results[2].steps.extras["replaced"]).any():
            self._stand_in = None
            self._hold(self._held, self._data[1].rebuilds)
            return super()._roll_out(*arguments)
        return results

    def _hold(self, bundles: list[Bundle], rebuilds: Any) -> None:
        """Put these bundles on the device, the latest first. The last fills any further places."""
        spare = bundles_in_use(self.task.settings, self.truth.layers - 1) - len(bundles)
        placed = list(map(self._placed, bundles))
        self._held, placed = bundles + bundles[-1:] * spare, placed + placed[-1:] * spare
        own = ShieldTables(self._graph_tables, tuple(placed), np.int32(rebuilds))
        self._data = self._tables, own

    def _placed(self, bundle: Any) -> Any:
        return jax.device_put(BundleTables.of(bundle, self._stand_in))
