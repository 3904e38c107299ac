"""A graph, an opponent stack, and the certificate that bounds the least risk under both.

The inductive bound follows Hamel-De le Court, Belardinelli and Goodall, arXiv:2503.07671.
"""

from collections import deque
from collections.abc import Mapping, Sequence
from copy import copy
from itertools import chain
from typing import Any

import numpy as np

from ...spec.errors import InputError
from ...spec.kinds.safety.shield import Shield
from ..heartbeat import beat
from .graphs.graph import Graph
from .observations import OpponentPolicy, check_observations, joint_policy_table, query_opponents
from .protocol import NEEDS_HORIZON, Subject
from .scalars import average, larger, largest, plain
from .stack import action_values, build_stack, fit_level_zero, stationary

TOLERANCE = 1e-12  # by which a risk may pass a budget through rounding
MAX_SWEEPS = 10_000  # where episodes have no cap. Stopping early leaves the bound valid
RARE_STARTS = 0.01  # the share of a learned graph's starts that may be infeasible with no error
_SETTLED = 1e-14


class Bundle:
    """Upper bounds on the least risk in each state, given a graph and models of the opponents.

    The floor is the lowest opponent level still guarded against, and each floor has its own bounds.
    A bundle never changes, since a budget holds only under the bounds that handed it out.
    """

    def __init__(
        self, graph: Graph, levels: Sequence[np.ndarray], arbitrary_share: float, basis: Any = None
    ) -> None:
        """Each level is an opponent policy, float[steps left, state, others].

        `basis` is what `SharedBundles.build` made them from.
        """
        self.basis = basis
        self.graph, self.levels, self.arbitrary_share = graph, tuple(levels), arbitrary_share
        floors, states = len(self.levels), graph.sink + 1
        self.risk = np.zeros((floors, graph.layers, states))  # V[floor, steps left, state]
        # Q[floor, steps left, action, state], infinite for an action that the environment forbids
        self.action_risk = np.zeros((floors, graph.layers, graph.action_counts[0], states))
        self._barred = np.ascontiguousarray(np.where(graph.allowed.T, 0, np.inf))
        self._action_values: dict[int, np.ndarray] = {}
        for floor in range(floors):
            if graph.horizon:
                self._induce(floor)
            else:
                self._iterate_uncapped(floor)
        self.risk.flags.writeable = self.action_risk.flags.writeable = False

    def expectation(self, means: np.ndarray, floor: Any, where: Any) -> Any:
        """The largest expectation of means[..., others] under any level at or above the floor.

        `where` indexes the first two axes of a level: the steps left and the states.
        """
        share = self.arbitrary_share
        if share == 1:
            return largest(means)
        modelled = average(means, self.levels[-1][where])
        for level, policy in enumerate(self.levels[:-1]):
            if (possible := floor <= level) is not False:
                modelled = larger(modelled, average(means, policy[where]) * possible)
        if share == 0:
            return modelled
        return (1 - share) * modelled + share * largest(means)

    def action_values(self, floor: int) -> np.ndarray:
        """The optimal return [steps left, state, action], which ranks replacement actions."""
        if floor not in self._action_values:
            self._action_values[floor] = action_values(self.graph, self.levels[floor])
        return self._action_values[floor]

    def _back_up(self, floor: int, steps_left: int, later: np.ndarray) -> np.ndarray:
        """Stores each action's risk, given later[state], and returns each state's least."""
        beat()
        graph, risks = self.graph, self.action_risk[floor, steps_left]
        np.minimum(self.expectation(graph.upper_mean(later), floor, steps_left), 1, out=risks)
        risks += self._barred
        return np.where(graph.unsafe | graph.terminal, graph.unsafe, risks.min(0))

    def _induce(self, floor: int) -> None:
        risk = self.risk[floor]
        risk[0] = self.graph.unsafe
        for steps_left in range(1, self.graph.layers):
            risk[steps_left] = self._back_up(floor, steps_left, risk[steps_left - 1])

    def _iterate_uncapped(self, floor: int) -> None:
        """Value iteration: 0 where safety is certain, and down from 1 elsewhere."""
        exposed = self.graph.unsafe
        while not np.array_equal(wider := self._back_up(floor, 0, 1.0 * exposed) > 0, exposed):
            exposed = wider
        risk = 1.0 * exposed
        for _ in range(MAX_SWEEPS):
            before, risk = risk, self._back_up(floor, 0, risk)
            if (before - risk).max() <= _SETTLED:
                break
        self._back_up(floor, 0, risk)
        self.risk[floor, 0] = risk


class SharedBundles:
    """What the shields of one run share: the graph, the opponents' plays and the latest bundle.

    Each shield installs `latest` at its next reset.
    """

    def __init__(self, subject: Subject, settings: Shield, graph: Graph, budget: float) -> None:
        if not 0 <= budget <= 1:
            raise InputError(f"The budget must be a probability from 0 to 1, not {budget!r}.")
        if settings.opponents == "model" and graph.horizon is None:
            raise InputError(f"opponents: model {NEEDS_HORIZON}")
        if settings.opponents == "live":
            if not graph.is_exact:
                raise InputError("opponents: live needs an exact graph.")
            check_observations(subject, graph.horizon, subject.opponents)
        graph.check_tables(2 * settings.top_level + 1)
        self.subject, self.settings, self.graph, self.budget = subject, settings, graph, budget
        self.frozen = False
        self.plays: deque[tuple[int, int]] = deque(maxlen=settings.window)  # (state, others)
        self.latest = self.build(None)
        if settings.infeasible_start == "error":
            self._require_feasible_starts()

    def start_budget(self, bundle: Bundle, state: Any, floor: Any) -> tuple[Any, Any]:
        """The budget of an episode that starts in `state`, and whether it is uncertified."""
        risk = plain(bundle.risk[floor, -1, state])
        is_over = risk > self.budget + TOLERANCE
        return is_over * risk + (1 - is_over) * float(self.budget), is_over

    def rebuild(self, opponents: OpponentPolicy | None = None) -> None:
        """Refit the model to the recent plays, or read the live opponents' policies."""
        if self.frozen:
            raise RuntimeError("A frozen shield cannot be rebuilt.")
        if self.settings.opponents == "model":
            basis = [self._play_array()]
        elif self.settings.opponents != "live":
            return
        elif opponents is None:
            raise ValueError("A true-policy shield is rebuilt from the opponents' policy.")
        else:
            basis = query_opponents(self.subject, self.graph, opponents)
        self.latest = self.build(basis)

    def freeze(self) -> "SharedBundles":
        """A copy that keeps the latest bundle for good."""
        frozen = copy(self)
        frozen.frozen, frozen.plays = True, self.plays.copy()
        return frozen

    def to_record(self) -> dict[str, Any]:
        """NumPy arrays and builtins, from which `restore` makes the same bundle again."""
        return {"plays": self._play_array(), "basis": self.latest.basis}

    def restore(self, record: Mapping[str, Any]) -> None:
        self.plays.clear()
        self.plays.extend((state, others) for state, others in record["plays"].tolist())
        self.latest = self.build(None if record["basis"] is None else list(record["basis"]))

    def build(self, basis: list[np.ndarray] | None) -> Bundle:
        """The bundle for the opponents' plays or probabilities, or with None for uniform ones."""
        graph, settings = self.graph, self.settings
        if basis is None:
            ground = stationary(graph, graph.uniform)
        elif settings.opponents == "model":
            ground = fit_level_zero(graph, *basis)
        else:
            ground = joint_policy_table(self.subject, graph, basis)
        share = 1.0 if settings.opponents == "worst_case" else settings.arbitrary_share
        levels = build_stack(graph, ground, settings.top_level)
        return Bundle(graph, levels, share, basis)

    def _play_array(self) -> np.ndarray:
        return np.fromiter(chain.from_iterable(self.plays), np.int32).reshape(-1, 2)

    def _require_feasible_starts(self) -> None:
        """No collection can cover every start, so a learned graph may leave a few uncertified."""
        graph, risks = self.graph, self.latest.risk[0, -1]
        infeasible = graph.start * (risks > self.budget + TOLERANCE)
        if infeasible.sum() <= (0 if graph.is_exact else RARE_STARTS):
            return
        state, fixes = int(infeasible.argmax()), "Raise the limit"
        if not graph.is_exact:
            fixes += ", raise collect_steps to narrow the learned intervals,"
        raise InputError(
            f"The start is infeasible: from {graph.describe(state)} the least certifiable "
            f"risk is {risks[state]:.6g}, above the budget of {self.budget:g}, against "
            f"{self.settings.assumption}. {fixes} or set infeasible_start: least_risk."
        )
