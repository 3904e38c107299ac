"""One seed's way through training: its history, its checkups and its periodic checkpoints."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax

from ..keys import root_key
from ..kinds.workspace import Workspace
from ..learners.hyperparameters import Hyperparameters
from .checkpoint import TrainState, pack_progress, unpack_progress
from .collector import Collector
from .evaluation import Checkups
from .history import TrainingHistory, UpdateLog
from .program import stopped_clock


class Schedule(NamedTuple):
    """What differs between profiles that share a compiled program."""

    root: Any  # the seed's key
    updates: Any  # in the whole run
    probe_interval: Any  # 0 for no gradient probes, None for none of CER's diagnostics
    hyperparameters: Hyperparameters | None = None  # by default those of the trainer's team


class TrainingRun:
    """All that a seed keeps to itself, whether it trains alone or in a batch."""

    def __init__(
        self,
        collector: Collector,
        state: TrainState,
        workspace: Workspace | None,
        *,
        seed: int,
        steps: int,
        probe_interval: int | None = None,
        hyperparameters: Hyperparameters | None = None,
        checkups: Checkups | None = None,
        frozen: Sequence[int] = (),
    ) -> None:
        """Go on from the workspace's periodic checkpoint, if it has one, or else from `state`."""
        self.seed, self.workspace = seed, workspace
        self._collector, self._checkups = collector, checkups
        self._steps_per_update = each = collector.team.steps_per_update
        self.schedule = Schedule(root_key(seed), -(-steps // each), probe_interval, hyperparameters)
        self._period = -(-checkups.every // each) if checkups else self.schedule.updates
        self.history, self.seconds = TrainingHistory(collector.team, frozen=frozen), 0.0
        if workspace and (saved := workspace.load_checkpoint(final=False)):
            state, self.history = unpack_progress(saved, state, collector, seed)
            self.seconds = saved["train_seconds"]
        self._state, self.done = lambda: state, int(state.update)
        self._saved = self.done

    @property
    def state(self) -> TrainState:
        return self._state()

    @property
    def is_finished(self) -> bool:
        return self.done >= self.schedule.updates

    def counts(self, chunk: int, until: int | None = None) -> list[int]:
        """The sizes of the chunks of updates that are left. None runs past a checkup or `until`."""
        done, end, counts = self.done, until or self.schedule.updates, []
        while done < end:
            counts.append(min(chunk, self._period - done % self._period, end - done))
            done += counts[-1]
        return counts

    def take_in(self, state: Callable[[], TrainState], logs: UpdateLog, seconds: float) -> None:
        """Record a chunk of updates. The `state` after it is fetched only when it is needed."""
        collector, workspace, checkups = self._collector, self.workspace, self._checkups
        collector.team.refuse_faults(logs.faults)
        facts = self.history.add(logs, self.done)
        self._state, self.done = state, self.done + len(logs.length)
        self.seconds += seconds
        steps = self.done * self._steps_per_update
        if checkups and (self.is_finished or self.done % self._period == 0):
            with stopped_clock():
                policies = jax.device_put(collector.team.policies(self.state.learners))
                found = checkups.take(collector, policies, self.seed)
                facts["evaluation"] = self.history.add_evaluation(steps, found)
        if workspace:
            workspace.progress(steps, facts)
        if workspace and workspace.checkpoint_due():
            self.save_progress()

    def save_progress(self) -> None:
        """Write a periodic checkpoint, unless no update has been made since the last."""
        if self.workspace and self.done > self._saved:
            bundle = pack_progress(self.state, self.history, self._collector)
            self.workspace.save_checkpoint(bundle | {"train_seconds": self.seconds}, final=False)
            self._saved = self.done
