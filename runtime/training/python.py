"""The collector for environments that Python steps. One compiled call acts for all their agents."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import count
from typing import Any

import jax
import numpy as np

from ..envs.protocol import Observation, TimeStep
from ..envs.python.caps import confirm_cap
from ..envs.python.env import PythonEnv
from ..envs.python.repeats import digest_of
from ..envs.python.traits import Traits
from ..envs.wrappers.monitored import EnvState, MonitoredEnv
from ..keys import Purpose, derive, host_generator, root_key
from .collector import Collector, Episodes, Frame, Rollout, training_draws
from .program import Program
from .team.team import Behaviour, Draws, Team
from .transfer import PackedTeam

_DRAW_BLOCK = 64  # evaluation steps whose randomness is drawn at once


class PythonCollector(Collector):
    """Its environments cannot be saved, so a resumed run begins with new episodes."""

    compiled = False
    chunk_steps = 4096

    def __init__(self, open_env: Callable[..., PythonEnv], team: Team, traits: Traits) -> None:
        """`open_env` makes a copy of the environment, and takes `render` and `uncapped`."""
        super().__init__(team)
        self.open_env, self.traits = open_env, traits
        self.facts = {"collector": "live", **traits._asdict()}
        self._monitors = [agent.monitor for agent in team]
        self._envs: list[PythonEnv] = []
        self._states: list[EnvState] = []
        self._packed, self._lone_packed = PackedTeam(team), PackedTeam(team)
        self._draws = Program(partial(training_draws, team))
        self._block_draws = Program(self._evaluation_draws)

    def open_for_training(self) -> PythonEnv:
        return self.open_env()

    def start(self, seed: int) -> None:
        self.close()
        self._seed = seed

    def close(self) -> None:
        self._states = []
        while self._envs:
            self._envs.pop().close()

    def collect(
        self, behaviour: Behaviour, envs: None, memory: Any, root: Any, update: Any
    ) -> tuple[None, Any, Rollout]:
        shape, states = self.team.rollout_shape, self._states
        seeds = host_generator(self._seed, Purpose.TRAINING_ENV, int(update))
        while len(self._envs) < shape[1]:
            self._envs.append(self.open_for_training())
            states.append(_reset(self._monitored(self._envs[-1]), seeds))
        monitored, draws = list(map(self._monitored, self._envs)), self._draws(root, update)
        seen, decided, records, before, after = [], [], [], [], []
        watched = self._envs if self.team.uses_global_state else []
        for t in range(shape[0]):
            seen.append(self._packed.pack(states, t))
            actions, memory, decision = self._packed(behaviour, memory, seen[-1], draws)
            decided.append(decision)
            before += [env.global_state() for env in watched]
            for number, env in enumerate(monitored):
                state, step, letters = env.step(states[number], actions[number])
                records.append((step, letters, state.totals))
                if watched:
                    after.append(watched[number].global_state())
                states[number] = _reset(env, seeds) if step.terminated or step.truncated else state

        def stacked(rows: Sequence[Any], dtype: type = np.float32) -> np.ndarray:
            array = np.array(rows, dtype)
            return array.reshape(*shape, *array.shape[1:])

        def by_name(rows: Sequence[dict[str, Any]]) -> dict[str, np.ndarray]:
            return {name: stacked([row[name] for row in rows]) for name in rows[0]}

        steps, letters, totals = zip(*records, strict=True)
        observations, reward, terminated, truncated, _, extras, early = zip(*steps, strict=True)
        by_agent = (zip(*own, strict=True) for own in zip(*observations, strict=True))
        following = tuple(
            Observation(stacked(vectors), None if masks[0] is None else stacked(masks, bool))
            for vectors, masks in by_agent
        )
        ends = stacked(terminated, bool), stacked(truncated, bool)
        rollout = Rollout(
            seen=self._packed.unpack(np.array(seen)),
            decisions=self._packed.decisions(np.array(decided)),
            steps=TimeStep(
                following, stacked(reward), *ends, {}, by_name(extras), stacked(early, bool)
            ),
            letters=stacked(letters, np.int32),
            totals=by_name(totals),
            last=self._packed.unpack(self._packed.pack(states)),
        )
        if watched:
            last = np.array([env.global_state() for env in watched])
            rollout = rollout._replace(global_states=(stacked(before), stacked(after), last))
        return None, memory, rollout

    def play(
        self, policies: Sequence[Any], seed: int, episodes: int, *, until_settled: bool
    ) -> Episodes:
        """Raises InputError if the trained agents show that an inferred cap is none."""
        with closing(self.open_env()) as env:
            ends = self.play_in(env, policies, seed, episodes, until_settled=until_settled)
        # They may be the first to reach the cap, so they are let play past it.
        if ends.cut and self.traits.cap_untested:
            with closing(self.open_env(uncapped=True)) as env:
                again = (self._episode(env, policies, seed, number) for number in ends.cut)
                confirm_cap(env, ((step for _, step, _ in each if step) for each in again))
        return ends

    def play_in(
        self,
        env: PythonEnv,
        policies: Sequence[Any],
        seed: int,
        episodes: int,
        *,
        until_settled: bool,
    ) -> Episodes:
        is_settled = self._monitored(env).is_settled
        states, digests, cut = [], [], []
        unions = np.zeros((episodes, len(self.team)), int)
        for number in range(episodes):
            union, digest = [0] * len(self.team), 0
            for state, step, letters in self._episode(env, policies, seed, number):
                digest = _digest(env, step, digest)
                union = list(map(int.__or__, union, letters))
                if step and until_settled and is_settled(state):
                    break
            states.append(state)  # pyright: ignore[reportPossiblyUnboundVariable]
            unions[number] = union
            digests.append(f"{digest:08x}")
            if env.was_cut:
                cut.append(number)
        names = states[0].totals if states else ()
        totals = {name: np.array([state.totals[name] for state in states]) for name in names}
        return Episodes(np.array([s.monitors for s in states], int), unions, totals, digests, cut)

    def replay(
        self,
        policies: Sequence[Any],
        seed: int,
        episode: int,
        *,
        render: bool,
        earlier: int = 0,
        until_settled: bool = False,
    ) -> Iterator[Frame]:
        """The environment first plays so many `earlier` episodes, as it did in the evaluation."""
        with closing(self.open_env(render=render)) as env:
            self.play_in(env, policies, seed, earlier, until_settled=until_settled)
            digest = 0
            for state, step, _ in self._episode(env, policies, seed, episode):
                digest = _digest(env, step, digest)
                yield Frame(
                    actions=_plain(env.actions) if step else {},
                    labels=sorted(step.labels) if step else [],
                    monitors=list(map(int, state.monitors)),
                    returns=list(map(float, state.totals.get("return", ()))),
                    picture=env.render() if render else None,
                    digest=f"{digest:08x}",
                )

    def _episode(
        self, env: PythonEnv, policies: Sequence[Any], seed: int, number: int
    ) -> Iterator[tuple[EnvState, TimeStep | None, Sequence[int]]]:
        """An evaluation episode's states, each with the step and the letters that led to it."""
        monitored, behaviour, packed = self._monitored(env), Behaviour(policies), self._lone_packed
        state = _reset(monitored, host_generator(seed, Purpose.EVALUATION_ENV, number))
        memory = self.team.initial_memories(1)
        yield state, None, [0] * len(self.team)
        for block in count():
            draws = self._block_draws(root_key(seed), number, block)
            for t in range(_DRAW_BLOCK):
                actions, memory, _ = packed(behaviour, memory, packed.pack([state], t), draws)
                state, step, letters = monitored.step(state, actions[0])
                yield state, step, letters
                if step.terminated or step.truncated:
                    return

    def _evaluation_draws(self, root: jax.Array, episode: jax.Array, block: jax.Array) -> Draws:
        key = derive(root, Purpose.EVALUATION_ACTIONS, episode, block)
        return self.team.draw(key, (_DRAW_BLOCK, 1))

    def _monitored(self, env: PythonEnv) -> MonitoredEnv:
        return MonitoredEnv(env, self._monitors, self.team[0].ends_when_settled)


def _reset(env: MonitoredEnv, seeds: np.random.Generator) -> EnvState:
    return env.reset(int(seeds.integers(2**31)))


def _plain(actions: dict[Any, Any]) -> dict[Any, Any]:
    """Actions as builtins. A shield's action is a tuple of arrays."""
    return {
        name: action if type(action) is int else jax.tree.map(_to_list, action)
        for name, action in actions.items()
    }


def _to_list(array: Any) -> Any:
    return np.asarray(array).tolist()


def _digest(env: PythonEnv, step: TimeStep | None, before: int) -> int:
    actions, labels = (_plain(env.actions), step.labels) if step else ({}, ())
    return digest_of(
        env.observations, list(actions.values()), sorted(map(str, labels)), before=before
    )
