"""The collector for PettingZoo environments. It feeds the same compiled update as games do."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..envs.features import Features
from ..envs.python.env import LiveStep, PythonEnv
from ..envs.python.repeats import digest_of
from ..envs.python.traits import Traits
from ..learners.overtime import play_past_cap
from ..learners.play import Episode, Played, Player
from ..networks.folded.network import Networks
from .collector import CHUNK_STEPS, Collector, Evaluation, Frame, Program, Trainer
from .team import Schedule, Scores, Team, Trace, TrainState, UpdateLog, actors_of, learn


class LiveTrainer(Trainer):
    def __init__(self, team: Team) -> None:
        self.team, self.player = team, Player(team)
        self.chunk = max(1, CHUNK_STEPS // 4 // (self.player.shape[0] * self.player.shape[1]))
        self._actors = Program(partial(actors_of, team))
        self._learn = Program(self._update, donate=True)

    def advance(
        self, state: TrainState, schedule: Schedule, count: int
    ) -> tuple[TrainState, UpdateLog]:
        logs = []
        for _ in range(count):
            played = self.player.collect(self.actors(state), int(state.update))
            state, log = self.learn(state, played, schedule)
            logs.append(log)
        return state, jax.tree.map(lambda *leaves: np.stack(leaves), *logs)

    def actors(self, state: TrainState) -> Sequence[Networks]:
        return self._actors(state)

    def learn(
        self, state: TrainState, played: Played, schedule: Schedule
    ) -> tuple[TrainState, UpdateLog]:
        return self._learn(state, played, schedule)

    def scores(self, played: Played) -> Scores | None:
        return None

    def _update(
        self, state: TrainState, played: Played, schedule: Schedule
    ) -> tuple[TrainState, UpdateLog]:
        views, actors = played.look.views(), actors_of(self.team, state)
        terminated, truncated, length, *letters = jnp.unstack(played.counts, axis=-1)
        trace = Trace(
            views=views,
            logits=tuple(a.logits(actors[a.index], *views[a.index]) for a in self.team),
            actions=tuple(played.split_actions(self.team)),
            letters=tuple(letters),
            terminated=terminated > 0,
            truncated=truncated > 0,
            length=length,
            final_observations=tuple(jax.tree.map(Features.plain, played.finals)),
            scores=self.scores(played),
        )
        return learn(self.team, state, trace, played.last.views(), schedule)


class LiveCollector(LiveTrainer, Collector):
    def __init__(self, make_env: Callable[..., PythonEnv], team: Team, traits: Traits) -> None:
        super().__init__(team)
        self.make_env, self.traits = make_env, traits
        self.facts = {"collector": "live", **traits._asdict()}

    def start(self, seed: int) -> None:
        self.player.begin(self.make_env, seed)

    def with_team(self, team: Team) -> "LiveCollector":
        return LiveCollector(self.make_env, team, self.traits)

    def close(self) -> None:
        self.player.close()

    def evaluate(self, actors: Sequence[Networks], seed: int, episodes: int) -> Evaluation:
        self.close()
        cut: list[int] = []
        with closing(self.make_env()) as env:
            evaluation = self.evaluate_in(env, actors, seed, episodes, cut)
        uncapped = partial(self.make_env, uncapped=True)
        play_past_cap(self.traits, uncapped, self.player, actors, seed, cut)
        return evaluation

    def evaluate_in(
        self,
        env: PythonEnv,
        actors: Sequence[Networks],
        seed: int,
        episodes: int,
        cut: list[int] | None = None,
    ) -> Evaluation:
        """`cut` gains the numbers of the episodes that the cap ended."""
        monitors, digests = [agent.monitor for agent in self.team], []
        absorbing = [monitor.absorbing for monitor in monitors]
        success, seen = np.zeros((episodes, len(monitors)), bool), np.zeros(len(monitors), int)
        for number in range(episodes):
            episode, steps = self.player.evaluation_episode(env, actors, seed, number)
            for frame in _frames(episode, steps):
                seen |= episode.letters
                states = zip(absorbing, frame.monitors, strict=True)
                if frame.actions and all(table[state] for table, state in states):
                    break
            ends = zip(monitors, episode.monitors, strict=True)
            success[number] = [monitor.accepting[state] for monitor, state in ends]
            digests.append(frame.digest)  # pyright: ignore[reportPossiblyUnboundVariable]
            if cut is not None and env.was_cut:
                cut.append(number)
        return Evaluation(success, seen, digests)

    def replay(
        self, actors: Sequence[Networks], seed: int, episode: int, *, render: bool, earlier: int = 0
    ) -> Iterator[Frame]:
        """The environment first plays so many `earlier` episodes, as it did in the evaluation."""
        with closing(self.make_env(render=render)) as env:
            self.evaluate_in(env, actors, seed, earlier)
            for frame in _frames(*self.player.evaluation_episode(env, actors, seed, episode)):
                yield frame._replace(picture=env.render()) if render else frame


def _frames(episode: Episode, steps: Iterator[LiveStep]) -> Iterator[Frame]:
    digest = 0

    def frame(actions: dict[str, Any], labels: Any) -> Frame:
        nonlocal digest
        plain = {name: a if type(a) is int else a.tolist() for name, a in actions.items()}
        names = sorted(map(str, labels))
        digest = digest_of(episode.sights, list(plain.values()), names, before=digest)
        return Frame(plain, names, list(map(int, episode.monitors)), None, f"{digest:08x}")

    yield frame({}, ())
    for step in steps:
        yield frame(step.actions, step.labels)
