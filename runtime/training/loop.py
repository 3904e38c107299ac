"""The one training loop: collect a rollout, let the wrappers rewrite it, update each learner."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..keys import Purpose, derive, root_key
from ..kinds.workspace import Workspace
from ..learners import Trajectory
from ..learners.hyperparameters import bound
from .checkpoint import TrainState, pack, unpack
from .collector import Collector, Rollout
from .history import UpdateLog, stack_logs
from .program import Program, Workload, stopwatch
from .run import Schedule, TrainingRun
from .team.experience import group_trajectory, next_monitor_states, trajectories
from .team.protocol_checks import initial_state
from .team.team import Behaviour, wrapper_key

_SMALL_OBSERVATION = 64  # entries


class Trainer:
    """Trains a collector's team. It keeps the compiled programs, which all seeds share.

    If the collector and the learners can all be compiled, many updates run as one program.
    Otherwise Python runs the same steps, and each that can be is a program of its own.
    """

    def __init__(self, collector: Collector, frozen: Sequence[int] = ()) -> None:
        """The `frozen` agents act, but do not learn."""
        self.collector, self.team, self.frozen = collector, collector.team, frozen
        self.steps_per_update = self.team.steps_per_update
        self.chunk = max(1, collector.chunk_steps // self.steps_per_update)
        self._learners_compile = all(learner.compiled for learner in self.team.learners)
        self._hyperparameters, self._whole = self.team.hyperparameters(), None
        each = zip(*(learner.workload for learner in self.team.learners), strict=True)
        workload = Workload._make(map(any, each))._replace(learns=True)
        if any(agent.observation_size > _SMALL_OBSERVATION for agent in self.team):
            workload = workload._replace(small_loops=False)
        options: dict[str, Any] = {"donate": True, "workload": workload}
        if collector.compiled and self._learners_compile:
            self._whole = Program(self._compiled_updates, **options)
        learning = [agent.index for agent in self.team if agent.index not in frozen]
        policies = partial(self.team.policies, learning=learning)
        self._policies = self._program(policies, self._learners_compile)
        self._collect = self._program(collector.collect, collector.compiled)
        self._experience = self._program(self._wrap_and_log, not self._learners_compile)
        self._learn = self._program(self._update_with_arguments, self._learners_compile, **options)

    @property
    def is_compiled(self) -> bool:
        """Whether whole updates are one program, which a batch of seeds needs."""
        return self._whole is not None

    def initial_state(self, seed: int, learners: Sequence[Any] = ()) -> TrainState:
        """A run's first state, with fresh learners unless their states are given."""
        team, key = self.team, derive(root_key(seed), Purpose.WRAPPER_STATES)
        learners = tuple(learners) or team.initial_states(seed)
        wrappers = tuple(
            tuple(initial_state(each, wrapper_key(key, agent, n)) for n, each in enumerate(own))
            for agent, own in zip(team, team.wrappers, strict=True)
        )
        memory = team.initial_memories(team.rollout_shape[1])
        state = TrainState(learners, wrappers, memory, self.collector.start(seed), np.int32(0))
        return self._placed(state)

    def train(self, state: TrainState, workspace: Workspace | None, **settings: Any) -> TrainingRun:
        """Train one seed to the end. The arguments are those of a TrainingRun."""
        lap = stopwatch()
        run = TrainingRun(self.collector, state, workspace, frozen=self.frozen, **settings)
        state = self._placed(run.state)
        for count in run.counts(self.chunk):
            state, logs = self.advance(state, run.schedule, count)
            run.take_in(lambda state=state: state, logs, lap())
        return run

    def advance(
        self, state: TrainState, schedule: Schedule, count: int
    ) -> tuple[TrainState, UpdateLog]:
        """At most `chunk` updates, with their logs stacked in host memory. `state` is used up."""
        if self._whole:
            state, logs = self._whole(state, self.completed(schedule), count)
            return state, jax.tree.map(lambda leaf: np.asarray(leaf)[:count], logs)
        each = []
        for _ in range(count):
            state, log = self.iterate(state, schedule)
            self.collector.after_update(partial(self.policies, state.learners), state.update)
            each.append(log)
        return state, stack_logs(each)

    def completed(self, schedule: Schedule) -> Schedule:
        """The schedule as programs take it: with the team's hyperparameters, unless it has any."""
        if schedule.hyperparameters is not None or not self._learners_compile:
            return schedule
        return schedule._replace(hyperparameters=self._hyperparameters)

    def over_seeds(self) -> Program:
        """`advance` for states and root keys that are stacked by seed, with a whole chunk's logs.

        The seeds share their count of updates, so that `cond` still skips probes that are not due.
        """
        state = TrainState._make((0, 0, 0, 0, None))
        schedule = Schedule(root=0, updates=None, probe_interval=None, hyperparameters=None)
        return Program(jax.vmap(self._compiled_updates, (state, schedule, None), (state, 0)))

    def iterate(self, state: TrainState, schedule: Schedule) -> tuple[TrainState, UpdateLog]:
        """One rollout, and one update of every learner."""
        state, rollout = self.collect(state, schedule)
        return self._learn(state, rollout, self.completed(schedule))

    def collect(self, state: TrainState, schedule: Schedule) -> tuple[TrainState, Rollout]:
        behaviour = Behaviour(self.policies(state.learners), state.wrappers)
        envs, memory, rollout = self._collect(
            behaviour, state.envs, state.memory, schedule.root, state.update
        )
        return state._replace(envs=envs, memory=memory), rollout

    def policies(self, learners: Sequence[Any]) -> list[Any]:
        """What the agents act on in training, from their learners' states, on the device."""
        policies = self._policies(learners)
        return policies if self._learners_compile else jax.device_put(policies)

    def rehearse(self, probe_interval: int | None) -> None:
        """Go through one update and a checkpoint, tracing where that is enough to find a fault."""
        state = self.initial_state(0)
        schedule = self.completed(Schedule(root_key(0), 1, probe_interval))
        self.team.policies(self.team.restore(unpack(pack(self.team.export(state.learners, 0))), 0))
        if self._whole:
            jax.eval_shape(self.iterate, state, schedule)
        elif self._learners_compile:
            jax.eval_shape(self._update_with_arguments, *self.collect(state, schedule), schedule)
        else:
            self.team.refuse_faults(self.advance(state, schedule, 1)[1].faults)
        self.collector.close()

    def _update_with_arguments(
        self, state: TrainState, rollout: Rollout, schedule: Schedule
    ) -> tuple[TrainState, UpdateLog]:
        if schedule.hyperparameters is None:
            return self._update_learners(state, rollout, schedule)
        with bound(self.team.settings, schedule.hyperparameters):
            return self._update_learners(state, rollout, schedule)

    def _update_learners(
        self, state: TrainState, rollout: Rollout, schedule: Schedule
    ) -> tuple[TrainState, UpdateLog]:
        wrappers, experience, keys, log = self._experience(
            state.wrappers, state.update, rollout, schedule
        )
        learners, logged = list(state.learners), {}
        for leader in sorted(set(self.team.leaders) - set(self.frozen)):
            trajectory = group_trajectory(self.team, experience, leader)
            if not self._learners_compile:
                trajectory = jax.device_get(trajectory)
            update = self.team.members[leader].update
            learners[leader], logged[leader] = update(learners[leader], trajectory, keys[leader])
        metrics = tuple(logged.get(leader, {}) for leader in self.team.leaders)
        state = state._replace(learners=tuple(learners), wrappers=wrappers, update=state.update + 1)
        return state, log._replace(metrics=metrics)

    def _wrap_and_log(
        self, wrappers: Any, update: Any, rollout: Rollout, schedule: Schedule
    ) -> tuple[Any, Sequence[Trajectory], Sequence[jax.Array], UpdateLog]:
        """The wrappers' next states, each learner's trajectory and key, and the raw outcomes."""
        team, steps, every = self.team, rollout.steps, schedule.probe_interval
        wrappers, experience = trajectories(
            *(team, rollout, wrappers, schedule.root, update),
            progress=update / schedule.updates,
            probe_due=None if every is None else (every > 0) & (update % every == 0),
        )
        outcomes = dict(rollout.totals)
        if team[0].monitor.shown:
            ends = zip(team, next_monitor_states(team, rollout), strict=True)
            outcomes["success"] = jnp.stack([a.monitor.accepts(state) for a, state in ends], -1)
        log = UpdateLog(
            metrics=(),
            length=jnp.where(steps.terminated | steps.truncated, rollout.seen.length + 1, 0),
            outcomes=outcomes,
            letters=jnp.bitwise_or.reduce(rollout.letters.reshape(-1, len(team)), axis=0),
            faults=jax.tree.map(
                lambda each: jnp.bitwise_or.reduce(each.ravel()), rollout.decisions.faults
            ),
        )
        keys = jax.random.split(derive(schedule.root, Purpose.UPDATE, update), len(team))
        return wrappers, experience, list(keys), log

    def _compiled_updates(
        self, state: TrainState, schedule: Schedule, count: jax.Array
    ) -> tuple[TrainState, UpdateLog]:
        """`count` updates in one loop. It is data, so runs of every budget share this program."""
        iterate = jax.jit(self.iterate)  # so that finding the log's shape and the loop trace once

        def body(index: jax.Array, carry: Any) -> Any:
            state, log = iterate(carry[0], schedule)
            store = partial(jax.lax.dynamic_update_index_in_dim, index=index, axis=0)
            return state, jax.tree.map(store, carry[1], log)

        _, log = iterate.eval_shape(state, schedule)
        logs = jax.tree.map(lambda leaf: jnp.zeros((self.chunk, *leaf.shape), leaf.dtype), log)
        return jax.lax.fori_loop(0, count, body, (state, logs))

    def _placed(self, state: TrainState) -> TrainState:
        return jax.device_put(state) if self._learners_compile else state

    def _program(self, function: Callable[..., Any], compiles: bool, **options: Any) -> Any:
        return Program(function, **options) if compiles and not self._whole else function
