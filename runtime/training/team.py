"""All agents of a profile: how they are set up, act together and are updated."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from ...spec.errors import InputError
from ...spec.settings import Ippo, Pr2Ippo, TemporalSettings
from ..envs.features import Features, Layout
from ..envs.wrappers.monitor import Monitor
from ..learners import ppo
from ..learners.agent import Agent, AgentState
from ..learners.ippo import IppoLearner
from ..learners.ops.distributions import Categoricals
from ..learners.pr2 import Pr2Learner
from ..learners.rollout import Rollout
from ..networks.folded.network import Networks
from .keys import Purpose, derive

LEARNERS: dict[type, Any] = {Ippo: IppoLearner, Pr2Ippo: Pr2Learner}

Team = tuple[Agent, ...]


class Schedule(NamedTuple):
    """What differs between profiles that share a compiled program."""

    root: Any  # the seed's key
    updates: Any  # in the whole run
    probe_interval: Any  # 0 for no gradient probes, None for none of CER's diagnostics


class TrainState(NamedTuple):
    """Everything that training changes."""

    agents: tuple[AgentState, ...]
    world: Any  # the collector's
    update: Any  # how many are done


class View(NamedTuple):
    """What one agent acts on."""

    observation: Features
    monitor: jax.Array
    mask: jax.Array | None


class Scores(NamedTuple):
    """The environment's own, [step, environment, agent]."""

    reward: Any
    cost: Any
    episode_cost: Any


class Trace(NamedTuple):
    """All agents' play, [step, environment], with one entry per agent in each tuple."""

    views: tuple[View, ...]
    logits: tuple[jax.Array, ...]
    actions: tuple[jax.Array, ...]
    letters: tuple[jax.Array, ...]
    terminated: jax.Array
    truncated: jax.Array
    length: jax.Array  # of the episode so far, this step included
    final_observations: tuple[Features | None, ...]
    scores: Scores | None = None  # without them the reward is for acceptance


class UpdateLog(NamedTuple):
    metrics: tuple[dict[str, jax.Array], ...]  # per agent
    length: jax.Array  # [step, environment]: of the episode that ended here, else 0
    outcomes: dict[str, Any]  # [step, environment, ...], read where an episode ended
    seen: jax.Array  # per agent, the union of its letters


def assemble(
    settings: TemporalSettings, spaces: Mapping[str, tuple[Layout, tuple[int, ...]]]
) -> Team:
    """Agents for an environment's observation layouts and action sizes, in its order."""
    if set(spaces) != set(settings.objectives):
        raise InputError(
            f"{settings.env} has the agents {', '.join(spaces)}, but the objectives are for "
            f"{', '.join(settings.objectives)}. Give each agent exactly one objective."
        )
    training, team = settings.training, []
    for index, (name, (layout, sizes)) in enumerate(spaces.items()):
        own = Categoricals(sizes)
        others = Categoricals(tuple(n for k in spaces if k != name for n in spaces[k][1]))
        learner = LEARNERS[type(settings.learner)](settings.learner, training, own, others)
        monitor = Monitor.compile(settings.objectives[name].formula, training.monitor_encoding)
        team.append(Agent(name, index, layout, own, monitor, learner, training, settings.cer))
    return tuple(team)


def actors_of(team: Team, state: TrainState) -> list[Networks]:
    return [agent.networks(state.agents[agent.index].params).actor() for agent in team]


def action_noise(team: Team, key: jax.Array, shape: tuple[int, ...]) -> tuple[jax.Array, ...]:
    keys = jax.random.split(key, len(team))
    return tuple(agent.actions.noise(keys[agent.index], shape) for agent in team)


def act(
    team: Team, actors: Sequence[Networks], views: Sequence[View], noise: Sequence[jax.Array]
) -> tuple[tuple[jax.Array, ...], tuple[jax.Array, ...]]:
    """Every agent's logits and sampled action."""
    logits = tuple(a.logits(actors[a.index], *views[a.index]) for a in team)
    return logits, tuple(a.actions.sample(logits[a.index], noise[a.index]) for a in team)


def rollouts(team: Team, trace: Trace, last: Sequence[View]) -> tuple[Rollout, ...]:
    """Each agent's part of a trace, with the reward for accepting at an episode's end."""
    done = trace.terminated | trace.truncated

    def masks(agent: Agent) -> jax.Array:
        during, after = trace.views[agent.index].mask, last[agent.index].mask
        if during is None or after is None:
            return jnp.ones((len(done) + 1, done.shape[1], sum(agent.actions.sizes)), bool)
        return jnp.concatenate([during, after[None]])

    def other_masks(agent: Agent) -> jax.Array | None:
        others = [other for other in team if other is not agent]
        if all(last[other.index].mask is None for other in others):
            return None
        return jnp.concatenate([masks(other) for other in others], -1)

    def part(agent: Agent) -> Rollout:
        i = agent.index
        view, action, letter = trace.views[i], trace.actions[i], trace.letters[i]
        accepted = agent.monitor.accepts(agent.monitor.step(view.monitor, letter))
        others = [action[..., :0], *trace.actions[:i], *trace.actions[i + 1 :]]
        reward, cost, episode_cost = (done & accepted).astype(jnp.float32), None, None
        if trace.scores:
            reward, cost, episode_cost = (score[..., i] for score in trace.scores)
        return Rollout(
            observation=view.observation,
            monitor=view.monitor,
            action=action,
            mask=view.mask,
            log_prob=agent.actions.log_prob(trace.logits[i], action),
            reward=reward,
            cost=cost,
            episode_cost=episode_cost,
            labels=letter,
            terminated=trace.terminated,
            truncated=trace.truncated,
            other_actions=jnp.concatenate(others, -1),
            other_masks=other_masks(agent),
            last_observation=last[i].observation,
            last_mask=last[i].mask,
            final_observation=trace.final_observations[i],
        )

    return tuple(part(agent) for agent in team)


def learn(
    team: Team, state: TrainState, trace: Trace, last: Sequence[View], schedule: Schedule
) -> tuple[TrainState, UpdateLog]:
    """One update of every agent that is not frozen."""
    experience = rollouts(team, trace, last)
    every = schedule.probe_interval
    probe = None if every is None else (every > 0) & (state.update % every == 0)
    keys = jax.random.split(derive(schedule.root, Purpose.SHUFFLE, state.update), len(team))

    def update(agent: Agent) -> tuple[AgentState, dict[str, jax.Array]]:
        i, training = agent.index, agent.training
        if agent.frozen:
            return state.agents[i], {}
        lr = training.lr * (1 - training.anneal_lr * state.update / schedule.updates)
        return ppo.update(agent, state.agents[i], experience[i], key=keys[i], lr=lr, probe=probe)

    agents, metrics = zip(*map(update, team), strict=True)
    log = UpdateLog(
        metrics=metrics,
        length=jnp.where(experience[0].done, trace.length, 0),
        outcomes={"success": jnp.stack([rollout.reward > 0 for rollout in experience], -1)},
        seen=jnp.bitwise_or.reduce(jnp.stack(trace.letters).reshape(len(team), -1), axis=1),
    )
    return state._replace(agents=agents, update=state.update + 1), log
