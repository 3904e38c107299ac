"""From the team's rollout to the trajectory that each learner is given."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from ..envs.wrappers.monitored import TeamInput
from ..keys import Purpose, derive
from ..learners import Agent, AgentInput, Trajectory
from .collector import Rollout, training_draws
from .protocol_checks import call, require_like, results
from .team import Team, wrapper_key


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
    return states, own_trajectories


def with_others(trajectories: Sequence[Trajectory]) -> list[Trajectory]:
    return [
        own._replace(others=(*trajectories[:i], *trajectories[i + 1 :]))
        for i, own in enumerate(trajectories)
    ]


def next_monitor_states(team: Team, rollout: Rollout) -> tuple[jax.Array, ...]:
    """By agent, the state that each step led to, before any reset."""
    states, letters = rollout.seen.monitors, rollout.letters
    return tuple(a.monitor.step(states[a.index], letters[..., a.index]) for a in team)
