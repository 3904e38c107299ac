"""Safety collectors that play each rollout of training as one program."""

from abc import abstractmethod
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, cast

import jax
import jax.numpy as jnp
import numpy as np

from ....spec.kinds.safety.settings import SafetySettings
from ....spec.settings import UserCode
from ...envs.compiled import CompiledEnv
from ...envs.features import Layout
from ...keys import root_key
from ...shields import Graph
from ...shields.graphs.counts import TransitionCounts
from ...training.collector import Rollout
from ...training.compiled import CompiledCollector
from ...training.program import Program
from ...training.team.team import Behaviour
from ...trees import from_arrays, to_arrays
from ..collector import SafetyCollector
from ..env import SafetyEnvs
from .others import UniformOthers
from .tables import Position, TableGame, Tables

RUNNING = "running"  # the key of the episodes in progress, in a snapshot
_PENDING_STEPS = 2**16  # counting steps in batches is several times faster


class CompiledRollouts(SafetyCollector):
    """Python reads a summary of each rollout, to count steps and to rebuild a shield.

    The episodes in progress are part of the snapshot, so a resumed run goes on with them.
    """

    summary_width: ClassVar[int]

    def __init__(
        self, task: SafetyEnvs, graph: Graph | None, base: Path, layout: Layout | None = None
    ) -> None:
        super().__init__(task, graph, base, layout)
        self.facts = self.facts | {"collector": "compiled"}
        self._running: Any = None  # the episodes in progress
        self._stored: Any = None  # the same from a snapshot, as arrays, until they are needed
        self._programs: tuple[Any, Program, Program] | None = None  # for data of these shapes

    @property
    def has_fixed_data(self) -> bool:
        """Whether `data` stays the same throughout a run."""
        return True

    @abstractmethod
    def data(self) -> Any:
        """The arrays from which `build_env` makes the environment: one object until they change."""

    @abstractmethod
    def build_env(self, data: Any) -> Any:
        """The environment of all agents, as a CompiledEnv or a wrapper of one."""

    @abstractmethod
    def summarise(self, rollout: Rollout, states: Any) -> jax.Array:
        """In the program: int32[step × environment, column], given the states after each step."""

    @abstractmethod
    def take_in(self, summary: Any) -> None:
        """On the host: read the summaries of one or more rollouts, end to end."""

    def compiled_collector(self, data: Any) -> CompiledCollector:
        env, settings = self.build_env(data), self.task.settings
        if settings.others == "uniform":
            env = UniformOthers(env, env.game.agents.index(settings.focal))
        return CompiledCollector(cast(CompiledEnv, env), self.team)

    def start(self, seed: int) -> None:
        super().start(seed)
        self._running = self._stored = None

    def collect(
        self, behaviour: Behaviour, envs: None, memory: Any, root: Any, update: Any
    ) -> tuple[None, Any, Rollout]:
        running, memory, rollout, summary = self._roll_out(behaviour, memory, root, update)
        self.go_on(running, summary)
        return None, memory, rollout

    def running_episodes(self) -> Any:
        """The episodes in progress, which a run's first call begins or restores."""
        if self._running is None:
            data = self.data()
            shapes = jax.tree.map(np.shape, data)  # those of a learned graph may differ by seed
            if not self._programs or self._programs[0] != shapes:
                self._programs = shapes, Program(self._first), Program(self.traced_rollout)
            first = self._programs[1](data, root_key(self._seed))
            self._running = first if self._stored is None else from_arrays(self._stored, first)
        return self._running

    def go_on(self, running: Any, summary: Any) -> None:
        """Keep the results of `traced_rollout`."""
        self._running = running
        self.take_in(summary)

    def snapshot(self) -> Any:
        running = self._stored if self._running is None else to_arrays(self._running)
        return (super().snapshot() or {}) | {RUNNING: running}

    def restore(self, snapshot: Any) -> None:
        super().restore(snapshot)
        self._running, self._stored = None, snapshot[RUNNING]

    def _roll_out(self, *arguments: Any) -> Any:
        """The next rollout, which changes nothing until its results are kept."""
        running = self.running_episodes()
        assert self._programs is not None
        return self._programs[2](self.data(), running, *arguments)

    def _first(self, data: Any, root: jax.Array) -> Any:
        return self.compiled_collector(data).first_states(root)

    def traced_rollout(
        self, data: Any, running: Any, behaviour: Behaviour, memory: Any, root: Any, update: Any
    ) -> Any:
        """The next episodes in progress, the learners' memory, the rollout, and its summary."""
        *played, rollout, states = self.compiled_collector(data).roll_out(
            behaviour, running, memory, root, update, keeps_states=True
        )
        return *played, rollout, self.summarise(rollout, states)


class TableCollector(CompiledRollouts):
    """Trains on a game's tables. Evaluation plays the game itself, and so tests them."""

    summary_width = 3

    def __init__(
        self, task: SafetyEnvs, graph: Graph | None, base: Path, truth: Graph, tables: Tables
    ) -> None:
        """`truth` is the exact graph from which the tables were made."""
        super().__init__(task, graph, base, _layout(task.settings, tables))
        self.truth, self._tables = truth, jax.device_put(tables)
        with closing(task.make_base()) as env:
            self._agents = tuple(map(str, env.possible_agents))
        self._pending: list[np.ndarray] = []  # steps that are not counted yet

    def data(self) -> Any:
        return self._tables

    def build_env(self, data: Any) -> Any:
        game = TableGame(data, self.truth, self._agents, self.team[0].layout)
        return CompiledEnv(game, self.task.settings.env, with_costs=True)

    def summarise(self, rollout: Rollout, states: Position) -> jax.Array:
        """int32[step × environment, 3]: the triple, the state reached, and whether it is first."""
        columns = states.triple, states.state, rollout.seen.length == 0
        return jnp.stack(columns, -1).reshape(-1, len(columns))

    def take_in(self, summary: Any) -> None:
        if self._tested():
            self._pending.append(np.array(summary))
            if sum(map(len, self._pending)) >= _PENDING_STEPS:
                self._count()

    def count_steps(self, graphs: Mapping[str, Graph]) -> None:
        super().count_steps(graphs)
        self._pending.clear()

    def snapshot(self) -> Any:
        self._count()
        return super().snapshot()

    def restore(self, snapshot: Any) -> None:
        super().restore(snapshot)
        self._pending.clear()

    def _tested(self) -> list[TransitionCounts]:
        """The counts that training adds to. Steps drawn from a graph are no evidence for it."""
        return [each for each in self.training_counts.values() if each.graph is not self.truth]

    def _count(self) -> None:
        if self._pending:
            steps = np.concatenate(self._pending)
            self._pending.clear()
            for counts in self._tested():
                counts.add_numbered(self.truth, *steps.T)


def _layout(settings: SafetySettings, tables: Tables) -> Layout | None:
    """A layout with ids, if a minibatch is less work as one pass over all that agents can see.

    A shield adds its budget to the observation, and a user's classes are promised vectors.
    """
    training, [vectors, *others] = settings.training, tables.vectors
    if settings.shield.enabled or settings.wrappers or isinstance(settings.learner, UserCode):
        return None
    size = training.num_envs * training.rollout_steps // training.minibatches
    if len(vectors) > size or not all(np.array_equal(vectors, each) for each in others):
        return None
    return replace(Layout.plain(vectors.shape[1]), distinct=len(vectors))
