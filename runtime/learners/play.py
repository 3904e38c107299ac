"""Play in PettingZoo environments: Python steps them, and one compiled call acts for all agents."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import register_dataclass

from ..envs.features import Features
from ..envs.python.env import LiveStep, PythonEnv
from ..networks.folded.network import Networks
from ..training.collector import Program
from ..training.keys import Purpose, derive, host_generator, root_key
from ..training.team import Team, View, act, action_noise

_NOISE_BLOCK = 64  # evaluation steps whose action noise is drawn at once


class Episode:
    """A live episode in progress, with the team's monitors and the totals of its signals."""

    def __init__(self, team: Team, env: PythonEnv, seeds: np.random.Generator) -> None:
        self.team, self.env = team, env
        self.sights = env.reset(int(seeds.integers(2**31)))
        self.monitors, self.letters = [0] * len(team), [0] * len(team)
        self.totals: list[float] = []

    def play(self, actions: np.ndarray) -> LiveStep:
        step = self.env.step(actions)
        for i, agent in enumerate(self.team):
            if agent.monitor.shown:
                self.letters[i] = agent.monitor.letter(step.labels)
                self.monitors[i] = agent.monitor.transitions[self.monitors[i], self.letters[i]]
        self.sights = step.sights
        self.totals = list(map(float.__add__, self.totals, step.signals)) or step.signals
        return step


@register_dataclass
@dataclass(frozen=True)
class Look:
    """What the team sees, in one array: passing an array to JAX costs more than acting on it."""

    # Along the last axis: a step number, the monitor states, then each agent's vector and mask.
    values: Any
    sizes: tuple[tuple[int, int], ...] = field(metadata={"static": True})

    @classmethod
    def at(cls, episodes: Sequence[Episode], t: int = 0) -> "Look":
        parts: list[Any] = []
        for episode in episodes:
            parts.append((t, *episode.monitors))
            parts += [part for sight in episode.sights for part in sight if part is not None]
        values = np.concatenate(parts, dtype=np.float32).reshape(len(episodes), -1)
        sizes = ((len(x), 0 if mask is None else len(mask)) for x, mask in episodes[0].sights)
        return cls(values, tuple(sizes))

    def views(self) -> tuple[View, ...]:
        views, start = [], 1 + len(self.sizes)
        for i, (size, choices) in enumerate(self.sizes):
            own = self.values[..., start : start + size + choices]
            mask = own[..., size:] > 0 if choices else None
            monitor = self.values[..., 1 + i].astype(np.int32)
            views.append(View(Features.plain(own[..., :size]), monitor, mask))
            start += size + choices
        return tuple(views)


class Played(NamedTuple):
    """A rollout of the whole team, [step, environment], in few arrays: each costs a transfer."""

    look: Look
    actions: Any  # all agents' side by side
    counts: Any  # terminated, truncated, the episode's length, then each agent's letter
    signals: Any
    totals: Any  # of the signals, over the episode so far
    finals: list[Any]  # per agent that bootstraps at truncation: its observation after the step
    last: Look  # [environment]

    def split_actions(self, team: Team) -> list[Any]:
        ends = np.cumsum([agent.actions.length for agent in team])
        return [
            agent.actions.cast(self.actions[..., end - agent.actions.length : end])
            for agent, end in zip(team, ends, strict=True)
        ]


class Player:
    """Environments cannot be saved, so a resumed run begins with new episodes."""

    def __init__(self, team: Team) -> None:
        self.team = team
        self.shape = (team[0].training.rollout_steps, team[0].training.num_envs)
        self.episodes: list[Episode] = []
        self._act, self._act_alone = Program(self._actions), Program(self._actions)
        self._noise, self._block_noise = Program(self._rollout_noise), Program(self._episode_noise)

    def begin(self, make_env: Callable[[], PythonEnv], seed: int) -> None:
        self.close()
        self.make_env, self.seed = make_env, seed

    def close(self) -> None:
        while self.episodes:
            self.episodes.pop().env.close()

    def collect(self, actors: Sequence[Networks], update: int) -> Played:
        seeds = host_generator(self.seed, Purpose.TRAINING_ENV, update)
        while len(self.episodes) < self.shape[1]:
            self.episodes.append(Episode(self.team, self.make_env(), seeds))
        noise = self._noise(root_key(self.seed), update)
        looks, actions, counts, signals, totals, finals = [], [], [], [], [], []
        for t in range(self.shape[0]):
            looks.append(Look.at(self.episodes, t))
            actions.append(np.asarray(self._act(actors, looks[-1], noise)))
            for number, episode in enumerate(self.episodes):
                step = episode.play(actions[-1][number])
                counts.append(
                    (step.terminated, step.truncated, episode.env.length, *episode.letters)
                )
                signals.append(step.signals)
                totals.append(episode.totals)
                finals.append(step.sights)
                if step.terminated or step.truncated:
                    self.episodes[number] = Episode(self.team, episode.env, seeds)

        def table(rows: list[Any], dtype: type) -> np.ndarray:
            return np.array(rows, dtype).reshape(*self.shape, len(rows[0]))

        return Played(
            look=Look(np.array([look.values for look in looks]), looks[0].sizes),
            actions=np.array(actions),
            counts=table(counts, np.int32),
            signals=table(signals, np.float32),
            totals=table(totals, np.float32),
            finals=[
                table([sights[agent.index].vector for sights in finals], np.float32)
                if agent.bootstrap_truncation
                else None
                for agent in self.team
            ],
            last=Look.at(self.episodes),
        )

    def evaluation_episode(
        self, env: PythonEnv, actors: Sequence[Networks], seed: int, number: int
    ) -> tuple[Episode, Iterator[LiveStep]]:
        """An episode and its steps. Its randomness depends on the seed and its number alone."""
        episode = Episode(self.team, env, host_generator(seed, Purpose.EVALUATION_ENV, number))

        def steps() -> Iterator[LiveStep]:
            for block in count():
                noise = self._block_noise(root_key(seed), number, block)
                for t in range(_NOISE_BLOCK):
                    actions = self._act_alone(actors, Look.at([episode], t), noise)
                    yield (step := episode.play(np.asarray(actions)[0]))
                    if step.terminated or step.truncated:
                        return

        return episode, steps()

    def _actions(self, actors: Sequence[Networks], look: Look, noise: Any) -> jax.Array:
        t = look.values[0, 0].astype(int)
        _, actions = act(self.team, actors, look.views(), [each[t] for each in noise])
        return jnp.concatenate(actions, -1)

    def _rollout_noise(self, root: jax.Array, update: jax.Array) -> Any:
        return action_noise(self.team, derive(root, Purpose.TRAINING_ACTIONS, update), self.shape)

    def _episode_noise(self, root: jax.Array, episode: jax.Array, block: jax.Array) -> Any:
        key = derive(root, Purpose.EVALUATION_ACTIONS, episode, block)
        return action_noise(self.team, key, (_NOISE_BLOCK, 1))
