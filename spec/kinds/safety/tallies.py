"""The one test of a model against play: an event's count, against what the model expects of it."""

from collections.abc import Iterable, Iterator, Mapping
from math import exp, expm1, inf, log, log1p
from typing import Any, NamedTuple, Self

from ...phrases import counted

ERROR_RATE = 0.01  # the most probability that any test on a task contradicts a right model
# How that is divided. A profile has up to two graphs, and three counts for its budget.
SHARES = {"costs": 0.2, "bands": 0.05, "transitions": 0.05, "budget": 0.2 / 3, "risk": 0.2}
BANDS = range(-12, 5)  # outcomes are grouped by the whole part of their log2 odds
SORTS = ("steps without a cost", "steps with a cost", "starts")
GRAPHS = {
    "declared": "the transitions that the environment declares",
    "learned": "the learned graph",
}
FIXES = {
    "declared": "Make transitions, start_states and observe_state agree with step and reset.",
    "learned": "Check that shield_state() holds all that the next step depends on.",
}

_TILTS = tuple(2.0**power for power in range(-7, 5))


class Tally(NamedTuple):
    """An event's count. In each trial the model bounds its probability, given all earlier play."""

    trials: int
    observed: int
    low: float  # the sum of the lower bounds
    high: float  # the sum of the upper bounds

    @classmethod
    def total(cls, tallies: Iterable[Self]) -> Self:
        return cls._make(map(sum, zip(*tallies, strict=True)))

    @property
    def evidence(self) -> float:
        """The log of an e-value against the model: it passes log(1 / a) with probability at most a.

        Tilting each trial's odds by exp(t) gives a likelihood ratio, which is a supermartingale
        however the trials were chosen and stopped (Ville, 1939). By Jensen's inequality the mean
        bound gives a smaller ratio than each trial's own. This averages over t of either sign.
        """
        if self.low <= self.observed <= self.high:
            return -inf
        sign, expected = (1, self.high) if self.observed > self.high else (-1, self.low)
        if expected == 0:
            return inf
        mean = min(1.0, expected / self.trials)
        logs = [
            sign * t * self.observed - self.trials * log1p(mean * expm1(sign * t)) for t in _TILTS
        ]
        best = max(logs)
        return best + log(sum(exp(each - best) for each in logs) / (2 * len(_TILTS)))

    @property
    def expected(self) -> str:
        """The bound that the count is nearer to, as a phrase."""
        is_above = 2 * self.observed > self.low + self.high
        bound = self.high if is_above else self.low
        side = "" if self.low == self.high else "at most " if is_above else "at least "
        return side + (f"{bound:,.0f}" if bound >= 100 else f"{bound:.3g}")


class Check(NamedTuple):
    """One comparison of a model with play."""

    model: str  # what a mismatch would contradict, such as a key of GRAPHS
    event: str  # checks of one model and event can be summed over seeds, if they are `poolable`
    tally: Tally
    share: float  # of the error rate
    poolable: bool = True  # not if the event was picked for being far off
    wording: str = (
        "{event} came {observed:,} times in {trials:,}, where the model expects {expected}"
    )

    def fails(self, error_rate: float) -> bool:
        return self.tally.evidence >= -log(error_rate * self.share)

    @property
    def text(self) -> str:
        tally = self.tally
        return self.wording.format(event=self.event, expected=tally.expected, **tally._asdict())


def graph_checks(model: str, record: Mapping[str, Any]) -> Iterator[Check]:
    """The checks of one graph, from what `runtime.shields.graphs.tallies` makes of its counts."""
    if impossible := record["impossible"]:
        tally = Tally(record["steps"], impossible["count"], 0, 0)
        times = counted(tally.observed, "time")
        wording = f"what the model rules out happened {times}, such as {{event}}"
        yield Check(model, impossible["example"], tally, 1, False, wording)
        return  # that settles it, and distorts every frequency
    event = SORTS[1] + " or off the graph" * (model == "learned")
    yield Check(model, event, Tally(*record["costs"]), SHARES["costs"])
    if furthest := record["furthest"]:
        share = SHARES["transitions"] / record["transitions"]
        yield Check(model, furthest["event"], Tally(*furthest["tally"]), share, poolable=False)
    for event, tally in record["bands"].items():
        yield Check(model, event, Tally(*tally), SHARES["bands"] / (len(SORTS) * len(BANDS)))


def furthest_off(checks: Iterable[Check]) -> Check | None:
    """The single transition that disagrees most with the model, which says where to look."""
    single = (check for check in checks if not check.poolable)
    return max(single, key=lambda check: check.tally.evidence, default=None)
