"""A PettingZoo parallel environment, held to the rules that the learners rely on."""

from collections.abc import Callable, Iterable, Mapping
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from pettingzoo import ParallelEnv
from pettingzoo.utils.wrappers import BaseParallelWrapper

from ....spec.errors import InputError
from .spaces import AgentSpaces, Sight

_CAP_ATTRIBUTES = ("horizon", "max_cycles", "max_episode_steps", "_max_episode_steps", "max_steps")
_CAP_TRIALS = 3


class Transition(NamedTuple):
    """What a labeller is given after each step. All but `env` are keyed by agent."""

    env: Any
    actions: Mapping[str, Any]
    observations: Mapping[str, Any]
    rewards: Mapping[str, float]
    infos: Mapping[str, Any]


class LiveStep(NamedTuple):
    actions: dict[str, Any]
    sights: list[Sight]
    labels: set[str]
    terminated: bool
    truncated: bool
    signals: list[float]


class Cap(NamedTuple):
    steps: int  # the most in an episode
    hidden: bool  # the environment was not seen to end episodes there by itself


Labeller = Callable[[Transition], Any]
FixedPolicy = Callable[[Any, Mapping[str, Any], np.random.Generator], Any]  # observation, info


class _Capped(BaseParallelWrapper):
    def __init__(self, env: ParallelEnv, cap: int) -> None:
        super().__init__(env)
        self.cap, self.steps = cap, 0

    @property
    def agents(self) -> list[Any]:  # pyright: ignore[reportIncompatibleVariableOverride]
        return self.env.agents if self.steps < self.cap else []

    def reset(self, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        self.steps = 0
        return self.env.reset(seed=seed, options=options)

    def step(self, actions: dict) -> tuple[dict, dict, dict, dict, dict]:
        observations, rewards, terminations, truncations, infos = self.env.step(actions)
        self.steps += 1
        if self.steps >= self.cap:
            truncations = {agent: not terminations.get(agent) for agent in actions}
        return observations, rewards, terminations, truncations, infos


class LiveEnv:
    def __init__(
        self,
        env: ParallelEnv,
        labeller: Labeller | None,
        max_episode_steps: int,
        cap: int | None,
        fixed: Mapping[Any, FixedPolicy] | None = None,
    ) -> None:
        """`cap` truncates episodes; running past `max_episode_steps` is an error.

        Agents with a `fixed` policy play by themselves, and are left out of `ids` and `spaces`.
        """
        self.env: ParallelEnv = _Capped(env, cap) if cap else env
        self.labeller, self.max_episode_steps = labeller, max_episode_steps
        self.everyone, self.fixed = list(env.possible_agents), fixed or {}
        self.ids = [agent for agent in self.everyone if agent not in self.fixed]
        self.spaces = [
            AgentSpaces(str(agent), env.observation_space(agent), env.action_space(agent))
            for agent in self.ids
        ]
        ends = np.cumsum([0, *(len(space.sizes) + space.gaussians for space in self.spaces)])
        self.choices = list(map(slice, ends[:-1], ends[1:]))
        self.sights: list[Sight] = []
        self.masked: list[bool] = []
        self.length = 0

    def reset(self, seed: int) -> list[Sight]:
        observations, infos = self.env.reset(seed=seed)
        if absent := [agent for agent in self.everyone if agent not in observations]:
            raise InputError(
                f"{_listed(absent)} did not take part from the reset on. "
                "All of possible_agents must start and finish together."
            )
        self.length = 0
        if self.fixed:
            self.random = np.random.default_rng([seed, 1])  # not the stream that `seed` gives
        return self._see(observations, infos, final=False)

    def step(self, choices: np.ndarray) -> LiveStep:
        """Play all agents' choices, which lie side by side."""
        actions = {
            agent: space.env_action(choices[part])
            for agent, space, part in zip(self.ids, self.spaces, self.choices, strict=True)
        }
        if self.fixed:
            actions |= self.fixed_actions(*self._shown, self.random)
        observations, rewards, terminations, truncations, infos = self.env.step(actions)
        self.length += 1
        # An agent may also leave with no flag, as when the environment hits a cap of its own.
        finished = [
            agent
            for agent in self.everyone
            if terminations.get(agent) or truncations.get(agent) or agent not in self.env.agents
        ]
        if 0 < len(finished) < len(self.everyone):
            raise InputError(
                f"{_listed(finished)} finished at step {self.length} while the other agents went "
                "on. All agents must finish together."
            )
        done = bool(finished)
        if not done and self.length >= self.max_episode_steps:
            raise InputError(
                f"An episode had not ended after {self.length:,} steps, and episodes are judged "
                "at their end. Truncate episodes in the environment, or raise max_episode_steps."
            )
        terminated = any(terminations.values())
        transition = Transition(self.env, actions, observations, rewards, infos)
        labels, signals = self.labels(transition), self.signals(transition)
        sights = self._see(observations, infos, final=done)
        return LiveStep(actions, sights, labels, terminated, done and not terminated, signals)

    def fixed_actions(self, observations: Any, infos: Any, random: np.random.Generator) -> Any:
        return {
            agent: policy(observations[agent], infos.get(agent, {}), random)
            for agent, policy in self.fixed.items()
        }

    def signals(self, transition: Transition) -> list[float]:
        """Numbers to keep of a step. Temporal objectives need none."""
        return []

    def labels(self, transition: Transition) -> set[str]:
        """The step's one label set: the labeller's, or the union of the agents' infos."""
        if self.labeller:
            return _names(self.labeller(transition), "The labeller's result")
        given = (transition.infos.get(agent, {}).get("labels", ()) for agent in self.ids)
        return {name for labels in given for name in _names(labels, 'infos[agent]["labels"]')}

    def random_episode(self, seed: int, limit: int | None = None) -> Iterable[LiveStep]:
        """Uniform play among the allowed actions, for at most `limit` steps."""
        random, sights = np.random.default_rng(seed), self.reset(seed)
        while self.length != limit:
            pairs = zip(self.spaces, sights, strict=True)
            step = self.step(np.concatenate([s.uniform(sight.mask, random) for s, sight in pairs]))
            yield step
            if step.terminated or step.truncated:
                return
            sights = step.sights

    def episode_cap(self) -> Cap | None:
        """The cap that the environment declares, as a few random episodes bear it out."""
        owners = (self.env, self.env.unwrapped)
        declared = (
            (name, getattr(each, name, None)) for name in _CAP_ATTRIBUTES for each in owners
        )
        caps = [(name, int(n)) for name, n in declared if isinstance(n, Integral) and int(n) > 0]
        if not caps:
            return None
        name, cap = caps[0]
        # Some environments count from 0, and so end one step past their cap. A horizon is exact.
        latest, longest = cap + (name != "horizon"), 0
        if latest >= self.max_episode_steps:
            return Cap(cap, hidden=False)
        for seed in range(_CAP_TRIALS):
            *_, last = self.random_episode(seed, latest)
            if not (last.terminated or last.truncated):
                return Cap(cap, hidden=True)
            longest = max(longest, self.length)
        return Cap(max(cap, longest), hidden=longest < cap)

    def hidden_cap(self) -> int | None:
        """The episode cap, unless the environment is seen to enforce it itself."""
        cap = self.episode_cap()
        return cap.steps if cap and cap.hidden else None

    def render(self) -> np.ndarray | None:
        picture = self.env.render()
        return picture.copy() if isinstance(picture, np.ndarray) else None

    def close(self) -> None:
        self.env.close()

    def _see(self, observations: Any, infos: Any, *, final: bool) -> list[Sight]:
        sights, self._shown = [], (observations, infos)
        for index, (agent, space) in enumerate(zip(self.ids, self.spaces, strict=True)):
            if agent in observations:
                sights.append(space.sight(observations[agent], infos.get(agent, {}), final=final))
            elif final:
                sights.append(self.sights[index])
            else:
                raise InputError(f"{agent} got no observation at step {self.length}.")
        if not final:
            masked = [sight.mask is not None for sight in sights]
            self.masked = self.masked or masked
            if masked != self.masked:
                raise InputError(
                    "An action mask is given at some steps and not at others. "
                    "Give it after every reset and every step."
                )
        self.sights = sights
        return sights


def _names(labels: Any, source: str) -> set[str]:
    if isinstance(labels, Mapping):
        labels = [name for name, holds in labels.items() if holds]
    if isinstance(labels, Iterable) and not isinstance(labels, str):
        names = list(labels)
        if all(isinstance(name, str) for name in names):
            return set(names)
    raise InputError(
        f"{source} must be a collection of the propositions that hold, or a mapping from "
        f"propositions to truth values, not {labels!r:.200}."
    )


def _listed(agents: Iterable[Any]) -> str:
    return ", ".join(map(str, agents))
