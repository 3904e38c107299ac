"""The live trainers of a safety task: the PPO learners with or without a shield, and CPO."""

from collections.abc import Sequence
from contextlib import closing
from functools import partial
from typing import Any

import jax
import numpy as np

from ...spec.kinds.safety.learners import Cpo, Lagrangian
from ...spec.kinds.safety.settings import SafetySettings
from ...spec.settings import Cer, Ippo
from ..envs.features import Features, Layout
from ..envs.python.spaces import AgentSpaces
from ..envs.wrappers.monitor import Monitor
from ..learners.agent import Agent
from ..learners.ippo import IppoLearner
from ..learners.lagrangian import LagrangianLearner
from ..learners.ops.distributions import distribution
from ..learners.overtime import play_past_cap
from ..learners.play import Played
from ..learners.rollout import Rollout
from ..networks.folded.network import Networks
from ..networks.folded.weights import fold
from ..shields import Graph, OpponentPolicy, TransitionShield
from ..training.python import LiveTrainer
from ..training.team import Schedule, Scores, Team, TrainState, UpdateLog
from .env import Task, outcomes_of


def make_trainer(task: Task, graph: Graph | None) -> "PpoTrainer":
    with closing(task.open(task.new_shield(graph))) as env:
        team = _assemble(task.settings, env.spaces)
    return (CpoTrainer if isinstance(task.settings.learner, Cpo) else PpoTrainer)(task, team)


def _assemble(settings: SafetySettings, spaces: Sequence[AgentSpaces]) -> Team:
    own, training = settings.learner, settings.training
    if isinstance(own, Lagrangian):
        learner = LagrangianLearner(own, training, settings.target_cost)
    else:  # a CPO agent only acts through this team
        learner = IppoLearner(own if isinstance(own, Ippo) else Ippo(), training)
    return tuple(
        Agent(
            name=space.agent,
            index=index,
            layout=Layout.plain(space.size),
            actions=distribution(space.sizes, space.gaussians),
            monitor=Monitor.absent(),
            learner=learner,
            training=training,
            cer=Cer(),
            bootstrap_truncation=True,
        )
        for index, space in enumerate(spaces)
    )


class PpoTrainer(LiveTrainer):
    def __init__(self, task: Task, team: Team) -> None:
        super().__init__(team)
        self.task, self.settings = task, task.settings
        self.focal = next(agent for agent in team if agent.name == self.settings.focal)
        self.shield: TransitionShield | None = None
        self.outputs = [jax.jit(partial(_outputs, agent)) for agent in team]

    def start(self, seed: int, graph: Graph | None) -> TrainState:
        self.shield = self.task.new_shield(graph)
        self.player.begin(partial(self.task.open, self.shield), seed)
        return TrainState(self.initial_agents(seed), None, jax.device_put(np.int32(0)))

    def initial_agents(self, seed: int) -> Any:
        return tuple(agent.initial_state(seed) for agent in self.team)

    def export(self, state: TrainState, seed: int) -> dict[str, Any]:
        return {agent.name: agent.export(state.agents[agent.index], seed) for agent in self.team}

    def scores(self, played: Played) -> Scores:
        steps, totals = (outcomes_of(x, len(self.team)) for x in (played.signals, played.totals))
        return Scores(steps["return"], steps["cost"], totals["cost"])

    def learn(
        self, state: TrainState, played: Played, schedule: Schedule
    ) -> tuple[TrainState, UpdateLog]:
        state, log = super().learn(state, played, schedule)
        rules = self.settings.shield
        if self.shield and rules.rebuilds and int(state.update) % rules.rebuild_interval == 0:
            self.shield.rebuild(self.opponents(self.actors(state)))
        return state, log._replace(outcomes=outcomes_of(played.totals, len(self.team)))

    def snapshot(self) -> Any:
        return self.shield.bundles.to_record() if self.shield else None

    def restore(self, snapshot: Any) -> None:
        if self.shield:
            self.shield.bundles.restore(snapshot)

    def opponents(self, actors: Sequence[Networks]) -> OpponentPolicy:
        """The others' action probabilities, if they learn or play uniformly."""
        numbers = {agent.name: agent.index for agent in self.team}

        def probabilities(agent: Any, observations: np.ndarray) -> Any:
            if (i := numbers.get(str(agent))) is not None:
                return self.outputs[i](actors[i], observations, None)[1]
            assert self.shield is not None
            graph = self.shield.graph
            count = graph.action_counts[graph.agents.index(str(agent))]
            return np.full((len(observations), count), 1 / count)

        return probabilities

    def evaluate(self, actors: Sequence[Networks], seed: int, episodes: int) -> dict[str, Any]:
        """Each episode's returns, costs and shield events, under the last shield of training.

        `cut` holds the numbers of the episodes that the cap ended.
        """
        self.player.close()
        totals, cut = [], []
        with closing(self.task.open(self.shield, frozen=True)) as env:
            for number in range(episodes):
                episode, steps = self.player.evaluation_episode(env, actors, seed, number)
                for _ in steps:
                    pass
                totals.append(episode.totals)
                if env.was_cut:
                    cut.append(number)
        uncapped = partial(self.task.open, self.shield, frozen=True, uncapped=True)
        play_past_cap(self.task.traits, uncapped, self.player, actors, seed, cut)
        return outcomes_of(np.array(totals), len(self.team)) | {"cut": cut}


def _outputs(
    agent: Agent, actor: Networks, observations: jax.Array, mask: jax.Array | None
) -> tuple[jax.Array, jax.Array]:
    """The actor's outputs for a batch, and the probabilities of its joint choices."""
    monitor = jax.numpy.zeros(len(observations), int)
    logits = agent.logits(actor, Features.plain(observations), monitor, mask)
    return logits, agent.actions.joint_probs(logits)


class CpoTrainer(PpoTrainer):
    """The torch learners hold their own state, so it travels in snapshots."""

    def initial_agents(self, seed: int) -> Any:
        from ..learners.cpo import ConstrainedAgent

        assert isinstance(self.settings.learner, Cpo)
        self.learners = [
            ConstrainedAgent(
                self.settings.learner,
                self.settings.training,
                cost_limit=self.settings.target_cost,
                observation_size=agent.layout.dense_size,
                action_sizes=agent.actions.sizes,
                seed=seed,
                index=agent.index,
            )
            for agent in self.team
        ]
        return ()

    def export(self, state: TrainState, seed: int) -> dict[str, Any]:
        return {agent.name: self.learners[agent.index].export() for agent in self.team}

    def actors(self, state: TrainState) -> Sequence[Networks]:
        return jax.device_put(
            [fold([self.learners[a.index].actor_weights()], a.layout) for a in self.team]
        )

    def learn(
        self, state: TrainState, played: Played, schedule: Schedule
    ) -> tuple[TrainState, UpdateLog]:
        terminated, truncated = played.counts[..., 0] > 0, played.counts[..., 1] > 0
        views, scores = played.look.views(), self.scores(played)
        metrics = []
        for i, action in enumerate(played.split_actions(self.team)):
            unread: Any = dict.fromkeys(Rollout._fields)
            rollout = Rollout(**unread)._replace(
                observation=views[i].observation,
                final_observation=Features.plain(played.finals[i]),
                action=action,
                mask=views[i].mask,
                reward=scores.reward[..., i],
                cost=scores.cost[..., i],
                terminated=terminated,
                truncated=truncated,
            )
            report = self.learners[i].update(rollout)
            # `episode_*` names are those of the history's own episode records.
            metrics.append({k.replace("episode_", "mean_"): v for k, v in report.items()})
        log = UpdateLog(
            metrics=tuple(metrics),
            length=played.counts[..., 2] * (terminated | truncated),
            outcomes=outcomes_of(played.totals, len(self.team)),
            seen=played.counts[0, 0, 3:],
        )
        return state._replace(update=state.update + 1), log

    def snapshot(self) -> Any:
        return [learner.state() for learner in self.learners]

    def restore(self, snapshot: Any) -> None:
        for learner, saved in zip(self.learners, snapshot, strict=True):
            learner.load_state(saved)
            learner.forget_partial_episodes()
