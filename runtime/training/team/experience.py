"""From the team's rollout to the trajectory that each learner is given."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp

from ...envs.wrappers.monitored import TeamInput
from ...keys import Purpose, derive
from ...learners import Agent, AgentInput, Trajectory
from ..collector import Rollout, training_draws
from .protocol_checks import call, require_like, results
from .team import Team, wrapper_key

_INPUTS = ("inputs", "next_inputs", "last_inputs")


def trajectories(
    team: Team, rollout: Rollout, wrapper_states: Sequence[Any], root: Any, update: Any, **when: Any
) -> tuple[tuple[Any, ...], tuple[Trajectory, ...]]:
    """The wrappers' next states, and each agent's trajectory as they leave it.

    `when` holds the trajectory's scalars, `progress` and `probe_due`.
    """
    next_key, last_key, key = jax.random.split(derive(root, Purpose.WRAPPER_REWRITES, update), 3)
    steps, seen = rollout.steps, rollout.seen
    done = steps.terminated | steps.truncated

    def shown(seen: TeamInput, keys: Any) -> tuple[AgentInput, ...]:
        if not team.wraps_acting:
            return team.inputs(seen, None, None)
        show: Any = lambda seen, key: team.inputs(seen, wrapper_states, key)  # noqa: E731
        for _ in keys.shape:
            show = jax.vmap(show)
        return show(seen, keys)

    terminated = done if team[0].finite_horizon else steps.terminated

    def opened(mask: Any) -> Any:
        """Once an episode is over its mask may be anything, and must not be empty."""
        return None if mask is None else mask | (terminated | ~mask.any(-1))[..., None]

    following = [each._replace(mask=opened(each.mask)) for each in steps.observations]
    after = TeamInput(following, next_monitor_states(team, rollout), seen.length + 1)
    inputs = shown(seen, training_draws(team, root, update).wrappers)
    next_inputs = shown(after, jax.random.split(next_key, done.shape))
    last_inputs = shown(rollout.last, jax.random.split(last_key, done.shape[1:]))

    def own(agent: Agent) -> Trajectory:
        i, cost = agent.index, steps.extras.get("cost")
        return Trajectory(
            inputs=inputs[i],
            action=rollout.decisions.actions[i],
            extras=rollout.decisions.extras[i],
            reward=jnp.zeros(done.shape) if steps.reward is None else steps.reward[..., i],
            terminated=terminated,
            truncated=done & ~terminated,
            next_inputs=next_inputs[i],
            last_inputs=last_inputs[i],
            length=after.length,
            letter=rollout.letters[..., i],
            cost=None if cost is None else cost[..., i],
            episode_cost=None if cost is None else rollout.totals["cost"][..., i],
            ended_early=steps.ended_early if agent.ends_when_settled else None,
            **when,
        )

    def wrapped(agent: Agent) -> tuple[tuple[Any, ...], Trajectory]:
        trajectory, states = own(agent), []
        for n, wrapper in enumerate(team.wrappers[agent.index]):
            state, own_key = wrapper_states[agent.index][n], wrapper_key(key, agent, n)
            result = call(wrapper, "rewrite", state, trajectory, own_key)
            after, changed = results(wrapper, "rewrite", result, "state", "trajectory")
            require_like(wrapper, "rewrite", "its state", after, state)
            require_like(wrapper, "rewrite", "the trajectory", changed, trajectory)
            trajectory = changed
            states.append(after)
        return tuple(states), trajectory

    states, own_trajectories = zip(*map(wrapped, team), strict=True)
    if team.learners[0].centralised:
        own_trajectories = _with_contexts(team, own_trajectories, rollout.global_states)
    return states, own_trajectories


def _with_contexts(
    team: Team, trajectories: Sequence[Trajectory], global_states: Sequence[Any] | None
) -> tuple[Trajectory, ...]:
    def with_context(index: int, when: str) -> AgentInput:
        own: AgentInput = getattr(trajectories[index], when)
        others = [getattr(trajectories[i], when) for i in team.others(index)]
        if global_states is None:
            parts = [own.vector[..., :0], *(each.vector for each in others)]
        else:
            monitors = (each.agent.monitor.encode(each.monitor_state) for each in others)
            parts = [global_states[_INPUTS.index(when)], *monitors]
        return replace(own, context=jnp.concatenate(parts, -1))

    return tuple(
        own._replace(**{when: with_context(index, when) for when in _INPUTS})
        for index, own in enumerate(trajectories)
    )


def group_trajectory(team: Team, trajectories: Sequence[Trajectory], leader: int) -> Trajectory:
    """What a group's learner is given: its agents' trajectories side by side, with `others`."""
    group = team.group(leader)
    others = zip(*map(team.others, group), strict=True)
    own, *others = (_side_by_side([trajectories[i] for i in each]) for each in (group, *others))
    return own._replace(others=tuple(others))


def _side_by_side(trajectories: Sequence[Trajectory]) -> Trajectory:
    """Agents of equal spaces as the first of them, in so many times the environments."""
    first = trajectories[0]
    if len(trajectories) == 1:
        return first
    is_masked = any(each.inputs.mask is not None for each in trajectories)

    def joined(name: str) -> Any:
        parts = [getattr(each, name) for each in trajectories]
        if name in _INPUTS:
            parts = [replace(x, mask=x.allowed if is_masked else None) for x in parts]
            parts = [replace(x, agent=first.inputs.agent) for x in parts]
        axis = 0 if name == "last_inputs" else 1
        return jax.tree.map(lambda *x: jnp.concatenate(x, axis) if jnp.ndim(x[0]) else x[0], *parts)

    return Trajectory(*map(joined, Trajectory._fields))


def next_monitor_states(team: Team, rollout: Rollout) -> tuple[jax.Array, ...]:
    """By agent, the state that each step led to, before any reset."""
    states, letters = rollout.seen.monitors, rollout.letters
    return tuple(a.monitor.step(states[a.index], letters[..., a.index]) for a in team)
