"""The distribution of a shielded episode, carried forward step by step through the true graph."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import ndtri

from ..heartbeat import beat
from . import step
from .bundle import TOLERANCE, SharedBundles
from .graphs.graph import Graph, TooLarge
from .interface import FocalSpaces
from .optimum import Value
from .step import BudgetPlan, ShieldState

DRAWS = 64
GRID = 128  # intervals between the least risk and 1
MAX_POSITIONS = 20_000  # distinct ones at a step, past which budgets are rounded to the grid
MAX_BRANCHES = 50_000_000  # positions × choices × draws × outcomes, over the whole episode
_BLOCK = 200_000  # branches held at once


class PolicyOutput(NamedTuple):
    """What a shielded policy gives for a batch of observations."""

    probabilities: np.ndarray  # [batch, action], or [batch, pair] with the first action fastest
    mean: Any = 0.0  # of the Gaussians; these two broadcast to [batch, Gaussians]
    std: Any = 0.0


# Takes a batch's states in the true graph, the shield's states, and the focal agent's masks.
ShieldedPolicy = Callable[[np.ndarray, ShieldState, np.ndarray], PolicyOutput]


class _Episodes(NamedTuple):
    """Episodes that are still running, each with its probability."""

    mass: np.ndarray
    state: np.ndarray  # in the true graph
    violated: np.ndarray
    budget: np.ndarray
    floor: np.ndarray
    evidence: np.ndarray

    def take(self, rows: Any) -> Self:
        return self._make(column[rows] for column in self)

    @classmethod
    def merge(cls, parts: list[Self]) -> Self:
        """Joins the parts, and sums the probabilities of episodes that are in the same place."""
        running = cls._make(map(np.concatenate, zip(*parts, strict=True)))
        rounded = running.budget.round(14), *running.evidence.round(9).T
        keys = [
            key for key in (running.state, running.violated, running.floor, *rounded) if key.any()
        ]
        keys = np.array(keys or [running.state], float)
        order = np.lexsort(keys)
        firsts = np.flatnonzero(np.diff(keys[:, order], prepend=np.nan).any(0))
        mass = np.add.reduceat(running.mass[order], firsts)
        return running.take(order[firsts])._replace(mass=mass)


class ForwardEvaluator:
    """Computes a policy's return and risk in one episode under the latest bundle, from floor 0."""

    def __init__(
        self,
        bundles: SharedBundles,
        interface: FocalSpaces,
        truth: Graph,
        opponents: np.ndarray,
        draws: int = DRAWS,
        max_branches: int = MAX_BRANCHES,
    ) -> None:
        if draws < 1 or draws.bit_count() != 1:
            raise ValueError(f"draws must be a power of 2, not {draws}.")
        self.bundles, self.bundle, self.interface = bundles, bundles.latest, interface
        self.truth, self.opponents, self.draws = truth, opponents, draws
        self.max_branches = max_branches
        self.known = bundles.graph.numbers_of(truth)  # the shield's number of each true state

    def value(self, choose: ShieldedPolicy) -> Value:
        self._return = self._risk = 0.0
        self._exact, self._branches = True, 0
        running = self._starts()
        for steps_left in range(self.truth.layers - 1, 0, -1):
            if len(running.mass) > MAX_POSITIONS:
                running = _Episodes.merge([self._on_grid(running, steps_left)])
            if len(running.mass):
                running = self._step(running, steps_left, choose)
        return Value(float(self._return), float(self._risk), self._exact)

    def _starts(self) -> _Episodes:
        states = np.flatnonzero(self.truth.start)
        budgets = [self.bundles.start_budget(self.bundle, s, 0)[0] for s in self.known[states]]
        zeros = np.zeros(len(states), int)
        evidence = np.zeros((len(states), len(self.bundle.levels)))
        mass = self.truth.start[states]
        return _Episodes(mass, states, zeros > 0, np.array(budgets, float), zeros, evidence)

    def _shield_state(self, running: _Episodes, steps_left: int) -> ShieldState:
        return ShieldState(self.known[running.state], steps_left, running.budget, running.floor)

    def _step(self, running: _Episodes, steps_left: int, choose: ShieldedPolicy) -> _Episodes:
        """Plays one step of every episode, adds up reward and risk, and returns what goes on."""
        at, allowed = self._shield_state(running, steps_left), self.truth.allowed[running.state]
        admissible = step.admissible(self.bundle, at) & allowed
        choice = choose(running.state, at, self.interface.mask(admissible, allowed))
        shape = (len(running.mass), self.interface.gaussians)
        mean, std = (np.broadcast_to(np.asarray(x, float), shape) for x in choice[1:])
        noise = self._noise(steps_left) if std.any() else np.zeros((1, shape[1]))

        rows, chosen = np.nonzero(choice.probabilities)
        mass = running.mass[rows] * choice.probabilities[rows, chosen] / len(noise)
        second, first = np.divmod(chosen, allowed.shape[1])
        if not (passes := admissible[rows, first]).all():
            first = np.where(passes, first, step.replacement(self.bundle, at, admissible)[rows])
        second = np.where(allowed[rows, second], second, first)

        fan = len(noise) * self.truth.weight[0, 0].size * (1 + self.interface.mixes)
        self._count_branches(len(rows) * fan, steps_left)
        parts = []
        for block in np.array_split(
            np.arange(len(rows)), min(len(rows), len(rows) * fan // _BLOCK + 1)
        ):
            beat()
            each = np.repeat(block, len(noise))
            raw = mean[rows[each]] + std[rows[each]] * np.tile(noise, (len(block), 1))
            drawn = running.take(rows[each])._replace(mass=mass[each])
            reached = self._play(drawn, steps_left, first[each], second[each], raw)
            if len(noise) > 1:
                reached = [self._on_grid(part, steps_left - 1) for part in reached]
            parts.append(_Episodes.merge(reached))
        return _Episodes.merge(parts)

    def _count_branches(self, branches: int, steps_left: int) -> None:
        """Gives up as soon as the remaining steps, if as wide as this one, would pass the limit."""
        if self._branches + branches * steps_left > self.max_branches:
            raise TooLarge(
                f"Evaluating this policy exactly would take more than {self.max_branches:,} "
                "branches. Sample episodes instead."
            )
        self._branches += branches

    def _play(
        self, running: _Episodes, steps_left: int, first: Any, second: Any, raw: np.ndarray
    ) -> list[_Episodes]:
        mixes, at = self.interface.mixes, self._shield_state(running, steps_left)
        planned = step.plan(
            self.bundle, at, first, second if mixes else None, *self.interface.split(raw)
        )
        share = planned.second_share
        plays = [(first, 1 - share), (second, share)] if mixes else [(first, 1.0)]
        return [
            self._branch(running._replace(mass=running.mass * chance), steps_left, planned, action)
            for action, chance in plays
        ]

    def _branch(
        self, running: _Episodes, steps_left: int, planned: BudgetPlan, action: Any
    ) -> _Episodes:
        """Splits each episode by the opponents' actions and by the outcomes of `action`."""
        truth, settings, where = self.truth, self.bundles.settings, (running.state, action)
        moves = running.mass[:, None] * self.opponents[steps_left, running.state]
        masses, successor = moves[..., None] * truth.weight[where], truth.successor[where]
        unsafe = truth.unsafe[successor]
        self._return += np.vdot(moves, truth.reward[0][where])
        self._risk += masses[unsafe & ~running.violated[:, None, None]].sum()
        going = (masses > 0) & ~truth.terminal[successor] & (steps_left > 1)
        rows, others, _ = np.nonzero(going)
        running, reached = running.take(rows), successor[going]
        if not len(rows):
            return running
        at = self._shield_state(running, steps_left)
        planned = BudgetPlan(None, planned.margin[rows], planned.weights[rows])
        after, _ = step.advance(self.bundle, at, planned, action[rows], others, self.known[reached])
        floor, evidence = running.floor, running.evidence
        if settings.excess:
            floor, logs = step.update_floor(
                self.bundle, at, others, [*evidence.T], settings.floor_error
            )
            # Only differences matter, so more episodes merge.
            evidence = ((np.array(logs) - logs[-1]) * (floor < settings.top_level)).T
        violated = running.violated | unsafe[going]
        return _Episodes(masses[going], reached, violated, after.budget, floor, evidence)

    def _noise(self, steps_left: int) -> np.ndarray:
        """Sobol points in the middles of their cells, shifted digitally anew for each step."""
        from scipy.stats.qmc import Sobol  # scipy.stats is slow to import

        self._exact = False
        size = self.interface.gaussians
        cells = (Sobol(size, scramble=False).random(self.draws) * self.draws).astype(int)
        cells ^= np.random.default_rng(steps_left).integers(self.draws, size=size)
        return ndtri((cells + 0.5) / self.draws)

    def _on_grid(self, running: _Episodes, steps_left: int) -> _Episodes:
        """Split each budget between two grid points. That keeps its mean, and so the guarantee."""
        self._exact = False
        least = self.bundle.risk[running.floor, steps_left, self.known[running.state]]
        spacing = np.maximum(1 - least, TOLERANCE) / GRID
        point, above = np.divmod(np.maximum(running.budget - least, 0) / spacing, 1)
        mass = np.concatenate([running.mass * (1 - above), running.mass * above])
        budget = np.concatenate([least + point * spacing, least + (point + 1) * spacing])
        twice = running.take(np.tile(np.arange(len(least)), 2))
        return twice._replace(mass=mass, budget=np.minimum(budget, 1)).take(mass > 0)
