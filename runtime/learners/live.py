"""The collector for PettingZoo environments: Python steps them; acting and updates are compiled."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import count as count_up
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..envs.features import Features
from ..envs.live import LiveEnv, LiveStep, Sight
from .collector import CHUNK_STEPS, Evaluation, Frame, Program
from .keys import Purpose, derive, host_generator, root_key
from .network import Networks
from .team import (
    Schedule,
    Team,
    Trace,
    TrainState,
    UpdateLog,
    View,
    act,
    action_noise,
    actors_of,
    learn,
)

_NOISE_BLOCK = 64  # evaluation steps whose action noise is drawn at once


class Episode:
    """A live episode in progress, with the team's monitors."""

    def __init__(self, team: Team, env: LiveEnv, seeds: np.random.Generator) -> None:
        self.team, self.env = team, env
        self.sights = env.reset(int(seeds.integers(2**31)))
        self.monitors = [0] * len(team)

    def play(self, actions: np.ndarray) -> tuple[LiveStep, list[int]]:
        step = self.env.step(actions)
        letters = [agent.monitor.letter(step.labels) for agent in self.team]
        self.monitors = [
            agent.monitor.transitions[state, letter]
            for agent, state, letter in zip(self.team, self.monitors, letters, strict=True)
        ]
        self.sights = step.sights
        return step, letters


def _look(episodes: Sequence[Episode]) -> tuple[list[Sight], np.ndarray]:
    """Each agent's sights over the environments, and monitor states [environment, agent]."""
    sights = [_stack(each) for each in zip(*(episode.sights for episode in episodes), strict=True)]
    return sights, np.array([episode.monitors for episode in episodes], np.int32)


def _stack(sights: Sequence[Sight]) -> Sight:
    vectors, masks = zip(*sights, strict=True)
    return Sight(np.array(vectors), None if masks[0] is None else np.array(masks))


def views(sights: Sequence[Sight], monitors: Any) -> tuple[View, ...]:
    return tuple(
        View(Features.plain(jnp.asarray(sight.vector)), monitors[..., i], sight.mask)  # pyright: ignore[reportArgumentType]
        for i, sight in enumerate(sights)
    )


class LiveCollector:
    """Environments cannot be saved, so the world is None and a resumed run starts new episodes."""

    def __init__(self, make_env: Callable[..., LiveEnv], team: Team, cap: int | None) -> None:
        self.make_env, self.team, self.training = make_env, team, team[0].training
        self.facts = {"collector": "live", "hidden_cap": cap}
        steps = self.training.num_envs * self.training.rollout_steps
        self.chunk = max(1, CHUNK_STEPS // 4 // steps)
        self.episodes: list[Episode] = []
        self._act, self._act_alone = Program(self._actions), Program(self._actions)
        self._noise, self._block_noise = Program(self._rollout_noise), Program(self._episode_noise)
        self._actors = Program(partial(actors_of, team))
        self._learn = Program(self._update, donate=True)

    def start(self, seed: int) -> None:
        self.seed = seed
        while self.episodes:
            self.episodes.pop().env.close()

    def advance(
        self, state: TrainState, schedule: Schedule, count: int
    ) -> tuple[TrainState, UpdateLog]:
        logs = []
        for _ in range(count):
            state, log = self._learn(state, *self._collect(state, schedule), schedule)
            logs.append(log)
        return state, jax.tree.map(lambda *leaves: np.stack(leaves), *logs)

    def evaluate(self, actors: Sequence[Networks], seed: int, episodes: int) -> Evaluation:
        monitors = [agent.monitor for agent in self.team]
        absorbing = [monitor.absorbing for monitor in monitors]
        success, seen = np.zeros((episodes, len(monitors)), bool), np.zeros(len(monitors), int)
        with closing(self.make_env()) as env:
            for number in range(episodes):
                episode = self._begin_evaluation(env, seed, number)
                for _, letters in self._play_evaluation(episode, actors, seed, number):
                    seen |= letters
                    if all(table[q] for table, q in zip(absorbing, episode.monitors, strict=True)):
                        break
                ends = zip(monitors, episode.monitors, strict=True)
                success[number] = [monitor.accepting[state] for monitor, state in ends]
        return Evaluation(success, seen)

    def replay(
        self, actors: Sequence[Networks], seed: int, episode: int, *, render: bool
    ) -> Iterator[Frame]:
        with closing(self.make_env(render=render)) as env:
            playing = self._begin_evaluation(env, seed, episode)

            def frame(actions: dict[str, Any], labels: Any) -> Frame:
                plain = {name: np.asarray(action).tolist() for name, action in actions.items()}
                states = [int(state) for state in playing.monitors]
                return Frame(plain, sorted(labels), states, env.render() if render else None)

            yield frame({}, ())
            for step, _ in self._play_evaluation(playing, actors, seed, episode):
                yield frame(step.actions, step.labels)

    def _collect(self, state: TrainState, schedule: Schedule) -> tuple[Any, Any]:
        seeds = host_generator(self.seed, Purpose.TRAINING_ENV, int(state.update))
        while len(self.episodes) < self.training.num_envs:
            self.episodes.append(Episode(self.team, self.make_env(), seeds))
        actors = self._actors(state)
        noise = self._noise(schedule.root, state.update)
        looks, actions, results, finals = [], [], [], []
        for t in range(self.training.rollout_steps):
            looks.append(_look(self.episodes))
            actions.append(np.asarray(self._act(actors, *looks[-1], noise, t)))
            for number, episode in enumerate(self.episodes):
                step, letters = episode.play(actions[-1][number])
                results.append((step.terminated, step.truncated, episode.env.length, *letters))
                finals.append(step.sights)
                if step.terminated or step.truncated:
                    self.episodes[number] = Episode(self.team, episode.env, seeds)
        shape = (self.training.rollout_steps, self.training.num_envs, -1)
        sights, monitors = zip(*looks, strict=True)
        played = (
            [_stack(each) for each in zip(*sights, strict=True)],
            np.array(monitors),
            np.array(actions),
            np.array(results, np.int32).reshape(shape),
            [
                np.array([each[agent.index].vector for each in finals]).reshape(shape)
                if agent.bootstrap_truncation
                else None
                for agent in self.team
            ],
        )
        return played, _look(self.episodes)

    def _update(
        self, state: TrainState, played: Any, last: Any, schedule: Schedule
    ) -> tuple[TrainState, UpdateLog]:
        sights, monitors, actions, results, finals = played
        seen = views(sights, monitors)
        terminated, truncated, length, *letters = jnp.unstack(results, axis=-1)
        cuts = np.cumsum([len(agent.actions.sizes) for agent in self.team])[:-1]
        trace = Trace(
            views=seen,
            logits=tuple(
                agent.logits(agent.networks(learned.params).actor(), *view)
                for agent, learned, view in zip(self.team, state.agents, seen, strict=True)
            ),
            actions=tuple(jnp.split(actions, cuts, -1)),
            letters=tuple(letters),
            terminated=terminated > 0,
            truncated=truncated > 0,
            length=length,
            final_observations=tuple(jax.tree.map(Features.plain, finals)),
        )
        return learn(self.team, state, trace, views(*last), schedule)

    def _actions(
        self, actors: Sequence[Networks], sights: Any, monitors: Any, noise: Any, t: jax.Array
    ) -> jax.Array:
        """All agents' choices side by side: one transfer back to Python per step."""
        _, actions = act(self.team, actors, views(sights, monitors), [each[t] for each in noise])
        return jnp.concatenate(actions, -1)

    def _rollout_noise(self, root: jax.Array, update: jax.Array) -> Any:
        shape = (self.training.rollout_steps, self.training.num_envs)
        return action_noise(self.team, derive(root, Purpose.TRAINING_ACTIONS, update), shape)

    def _episode_noise(self, root: jax.Array, episode: jax.Array, block: jax.Array) -> Any:
        key = derive(root, Purpose.EVALUATION_ACTIONS, episode, block)
        return action_noise(self.team, key, (_NOISE_BLOCK, 1))

    def _begin_evaluation(self, env: LiveEnv, seed: int, number: int) -> Episode:
        return Episode(self.team, env, host_generator(seed, Purpose.EVALUATION_ENV, number))

    def _play_evaluation(
        self, episode: Episode, actors: Sequence[Networks], seed: int, number: int
    ) -> Iterator[tuple[LiveStep, list[int]]]:
        for block in count_up():
            noise = self._block_noise(root_key(seed), number, block)
            for t in range(_NOISE_BLOCK):
                actions = np.asarray(self._act_alone(actors, *_look([episode]), noise, t))
                step, letters = episode.play(actions[0])
                yield step, letters
                if step.terminated or step.truncated:
                    return
