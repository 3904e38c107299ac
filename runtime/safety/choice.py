"""Chooses between the compiled and the Python path, from what a game and its settings declare."""

from contextlib import closing
from functools import cached_property
from pathlib import Path

from ..envs.games.safety.game import SafetyGame
from ..shields import Graph, TooLarge
from ..shields.protocol import Subject
from .collector import SafetyCollector
from .compiled.collector import TableCollector
from .compiled.shielded import ShieldedCollector, bundles_in_use
from .compiled.tables import Tables, tabulate
from .env import SafetyEnvs
from .exact import Listing, list_graph

MAX_OUTCOMES = 10_000_000  # states × joint actions × the most outcomes of one
MAX_BUNDLES = 8  # each step looks into all that are in use


class Collectors:
    """Makes a task's collectors, and keeps the listing and the tables that they share."""

    def __init__(self, task: SafetyEnvs, base: Path) -> None:
        self.task, self.base = task, base

    @cached_property
    def listing(self) -> Listing:
        return list_graph(self.task, keeps_outcomes=not self._declared_obstacle())

    def graph(self, seed: int) -> Graph:
        """The shield's graph."""
        is_listed = self.task.settings.shield.graph == "exact" and not self._declared_obstacle()
        return (is_listed and self.listing.graph) or self.task.graph(seed)

    def make(self, graph: Graph | None) -> SafetyCollector:
        """The collector for a run under the shield of this graph, or under none."""
        task, base = self.task, self.base
        if isinstance(tables := self._tables, str):
            collector = SafetyCollector(task, graph, base)
            collector.facts |= {"collector": "live", "why_not_compiled": tables}
            return collector
        assert self.listing.graph is not None
        kind = ShieldedCollector if graph else TableCollector
        return kind(task, graph, base, self.listing.graph, tables)

    def _declared_obstacle(self) -> str | None:
        """Why the task cannot be compiled, if that shows without listing its states."""
        task, settings = self.task, self.task.settings
        if task.others:
            return "The others follow a Python function."
        with closing(task.make_base()) as env:
            if not (isinstance(env, SafetyGame) and env.follows_its_listing):
                return "The environment has a step of its own in Python."
        if settings.horizon is not None:
            return "The task sets a horizon."
        return None

    @cached_property
    def _tables(self) -> Tables | str:
        """The game's tables, or why training cannot use them."""
        if reason := self._declared_obstacle():
            return reason
        graph, reason, _ = self.listing
        if graph is None or graph.outcomes is None:
            return reason or "The game's outcomes are not listed."
        if graph.weight[..., 0].size * graph.outcomes.most > MAX_OUTCOMES:
            return f"The game's table of outcomes would have over {MAX_OUTCOMES:,} entries."
        shield = self.task.settings.shield
        if shield.enabled and bundles_in_use(self.task.settings, graph.layers - 1) > MAX_BUNDLES:
            return f"An episode may outlast over {MAX_BUNDLES - 1} rebuilds of the shield."
        with closing(self.task.make_base()) as env:
            try:
                return tabulate(Subject(env, self.task.settings.focal), graph)
            except TooLarge as error:
                return str(error)
