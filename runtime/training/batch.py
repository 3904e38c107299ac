"""Trains the seeds of an arm side by side, as one program."""

from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

import jax
import numpy as np

from ..jax_options import default_options
from ..trees import pick, stack
from .checkpoint import TrainState
from .history import UpdateLog
from .loop import Trainer
from .program import Program, on_cpu, stopwatch
from .run import Schedule, TrainingRun

OnEnd = Callable[[TrainingRun, BaseException | None], None]


class BatchTrainer:
    """Runs a Trainer's program on the stacked states of many seeds. No seed reads another's."""

    def __init__(self, trainer: Trainer) -> None:
        self._trainer = trainer
        # On the CPU, vmap would gain nothing and round differently, so there the seeds take turns.
        self.vectorised = not on_cpu()
        self._programs: dict[int, Program] = {}  # by the number of seeds
        self._widest: int | None = None  # once the device has run out of memory

    def train(self, runs: Sequence[TrainingRun], width: int, on_end: OnEnd) -> None:
        """Train runs that differ in their seed alone, in a program for `width` seeds.

        `on_end` is called once for each run, as soon as it has finished or with what made it fail.
        The others then go on without it.
        """
        going, trainer = list(runs), self._trainer
        if self.vectorised:  # a GPU's worker has cores to spare
            trainer.collector.prepare_play(trainer.team.policies(runs[0].state.learners))

        def end(run: TrainingRun, error: BaseException | None) -> None:
            going.remove(run)
            on_end(run, error)

        while True:
            for run in [run for run in going if run.is_finished]:
                end(run, None)
            if not going:
                return
            # Those that are furthest behind train until they have caught up with the next.
            width, first = min(width, self._widest or width), min(run.done for run in going)
            level = [run for run in going if run.done == first][:width]
            until = min((run.done for run in going if run.done > first), default=None)
            try:
                self._train_level(level, width, until, end)
            except Exception as error:  # JAX reports a lack of memory under several types
                if not _is_out_of_memory(error) or width == 1:
                    raise
                self._widest = -(-width // 2)
                print(f"{width} seeds do not fit the device; trying {self._widest}.", flush=True)

    def _train_level(
        self, runs: list[TrainingRun], width: int, until: int | None, on_failure: OnEnd
    ) -> None:
        """Train runs that are at the same update, up to `until` or the chunk in which one fails."""
        # Copies fill the program, which saves compiling another.
        spare = width - len(runs) if self.vectorised else 0
        states = jax.device_get([run.state for run in runs])
        roots = [run.schedule.root for run in runs]
        schedule = self._trainer.completed(runs[0].schedule)
        schedule = schedule._replace(root=np.stack(roots + roots[:1] * spare))
        counts, lap = runs[0].counts(self._trainer.chunk, until), stopwatch()
        with closing(self._chunks(_stacked(states + states[:1] * spare), schedule, counts)) as each:
            for count, (state, logs) in zip(counts, each, strict=True):
                stacked, logs = _OnDemand(state), jax.device_get(logs)
                share, has_failed = lap() / len(runs), False
                for index, run in enumerate(runs):
                    own = partial(stacked.seed, index)
                    try:
                        run.take_in(own, pick(logs, (index, slice(count))), share)
                    except Exception as error:
                        on_failure(run, error)
                        has_failed = True
                if has_failed:  # its numbers could keep a loop in the user's code from ending
                    return

    def _chunks(
        self, state: TrainState, schedule: Schedule, counts: Sequence[int]
    ) -> Generator[tuple[TrainState, UpdateLog], None, None]:
        """Each chunk's state and logs. The device works on the next while the caller reads one."""
        result = self._advance(state, schedule, counts[0])  # which may compile
        with ThreadPoolExecutor(1) as device:
            for count in counts[1:]:
                following = device.submit(self._advance, result[0], schedule, count)
                yield result
                result = following.result()
        yield result

    @default_options()  # which hold for one thread
    def _advance(
        self, state: TrainState, schedule: Schedule, count: int
    ) -> tuple[TrainState, UpdateLog]:
        """A chunk of updates of every seed, with logs [seed, update]. `state` stays usable."""
        trainer, width = self._trainer, len(schedule.root)
        if not self.vectorised:
            each = [
                trainer.advance(_seed(state, index), schedule._replace(root=root), count)
                for index, root in enumerate(schedule.root)
            ]
            states, logs = zip(*each, strict=True)
            return _stacked(states), stack(logs)
        if width not in self._programs:
            self._programs[width] = trainer.over_seeds()
        return jax.block_until_ready(self._programs[width](state, schedule, count))


class _OnDemand:
    """A batch's state, which moves to the host when a seed's is first needed."""

    def __init__(self, state: TrainState) -> None:
        self._state, self._is_fetched = state, False

    def seed(self, index: int) -> TrainState:
        if not self._is_fetched:  # this frees the device's copy for the seeds that train next
            self._state, self._is_fetched = jax.device_get(self._state), True
        return _seed(self._state, index)


def _stacked(states: Sequence[TrainState]) -> TrainState:
    return stack(states)._replace(update=np.int32(states[0].update))


def _seed(state: TrainState, index: int) -> TrainState:
    return pick(state._replace(update=None), index)._replace(update=state.update)


def _is_out_of_memory(error: BaseException) -> bool:
    return "RESOURCE_EXHAUSTED" in str(error) or "out of memory" in str(error).lower()
