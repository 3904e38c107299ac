"""A PettingZoo parallel environment, held to the rules that the learners rely on."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from math import nan
from typing import Any

import numpy as np
from pettingzoo import ParallelEnv
from pettingzoo.utils.wrappers import BaseParallelWrapper

from ....spec.errors import InputError
from ....spec.phrases import listed
from ...seeding import seed_globals, seeded_globals
from ..live import Transition
from ..protocol import Observation, TimeStep
from .calls import call_reset, call_step, finite, reveal_spaces
from .spaces import AgentSpaces

Labeller = Callable[[Transition], Any]
FixedPolicy = Callable[[Any, Mapping[str, Any], np.random.Generator], Any]  # observation, info


class _Capped(BaseParallelWrapper):
    def __init__(self, env: ParallelEnv, cap: int) -> None:
        super().__init__(env)
        self.cap, self.steps, self.was_cut = cap, 0, False

    @property
    def agents(self) -> list[Any]:  # pyright: ignore[reportIncompatibleVariableOverride]
        return self.env.agents if self.steps < self.cap else []

    def reset(self, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        self.steps, self.was_cut = 0, False
        return call_reset(self.env, seed, options)

    def step(self, actions: dict) -> tuple[dict, dict, dict, dict, dict]:
        observations, rewards, terminations, truncations, infos = call_step(self.env, actions)
        self.steps += 1
        if self.steps >= self.cap:
            flags = (*terminations.values(), *truncations.values())
            self.was_cut = bool(self.env.agents) and not any(flags)
            truncations = {agent: not terminations.get(agent) for agent in actions}
        return observations, rewards, terminations, truncations, infos


class PythonEnv:
    """An `Env` around one PettingZoo environment, which holds the true state itself."""

    horizon = None  # it ends its episodes by itself
    needs_rewards = False  # or else they are NaN at a step that has none to read

    def __init__(
        self,
        env: ParallelEnv,
        labeller: Labeller | None,
        max_episode_steps: int,
        cap: int | None,
        fixed: Mapping[Any, FixedPolicy] | None = None,
        *,
        strict: bool = True,
    ) -> None:
        """`cap` truncates episodes; running past `max_episode_steps` is an error.

        Agents with a `fixed` policy play by themselves, and are left out of `ids` and `spaces`.
        `strict` is passed to each agent's `AgentSpaces`.
        """
        reveal_spaces(env)
        self.env: ParallelEnv = _Capped(env, cap) if cap else env
        self.labeller, self.max_episode_steps = labeller, max_episode_steps
        self.everyone, self.fixed = list(env.possible_agents), fixed or {}
        self.ids = [agent for agent in self.everyone if agent not in self.fixed]
        self.spaces = [
            AgentSpaces(
                str(agent), env.observation_space(agent), env.action_space(agent), strict=strict
            )
            for agent in self.ids
        ]
        ends = np.cumsum([0, *(len(space.sizes) + space.gaussians for space in self.spaces)])
        self.choices = list(map(slice, ends[:-1], ends[1:]))
        self.observations: list[Observation] = []
        self.actions: dict[Any, Any] = {}  # of the last step, as the environment was given them
        self.initial_totals: dict[str, Any] = {}
        self.masked: list[bool] = []
        self.length, self.seeds_globals = 0, True
        self.random = np.random.default_rng(0)  # of the fixed policies

    def reset(self, seed: int) -> list[Observation]:
        if self.seeds_globals:
            seed_globals(seed)
        observations, infos = call_reset(self.env, seed)
        if absent := [agent for agent in self.everyone if agent not in observations]:
            raise InputError(
                f"{listed(absent)} did not take part from the reset on. "
                "All of possible_agents must start and finish together."
            )
        self.length = 0
        if self.fixed:
            self.random = np.random.default_rng([seed, 1])  # not the stream that `seed` gives
        return self._see(observations, infos, final=False)

    def observe(self, state: list[Observation]) -> list[Observation]:
        return state

    def step(self, state: Any, actions: Any, chance: None) -> tuple[list[Observation], TimeStep]:
        step = self.play(actions)
        return self.observations, step

    def play(self, choices: np.ndarray) -> TimeStep:
        """Play all agents' choices, which lie side by side."""
        self.actions = actions = {
            agent: space.env_action(choices[part])
            for agent, space, part in zip(self.ids, self.spaces, self.choices, strict=True)
        }
        if self.fixed:
            actions |= self.fixed_actions(*self.shown, self.random)
        observations, rewards, terminations, truncations, infos = call_step(self.env, actions)
        self.length += 1
        finished = self.finished(terminations, truncations)
        if 0 < len(finished) < len(self.everyone):
            raise InputError(
                f"{listed(finished)} finished at step {self.length} while the other agents went "
                "on. All agents must finish together."
            )
        done = bool(finished)
        if not done and self.length >= self.max_episode_steps:
            raise InputError(
                f"An episode had not ended after {self.length:,} steps, and episodes are judged "
                "at their end. Truncate episodes in the environment, set the task's horizon, "
                "or raise max_episode_steps."
            )
        terminated = any(terminations.values())
        transition = Transition(self.env, actions, observations, rewards, infos)
        labels = dict.fromkeys(self.labels(transition), True)
        reward, extras = self.rewards(transition), self.extras(transition)
        seen = self._see(observations, infos, final=done)
        if done and any(self.masked):
            seen = [self._with_last_mask(i, observations, infos) for i in range(len(seen))]
        return TimeStep(seen, reward, terminated, done and not terminated, labels, extras)

    @property
    def was_cut(self) -> bool:
        """Whether the cap, or a shield's horizon, ended an episode that would have gone on."""
        return vars(self.env).get("was_cut", False)

    def finished(self, terminations: Any, truncations: Any) -> list[Any]:
        # An agent may also leave with no flag, as when the environment hits a cap of its own.
        return [
            agent
            for agent in self.everyone
            if terminations.get(agent) or truncations.get(agent) or agent not in self.env.agents
        ]

    def global_state(self) -> np.ndarray:
        """What the environment's `state` returns, as a vector."""
        state = self.env.state()
        try:
            vector = np.array(state, np.float32).ravel()
        except (TypeError, ValueError):
            vector = np.array([nan])
        if not np.isfinite(vector).all():
            raise InputError(
                f"The environment's state() must return an array of finite numbers, not "
                f"{state!r:.200}. To do without it, set the learner's global_state to false."
            )
        return vector

    def global_state_size(self) -> int | None:
        """None if the environment has no global state. This resets it."""
        if not callable(getattr(self.env.unwrapped, "state", None)):  # many have such an attribute
            return None
        with seeded_globals():
            self.reset(0)
            try:
                return self.global_state().size
            except NotImplementedError:
                return None
            except AttributeError as error:  # PettingZoo reads metadata to word that error
                if error.name != "metadata":
                    raise
                return None

    def fixed_actions(self, observations: Any, infos: Any, random: np.random.Generator) -> Any:
        return {
            agent: policy(observations[agent], infos.get(agent, {}), random)
            for agent, policy in self.fixed.items()
        }

    def rewards(self, transition: Transition) -> np.ndarray:
        try:
            return np.array([finite(transition.rewards, agent, "rewards") for agent in self.ids])
        except InputError:
            if self.needs_rewards:
                raise
            return np.full(len(self.ids), nan)

    def extras(self, transition: Transition) -> dict[str, Any]:
        return {}

    def labels(self, transition: Transition) -> set[str]:
        """The step's one label set: the labeller's, or the union of the agents' infos."""
        if self.labeller:
            return _names(self.labeller(transition), "The labeller's result")
        given = (transition.infos.get(agent, {}).get("labels", ()) for agent in self.ids)
        return {name for labels in given for name in _names(labels, 'infos[agent]["labels"]')}

    def random_episode(self, seed: int, limit: int | None = None) -> Iterator[TimeStep]:
        self.reset(seed)
        return self.random_steps(np.random.default_rng(seed), limit)

    def random_steps(self, random: np.random.Generator, limit: int | None) -> Iterator[TimeStep]:
        """Uniform play among the allowed actions, until the episode ends or has `limit` steps."""
        while self.length != limit:
            pairs = zip(self.spaces, self.observations, strict=True)
            step = self.play(np.concatenate([s.uniform(seen.mask, random) for s, seen in pairs]))
            yield step
            if step.terminated or step.truncated:
                return

    def render(self) -> np.ndarray | None:
        picture = self.env.render()
        return picture.copy() if isinstance(picture, np.ndarray) else None

    def close(self) -> None:
        self.env.close()

    def _with_last_mask(self, index: int, observations: Any, infos: Any) -> Observation:
        """A truncated episode's mask still counts, but an environment need not give one."""
        agent, seen = self.ids[index], self.observations[index]
        mask = self.spaces[index].last_mask(observations.get(agent), infos.get(agent, {}))
        return seen._replace(mask=mask) if self.masked[index] else seen

    def _see(self, observations: Any, infos: Any, *, final: bool) -> list[Observation]:
        flat, self.shown = [], (observations, infos)
        for index, (agent, space) in enumerate(zip(self.ids, self.spaces, strict=True)):
            if agent in observations:
                seen, info = observations[agent], infos.get(agent, {})
                flat.append(space.observe(seen, info, final=final, first=not self.length))
            elif final:
                flat.append(self.observations[index])
            else:
                raise InputError(f"{agent} got no observation at step {self.length}.")
        if not final:
            masked = [each.mask is not None for each in flat]
            self.masked = self.masked or masked
            if masked != self.masked:
                raise InputError(
                    "An action mask is given at some steps and not at others. "
                    "Give it after every reset and every step."
                )
        self.observations = flat
        return flat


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
