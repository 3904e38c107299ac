"""All learning agents of a profile: how they act together, and how each is held to its protocol."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ....spec.errors import InputError
from ...envs.wrappers import Wrapper
from ...envs.wrappers.monitored import TeamInput
from ...extensions import name_of
from ...keys import initial_key
from ...learners import Agent, AgentInput, Learner, StochasticLearner
from ...learners.hyperparameters import Hyperparameters, floats_of
from ...trees import choose
from .member import Member, MemberPolicy, MemberState
from .protocol_checks import call, checked_action, checked_observation

_NO_ACTION, _FORBIDDEN_ACTION = 1, 2  # bits for the faults that compiled code can only report


class Behaviour(NamedTuple):
    """What decides the team's actions, by agent."""

    policies: Sequence[Any]
    wrapper_states: Sequence[Any] | None = None  # None leaves the wrappers out, as in evaluation


class Draws(NamedTuple):
    """The randomness of acting."""

    learners: tuple[Any, ...]
    wrappers: Any = None  # a key, if some wrapper takes part in acting


class Decision(NamedTuple):
    """What the team did at a step, by agent."""

    actions: tuple[jax.Array, ...]  # as the learners chose them
    extras: tuple[Any, ...]
    faults: tuple[jax.Array | None, ...]  # for `refuse_faults`; None where there can be none


@dataclass(frozen=True, eq=False)
class Team:
    """Agents that share parameters form a group. Its first agent's state serves all of them."""

    members: tuple[Member, ...]
    wrappers: tuple[tuple[Wrapper, ...], ...]  # by agent, the innermost first
    leaders: tuple[int, ...]  # by agent, the first of its group
    uses_global_state: bool = False
    # The settings that users' classes were given and have not read, as pydantic's `exclude`.
    unread: dict[str, Any] = field(default_factory=dict)
    # The objects whose floats are arguments of the compiled update: see `learners.traced`.
    settings: tuple[object, ...] = ()

    def __iter__(self) -> Iterator[Agent]:
        return (learner.agent for learner in self.learners)

    def __len__(self) -> int:
        return len(self.learners)

    def __getitem__(self, index: int) -> Agent:
        return self.learners[index].agent

    @property
    def learners(self) -> tuple[Learner, ...]:
        return tuple(member.learner for member in self.members)

    @property
    def rollout_shape(self) -> tuple[int, int]:
        return self[0].training.rollout_steps, self[0].training.num_envs

    @property
    def steps_per_update(self) -> int:
        return self.rollout_shape[0] * self.rollout_shape[1]

    @property
    def wraps_acting(self) -> bool:
        wrappers = (wrapper for own in self.wrappers for wrapper in own)
        return any(each.overrides("observe") or each.overrides("action") for each in wrappers)

    def hyperparameters(self, *others: object) -> Hyperparameters:
        """The floats of its `settings`, with any `others` in place of the first of those."""
        return tuple(map(floats_of, (*others, *self.settings[len(others) :])))

    def group(self, leader: int) -> list[int]:
        return [index for index, first in enumerate(self.leaders) if first == leader]

    def others(self, index: int) -> list[int]:
        """In agent order, but with its leader in its own place, so that a group's lists align."""
        leader = self.leaders[index]
        return [leader if i == index else i for i in range(len(self)) if i != leader]

    def initial_states(self, seed: int) -> tuple[MemberState | None, ...]:
        """By agent, with None for one that uses its leader's."""
        return tuple(
            member.init(initial_key(seed, i)) if self.leaders[i] == i else None
            for i, member in enumerate(self.members)
        )

    def policies(self, states: Sequence[Any], learning: Collection[int] = ()) -> list[MemberPolicy]:
        """What each agent acts on: its evaluation policy, unless it is among those `learning`."""
        return [
            member.policy(states[self.leaders[i]], learning=i in learning)
            for i, member in enumerate(self.members)
        ]

    def export(self, states: Sequence[Any], seed: int) -> dict[str, Any]:
        """Each agent's final state, by name, as a checkpoint holds it. Each has a whole copy."""
        return {
            agent.name: self.members[first].export(states[first], initial_key(seed, first))
            for agent, first in zip(self, self.leaders, strict=True)
        }

    def restore(self, exported: Mapping[str, Any], seed: int) -> list[Any]:
        return [
            member.restore(exported[member.agent.name], initial_key(seed, i))
            if self.leaders[i] == i
            else None
            for i, member in enumerate(self.members)
        ]

    def initial_memory(self) -> tuple[Any, ...]:
        return tuple(call(learner, "initial_memory") for learner in self.learners)

    def initial_memories(self, envs: int) -> tuple[Any, ...]:
        """The first memory of so many environments, [environment, ...], in host memory."""
        return jax.tree.map(
            lambda leaf: np.stack([jnp.asarray(leaf)] * envs), self.initial_memory()
        )

    def draw(self, key: jax.Array, shape: tuple[int, ...]) -> Draws:
        keys = jax.random.split(key, len(self))
        return Draws(tuple(call(x, "draw", keys[x.agent.index], shape) for x in self.learners))

    def inputs(self, seen: TeamInput, wrapper_states: Any, key: Any) -> tuple[AgentInput, ...]:
        """Each agent's input at one step, as its wrappers show it."""
        inputs = []
        for agent, (vector, mask) in zip(self, seen.observations, strict=True):
            for wrapper, state, own_key in self._active(agent, "observe", wrapper_states, key):
                shown = call(wrapper, "observe", state, vector, mask, own_key)
                vector, mask = checked_observation(wrapper, shown, vector)
            inputs.append(agent.input(vector, seen.monitors[agent.index], mask))
        return tuple(inputs)

    def act(
        self, behaviour: Behaviour, memory: Sequence[Any], seen: TeamInput, draws: Draws
    ) -> tuple[jax.Array, tuple[Any, ...], Decision]:
        """One step in one environment: its joint action, the next memory, and the record."""
        memory = choose(seen.length == 0, self.initial_memory(), tuple(memory))
        wrapping, rows = (behaviour.wrapper_states, draws.wrappers), []
        for member, inputs in zip(self.members, self.inputs(seen, *wrapping), strict=True):
            agent, i = member.agent, member.agent.index
            action, after, extras = member.act(
                behaviour.policies[i], memory[i], inputs, draws.learners[i]
            )
            played = action
            for wrapper, state, key in reversed(self._active(agent, "action", *wrapping)):
                played = checked_action(
                    wrapper, "action", call(wrapper, "action", state, inputs, played, key)
                )
            fault = self._fault(member.learner, inputs, played, seen.observations[i].mask)
            rows.append((played, after, action, extras, fault))
        played, memory, *decision = zip(*rows, strict=True)
        return jnp.concatenate(played), memory, Decision(*decision)

    def refuse_faults(self, faults: Sequence[Any]) -> None:
        """Raise InputError for the first fault among any number of steps, by agent."""
        for learner, fault in zip(self.learners, faults, strict=True):
            if fault is not None and np.any(fault & _NO_ACTION):
                raise InputError("The game's action mask allows no action in a running episode.")
            if fault is not None and np.any(fault) and not learner.agent.actions.sizes:
                raise FloatingPointError(f"{learner.agent.name}'s action is not finite")
            if fault is not None and np.any(fault):
                raise InputError(
                    f"{learner.agent.name} took an action that is out of range or masked out. "
                    f"{name_of(learner)}.act, and a wrapper's action, must return indices from 0 "
                    f"below {list(learner.agent.actions.sizes)} that the game's mask allows."
                )

    def _active(
        self, agent: Agent, method: str, states: Any, key: Any
    ) -> list[tuple[Wrapper, Any, jax.Array]]:
        """The agent's wrappers that have this method, each with its state and a key of its own."""
        if states is None:
            return []
        return [
            (wrapper, states[agent.index][n], wrapper_key(key, agent, 2 * n + (method == "action")))
            for n, wrapper in enumerate(self.wrappers[agent.index])
            if wrapper.overrides(method)
        ]

    def _fault(self, learner: Learner, inputs: AgentInput, played: Any, mask: Any) -> Any:
        fault = None if inputs.mask is None else _NO_ACTION * ~inputs.mask.any()
        if type(learner).act is StochasticLearner.act and not self.wraps_acting:
            return fault
        forbidden = _FORBIDDEN_ACTION * ~learner.agent.actions.allows(played, mask)
        return forbidden if fault is None else fault | forbidden


def wrapper_key(key: jax.Array, agent: Agent, number: int) -> jax.Array:
    return jax.random.fold_in(jax.random.fold_in(key, agent.index), number)
