"""What the wrappers of one run share: the graph, the opponent model and the latest bundle."""

from collections import deque
from collections.abc import Mapping
from copy import copy
from typing import Any

import numpy as np

from ...spec.errors import InputError
from ...spec.kinds.safety.shield import Shield
from .bundle import Bundle
from .graphs.graph import Graph
from .observations import OpponentPolicy, ask, check_observations, spread
from .protocol import NEEDS_HORIZON, Subject
from .stack import build_stack, fitted, stationary
from .step import TOLERANCE


class Bundles:
    """Wrappers install `latest` at their next reset."""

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
        self._basis: list[np.ndarray] | None = None  # what `latest` was rebuilt from
        self.latest = self._build()
        riskiest = np.where(graph.start > 0, self.latest.risk[0, -1], -1).argmax()
        self.start_budget(self.latest, int(riskiest), 0)

    def start_budget(self, bundle: Bundle, state: int, floor: int) -> tuple[float, bool]:
        """The budget of an episode that starts in `state`, and whether it is uncertified."""
        risk = float(bundle.risk[floor, -1, state])
        if risk <= self.budget + TOLERANCE:
            return float(self.budget), False
        if bundle.rebuilt or self.settings.infeasible_start == "least_risk":
            return risk, True
        raise self._infeasible(state, risk)

    def rebuild(self, opponents: OpponentPolicy | None = None) -> None:
        """Refit the model to the recent plays, or read the live opponents' policies."""
        if self.frozen:
            raise RuntimeError("A frozen shield cannot be rebuilt.")
        if self.settings.opponents == "model":
            self._basis = [self._play_array()]
        elif self.settings.opponents != "live":
            return
        elif opponents is None:
            raise ValueError("A true-policy shield is rebuilt from the opponents' policy.")
        else:
            self._basis = ask(self.subject, self.graph, opponents)
        self.latest = self._build()

    def freeze(self) -> "Bundles":
        """A copy that keeps the latest bundle for good."""
        frozen = copy(self)
        frozen.frozen, frozen.plays = True, self.plays.copy()
        return frozen

    def to_record(self) -> dict[str, Any]:
        """NumPy arrays and builtins, from which `restore` makes the same bundle again."""
        return {"plays": self._play_array(), "basis": self._basis}

    def restore(self, record: Mapping[str, Any]) -> None:
        self.plays.clear()
        self.plays.extend((state, others) for state, others in record["plays"].tolist())
        self._basis = None if record["basis"] is None else list(record["basis"])
        self.latest = self._build()

    def _play_array(self) -> np.ndarray:
        return np.array(self.plays, np.int32).reshape(-1, 2)

    def _build(self) -> Bundle:
        graph, settings, basis = self.graph, self.settings, self._basis
        if basis is None:
            ground = stationary(graph, graph.uniform)
        elif settings.opponents == "model":
            ground = fitted(graph, *basis)
        else:
            ground = spread(self.subject, graph, basis)
        share = 1.0 if settings.opponents == "worst_case" else settings.arbitrary_share
        levels = build_stack(graph, ground, settings.top_level)
        return Bundle(graph, levels, share, rebuilt=basis is not None)

    def _infeasible(self, state: int, risk: float) -> InputError:
        fixes = "Raise the limit"
        if not self.graph.is_exact:
            fixes += ", raise collect_steps to narrow the learned intervals,"
        return InputError(
            f"The start is infeasible: from {self.graph.describe(state)} the least certifiable "
            f"risk is {risk:.6g}, above the budget of {self.budget:g}, against "
            f"{self.settings.assumption}. {fixes} or set infeasible_start: least_risk."
        )
