"""The collector of a safety task, whose environments may share a shield."""

from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

from ...spec.errors import InputError
from ..environment import team_for
from ..envs.python.env import PythonEnv
from ..shields import Graph, OpponentPolicy, TransitionShield
from ..training.python import PythonCollector
from ..training.team.member import Member
from .env import SafetyEnvs


class SafetyCollector(PythonCollector):
    def __init__(self, task: SafetyEnvs, graph: Graph | None, base: Path) -> None:
        """The graph, if there is a shield, decides the focal agent's spaces."""
        with closing(task.open(task.new_shield(graph))) as env:
            team = team_for(task.settings, env, base)
        is_live = graph and task.settings.shield.opponents == "live"
        if is_live and (reason := team.members[0].why_no_probabilities):
            raise InputError(f"The shield's opponents cannot be live: {reason}.")
        super().__init__(self._open_frozen, team, task.traits)
        self.task, self.facts = task, task.traits._asdict()
        self.focal = next(agent for agent in team if agent.name == task.settings.focal)
        self.shield: TransitionShield | None = None
        # By agent: from its policy, observations and masks to its logits and joint probabilities.
        self.outputs = [jax.jit(partial(_outputs, member)) for member in team.members]

    def use_graph(self, graph: Graph | None) -> None:
        """Begin a run with a shield that has seen no play."""
        self.shield = self.task.new_shield(graph)

    def open_for_training(self) -> PythonEnv:
        return self.task.open(self.shield)

    def after_update(self, policies: Callable[[], Sequence[Any]], updates: Any) -> None:
        rules = self.task.settings.shield
        if self.shield and rules.rebuilds and int(updates) % rules.rebuild_interval == 0:
            self.shield.rebuild(self.opponents(policies()))

    def snapshot(self) -> Any:
        return self.shield.bundles.to_record() if self.shield else None

    def restore(self, snapshot: Any) -> None:
        if self.shield:
            self.shield.bundles.restore(snapshot)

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
        return self.task.open(self.shield, frozen=True, uncapped=uncapped)


def _outputs(member: Member, policy: Any, observations: jax.Array, mask: Any) -> tuple[Any, Any]:
    inputs = member.agent.input(observations, np.zeros(len(observations), np.int32), mask)
    logits = member.logits(policy, inputs)
    return logits, member.agent.actions.joint_probs(logits)
