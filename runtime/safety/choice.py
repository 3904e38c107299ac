"""Chooses between the compiled and the Python path, from what a game and its settings declare."""

from contextlib import closing
from functools import cached_property
from pathlib import Path

from ...spec.errors import InputError
from ..envs.game import Game
from ..envs.parallel import GameEnv
from ..envs.tabular import TabularGame
from ..shields import Graph
from ..shields.protocol import Subject
from ..user_code import blame
from .collector import SafetyCollector
from .compiled.collector import TableCollector
from .compiled.games import GameCollector
from .compiled.shielded import ShieldedCollector, require_light_bundles
from .compiled.tables import Tables, tabulate
from .env import SafetyEnvs
from .exact import Listing, list_graph


class Collectors:
    """Makes a task's collectors, and keeps the listing and the tables that they share."""

    def __init__(self, task: SafetyEnvs, base: Path) -> None:
        self.task, self.base = task, base

    @cached_property
    def listing(self) -> Listing:
        return list_graph(self.task, keeps_outcomes=isinstance(self._declared, TabularGame))

    def graph(self, seed: int) -> Graph:
        """The shield's graph. It is the listing's, if compiling needs that anyway."""
        is_exact = self.task.settings.shield.graph == "exact"
        listed = is_exact and isinstance(self._declared, TabularGame) and self.listing.graph
        return listed or self.task.graph(seed)

    def make(self, graph: Graph | None) -> SafetyCollector:
        """The collector for a run under the shield of this graph, or under none."""
        task, base, rules = self.task, self.base, self._rules
        if isinstance(rules, str):
            return self.in_python(graph, rules)
        if isinstance(rules, Game):
            return GameCollector(task, base, rules)
        assert self.listing.graph is not None
        kind = ShieldedCollector if graph else TableCollector
        collector = kind(task, graph, base, self.listing.graph, rules)
        if collector.team.uses_global_state:
            return self.in_python(graph, "The critic reads the environment's state().")
        return collector

    def in_python(self, graph: Graph | None, reason: str) -> SafetyCollector:
        """The collector of the Python path, whose facts say why that is taken."""
        collector = SafetyCollector(self.task, graph, self.base)
        collector.facts |= {"collector": "live", "why_not_compiled": reason}
        return collector

    @cached_property
    def _declared(self) -> Game | TabularGame | str:
        """The game if it is of a sort that compiles, or else why the task cannot."""
        if self.task.others:
            return "The others follow a Python function."
        if self.task.settings.horizon is not None:
            return "The task sets a horizon."
        with closing(self.task.make_base()) as env:
            if type(env) is GameEnv:
                return env.game
            if isinstance(env, TabularGame) and env.follows_its_listing:
                return env
        return "The environment has a step of its own in Python."

    @cached_property
    def _rules(self) -> Game | Tables | str:
        """What compiled rollouts play, or why there is no such thing."""
        if not isinstance(self._declared, TabularGame):
            return self._declared
        (graph, reason, _), settings = self.listing, self.task.settings
        if graph is None:
            return str(reason)
        # A fault of the game's is for the Python path to report, if play ever meets it.
        try:
            with closing(self.task.make_base()) as env, blame("Listing the game"):
                if settings.shield.enabled:
                    require_light_bundles(settings, graph)
                return tabulate(Subject(env, settings.focal), graph)
        except InputError as error:
            return str(error)
