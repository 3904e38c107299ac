"""Runs many updates of a safety task as one program, if Python has nothing to do between them."""

from copy import copy
from typing import Any, NamedTuple

import jax
import numpy as np

from ...training.checkpoint import TrainState
from ...training.collector import Collector, Rollout
from ...training.history import UpdateLog
from ...training.loop import Trainer
from ...training.run import Schedule
from ...training.team.team import Behaviour
from .collector import CompiledRollouts


def trainer_for(collector: Collector) -> Trainer:
    """The fastest trainer that serves this collector."""
    compiles = all(learner.compiled for learner in collector.team.learners)
    if compiles and isinstance(collector, CompiledRollouts) and collector.has_fixed_data:
        return ChunkTrainer(collector)
    return Trainer(collector)


class _Envs(NamedTuple):
    """What the environments' state holds during a chunk, and in no checkpoint."""

    data: Any
    running: Any
    summaries: Any  # by update
    done: Any  # updates


class ChunkTrainer(Trainer):
    """Hands each chunk to a trainer of whole programs, whose state then carries the tables."""

    def __init__(self, collector: CompiledRollouts) -> None:
        super().__init__(collector)
        self._rollouts, self._shapes = collector, None
        self._data: tuple[Any, Any] = None, None  # the collector's, and a copy to use up

    def advance(
        self, state: TrainState, schedule: Schedule, count: int
    ) -> tuple[TrainState, UpdateLog]:
        collector = self._rollouts
        shape = self.chunk, self.steps_per_update, collector.summary_width
        data, running = self._take_data(), collector.running_episodes()
        envs = _Envs(data, running, np.zeros(shape, np.int32), np.int32(0))
        state, logs = self._inner.advance(state._replace(envs=envs), schedule, count)
        self._data, envs = (collector.data(), state.envs.data), state.envs
        collector.go_on(envs.running, np.concatenate(np.asarray(envs.summaries)[:count]))
        return state._replace(envs=None), logs

    def _take_data(self) -> Any:
        """A copy of the collector's data, and a trainer for arrays of its shapes."""
        data, (original, own), self._data = self._rollouts.data(), self._data, (None, None)
        if data is original:
            return own
        if self._shapes != (shapes := jax.tree.map(np.shape, data)):
            whole: Any = copy(self._rollouts)
            whole.compiled, whole.collect = True, self._collect_within
            self._shapes, self._inner = shapes, Trainer(whole)
        return jax.device_put(jax.tree.map(np.array, data))

    def _collect_within(
        self, behaviour: Behaviour, envs: _Envs, *arguments: Any
    ) -> tuple[_Envs, Any, Rollout]:
        running, memory, rollout, summary = self._rollouts.traced_rollout(
            envs.data, envs.running, behaviour, *arguments
        )
        summaries = envs.summaries.at[envs.done].set(summary)
        return _Envs(envs.data, running, summaries, envs.done + 1), memory, rollout
