"""Sets counted steps beside what a graph expects of them, in a record of bounded size."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, logit, rel_entr

from ....spec.kinds.safety.tallies import BANDS, SORTS
from ....spec.phrases import joined, shortened
from ..protocol import Subject
from .counts import TransitionCounts

_COSTLY, _START = 1, 2  # in SORTS


class _Cells(NamedTuple):
    """Each possible outcome of each triple that was played, and each start, as flat arrays."""

    triple: np.ndarray
    reached: np.ndarray
    sort: np.ndarray
    estimate: np.ndarray  # its probability, and the graph's bounds on that
    low: np.ndarray
    high: np.ndarray
    trials: np.ndarray
    observed: np.ndarray

    def tally(self, chosen: np.ndarray, trials: int | None = None) -> list[Any]:
        """The count of landing in any chosen cell, as a `Tally` that JSON can hold."""
        if trials is None:
            firsts = np.unique(self.triple[chosen], return_index=True)[1]
            trials = int(self.trials[chosen][firsts].sum())
        bounds = (float(self.trials[chosen] @ each[chosen]) for each in (self.low, self.high))
        return [trials, int(self.observed[chosen].sum()), *(min(b, trials) for b in bounds)]


def tally_counts(counts: TransitionCounts, subject: Subject) -> dict[str, Any]:
    """The record from which `spec.kinds.safety.tallies.graph_checks` reads. It judges nothing."""
    graph, record = counts.graph, counts.to_record()
    codes, seen = record["codes"], record["counts"]
    triples, reached = np.divmod(codes // 2, counts.start)
    origins = triples // counts.joint_actions
    is_step = origins < graph.sink
    if not graph.is_exact:  # which claims nothing of starts, or of triples that it never saw
        is_step[is_step] = _by_triple(graph.weight)[triples[is_step]].any(1)
    cells, listed = _step_cells(counts, triples[is_step], reached[is_step], seen[is_step])
    impossible = (codes % 2 == 1) & is_step
    impossible[is_step] |= ~listed
    if graph.is_exact:
        is_start = origins == counts.start
        impossible |= is_start & (graph.start[reached] == 0)
        starts = _start_cells(counts, reached[is_start], seen[is_start])
        cells = _Cells(*map(np.concatenate, zip(cells, starts, strict=True)))

    steps, example, furthest = int(seen[is_step].sum()), None, None
    if impossible.any():
        code = int(codes[impossible][0])
        triple, end = divmod(code // 2, counts.start)
        text = _describe(counts, subject, triple, end, dict(record["unknown"]).get(code))
        ending = ", where the episode terminated" * (code % 2)
        example = {"count": int(seen[impossible].sum()), "example": text + ending}
    if steps:
        cell = _divergences(cells).argmax()
        text = _describe(counts, subject, cells.triple[cell], cells.reached[cell])
        furthest = {"event": text, "tally": cells.tally(np.array([cell]))}
    odds = np.floor(logit(np.minimum(cells.estimate, 1)) / np.log(2))
    bands = np.clip(odds, BANDS[0], BANDS[-1]).astype(int)
    return {
        "steps": steps,
        "impossible": example,
        "costs": cells.tally(cells.sort == _COSTLY, steps),
        "bands": {
            _band_name(sort, band): cells.tally((cells.sort == sort) & (bands == band))
            for sort in range(len(SORTS))
            for band in np.unique(bands[cells.sort == sort]).tolist()
        },
        # How many the furthest was picked from. A learned graph's unseen successors count as one.
        "transitions": int(np.count_nonzero(graph.weight) + np.count_nonzero(graph.start))
        + (0 if graph.is_exact else int(np.count_nonzero(graph.weight.any(-1)))),
        "furthest": furthest,
    }


def _by_triple(table: np.ndarray) -> np.ndarray:
    return table.reshape(-1, table.shape[-1])


def _step_cells(
    counts: TransitionCounts, triples: np.ndarray, reached: np.ndarray, seen: np.ndarray
) -> tuple[_Cells, np.ndarray]:
    """The cells of these counted steps, and whether the graph allows each step."""
    graph = counts.graph
    played, row = np.unique(triples, return_inverse=True)
    successor, weight = (_by_triple(each)[played] for each in (graph.successor, graph.weight))
    matches = (successor[row] == reached[:, None]) & (weight[row] > 0)
    estimate = low = high = weight
    if not graph.is_exact:
        low, slack = (_by_triple(each)[played] for each in graph.intervals[:2])
        estimate, high = weight / weight.sum(1, keepdims=True), low + slack
        matches[:, -1] = ~matches.any(1) & (high[row, -1] > 0)
    listed, observed = matches.any(1), np.zeros(weight.shape, int)
    np.add.at(observed, (row[listed], matches.argmax(1)[listed]), seen[listed])
    trials = np.bincount(row, seen, len(played)).astype(int)
    sort = graph.unsafe[successor].astype(int)
    columns = played[:, None], successor, sort, estimate, low, high, trials[:, None], observed
    return _Cells(*(each[high > 0] for each in np.broadcast_arrays(*columns))), listed


def _start_cells(counts: TransitionCounts, reached: np.ndarray, seen: np.ndarray) -> _Cells:
    start = counts.graph.start
    states, triple = np.flatnonzero(start), counts.start * counts.joint_actions
    observed = np.bincount(reached, seen, len(start)).astype(int)[states]
    columns = triple, states, _START, *[start[states]] * 3, seen.sum(), observed
    return _Cells(*np.broadcast_arrays(*columns))


def _divergences(cells: _Cells) -> np.ndarray:
    """Each cell's log-likelihood ratio: its own frequency against the nearest that is allowed."""
    share = cells.observed / np.maximum(cells.trials, 1)
    nearest = np.clip(np.clip(share, cells.low, cells.high), 0, 1 - 1e-12)
    return cells.trials * (rel_entr(share, nearest) + rel_entr(1 - share, 1 - nearest))


def _band_name(sort: int, band: int) -> str:
    low, high = expit(np.log(2) * np.array([band, band + 1]))
    low, high = 0 if band == BANDS[0] else low, 1 if band == BANDS[-1] else high
    return f"{SORTS[sort]} whose probability is {low:.2g} to {high:.2g}"


def _describe(
    counts: TransitionCounts, subject: Subject, triple: int, reached: int, name: str | None = None
) -> str:
    graph = counts.graph
    origin, joint = divmod(int(triple), counts.joint_actions)
    if name is None:
        is_costly = bool(graph.unsafe[reached] and reached != graph.sink)
        name = graph.describe(reached) + " at a cost" * is_costly
    if origin == counts.start:
        return f"a start in {name}"
    focal, *others = subject.counts
    action, rest = divmod(joint, counts.joint_actions // focal)
    indices = [action, *map(int, np.unravel_index(rest, others or [1], order="F"))]
    actions = subject.actions(indices[: len(subject.players)])
    played = joined(f"{agent} {np.asarray(each).tolist()}" for agent, each in actions.items())
    return f"the step from {graph.describe(origin)} to {name} (actions: {shortened(played, 200)})"
