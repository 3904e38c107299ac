"""The collector for PettingZoo environments. It feeds the same compiled update as games do."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..envs.features import Features
from ..envs.live import LiveEnv
from .collector import CHUNK_STEPS, Collector, Evaluation, Frame, Program, Trainer
from .network import Networks
from .play import Played, Player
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
    def __init__(self, make_env: Callable[..., LiveEnv], team: Team, cap: int | None) -> None:
        super().__init__(team)
        self.make_env, self.facts = make_env, {"collector": "live", "hidden_cap": cap}

    def start(self, seed: int) -> None:
        self.player.begin(self.make_env, seed)

    def with_team(self, team: Team) -> "LiveCollector":
        return LiveCollector(self.make_env, team, self.facts["hidden_cap"])

    def close(self) -> None:
        self.player.close()

    def evaluate(self, actors: Sequence[Networks], seed: int, episodes: int) -> Evaluation:
        self.close()
        monitors = [agent.monitor for agent in self.team]
        absorbing = [monitor.absorbing for monitor in monitors]
        success, seen = np.zeros((episodes, len(monitors)), bool), np.zeros(len(monitors), int)
        with closing(self.make_env()) as env:
            for number in range(episodes):
                episode, steps = self.player.evaluation_episode(env, actors, seed, number)
                for _ in steps:
                    seen |= episode.letters
                    if all(table[q] for table, q in zip(absorbing, episode.monitors, strict=True)):
                        break
                ends = zip(monitors, episode.monitors, strict=True)
                success[number] = [monitor.accepting[state] for monitor, state in ends]
        return Evaluation(success, seen)

    def replay(
        self, actors: Sequence[Networks], seed: int, episode: int, *, render: bool
    ) -> Iterator[Frame]:
        with closing(self.make_env(render=render)) as env:
            playing, steps = self.player.evaluation_episode(env, actors, seed, episode)

            def frame(actions: dict[str, Any], labels: Any) -> Frame:
                plain = {name: np.asarray(action).tolist() for name, action in actions.items()}
                states = [int(state) for state in playing.monitors]
                return Frame(plain, sorted(labels), states, env.render() if render else None)

            yield frame({}, ())
            for step in steps:
                yield frame(step.actions, step.labels)
