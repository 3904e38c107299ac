"""The collector of a safety task, whose environments may share a shield."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from copy import copy
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

from ...spec.errors import InputError
from ..environment import team_for
from ..envs.features import Layout
from ..envs.python.env import PythonEnv
from ..shields import Graph, OpponentPolicy, TransitionShield
from ..shields.graphs.counts import CountingEnv, TransitionCounts
from ..training.collector import Episodes
from ..training.python import PythonCollector
from ..training.team.member import Member
from .env import SafetyEnvs


class SafetyCollector(PythonCollector):
    def __init__(
        self, task: SafetyEnvs, graph: Graph | None, base: Path, layout: Layout | None = None
    ) -> None:
        """The graph, if there is a shield, decides the focal agent's spaces."""
        with closing(task.open(task.new_shield(graph))) as env:
            team = team_for(task.settings, env, base, layout)
        is_live = graph and task.settings.shield.opponents == "live"
        if is_live and (reason := team.members[0].why_no_probabilities):
            raise InputError(f"The shield's opponents cannot be live: {reason}.")
        super().__init__(self._open_frozen, team, task.traits)
        self.task, self.facts = task, task.traits._asdict()
        self.focal = next(agent for agent in team if agent.name == task.settings.focal)
        self.shield: TransitionShield | None = None
        # By the name of a graph that is to be tested against play.
        self.training_counts: dict[str, TransitionCounts] = {}
        self.evaluation_counts: dict[str, TransitionCounts] = {}  # of the last evaluation
        # By agent: from its policy, observations and masks to its logits and joint probabilities.
        self.outputs = [jax.jit(partial(_outputs, member)) for member in team.members]

    def use_graph(self, graph: Graph | None) -> None:
        """Begin a run with a shield that has seen no play."""
        self.shield = self.task.new_shield(graph)

    def count_steps(self, graphs: Mapping[str, Graph]) -> None:
        """From now on count steps in these graphs, starting from none."""
        self.training_counts = {name: TransitionCounts(graph) for name, graph in graphs.items()}
        self.evaluation_counts = _emptied(self.training_counts)

    def open_for_training(self) -> PythonEnv:
        return self._counting(self.training_counts).open(self.shield)

    def play(
        self, policies: Sequence[Any], seed: int, episodes: int, *, until_settled: bool
    ) -> Episodes:
        # Evaluations during training repeat their episodes, so those must not add up.
        self.evaluation_counts = _emptied(self.evaluation_counts)
        return super().play(policies, seed, episodes, until_settled=until_settled)

    def after_update(self, policies: Callable[[], Sequence[Any]], updates: Any) -> None:
        rules = self.task.settings.shield
        if self.shield and rules.rebuilds and int(updates) % rules.rebuild_interval == 0:
            self.shield.rebuild(self.opponents(policies()))

    def snapshot(self) -> Any:
        record = self.shield.bundles.to_record() if self.shield else {}
        counts = {name: each.to_record() for name, each in self.training_counts.items()}
        return record | {"counts": counts} if counts else record or None

    def restore(self, snapshot: Any) -> None:
        if self.shield:
            self.shield.bundles.restore(snapshot)
        self.training_counts = _emptied(self.training_counts)
        stored = (snapshot or {}).get("counts", {})  # the first release kept none
        for name in stored.keys() & self.training_counts.keys():
            self.training_counts[name].include(stored[name])

    def opponents(self, policies: Sequence[Any]) -> OpponentPolicy:
        """The others' action probabilities, if they learn or play uniformly."""
        numbers = {agent.name: agent.index for agent in self.team}

        def probabilities(agent: Any, observations: np.ndarray) -> Any:
            if (i := numbers.get(str(agent))) is not None:
                return self.outputs[i](policies[i], observations, None)[1]
            assert self.shield is not None
            graph = self.shield.graph
            count = graph.action_counts[graph.agents.index(str(agent))]
            return np.full((len(observations), count), 1 / count)

        return probabilities

    def _open_frozen(self, *, uncapped: bool = False) -> PythonEnv:
        """Evaluation plays under the last shield of training."""
        task = self.task if uncapped else self._counting(self.evaluation_counts)
        return task.open(self.shield, frozen=True, uncapped=uncapped)

    def _counting(self, counts: Mapping[str, TransitionCounts]) -> SafetyEnvs:
        """The task, with environments that add their steps to these counts."""
        if not counts:
            return self.task
        task = copy(self.task)
        task.make_base = lambda: CountingEnv(self.task.make_base(), [*counts.values()])
        return task


def _emptied(counts: Mapping[str, TransitionCounts]) -> dict[str, TransitionCounts]:
    return {name: TransitionCounts(each.graph) for name, each in counts.items()}


def _outputs(member: Member, policy: Any, observations: jax.Array, mask: Any) -> tuple[Any, Any]:
    inputs = member.agent.input(observations, np.zeros(len(observations), np.int32), mask)
    logits = member.logits(policy, inputs)
    return logits, member.agent.actions.joint_probs(logits)
