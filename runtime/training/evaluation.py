"""The one evaluator: frozen policies play the task itself, without the training wrappers."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..keys import Purpose, apart_seed
from ..seeding import kept_globals
from .collector import Collector, Episodes


class EvaluationResult(NamedTuple):
    success: np.ndarray  # [episode, agent]: whether its formula held; never, if it has none
    letters: np.ndarray  # [agent]: the union of all that its monitor read
    totals: dict[str, np.ndarray]  # [episode, ...]: "return" and the extras, where they are known
    digests: Sequence[str]
    cut: Sequence[int]


def evaluate(
    collector: Collector, policies: Sequence[Any], seed: int, episodes: int, *, totals: bool = True
) -> EvaluationResult:
    """With no `totals` to keep, an episode stops once no monitor can change any more."""
    totals = totals and collector.has_rewards
    return judge(
        collector, collector.play(policies, seed, episodes, until_settled=not totals), totals
    )


def judge(collector: Collector, ends: Episodes, totals: bool = False) -> EvaluationResult:
    success = [agent.monitor.accepts(ends.monitors[:, agent.index]) for agent in collector.team]
    known = {
        name: values.astype(float)
        for name, values in ends.totals.items()
        if totals and np.isfinite(values).all()
    }
    letters = np.bitwise_or.reduce(ends.letters)
    return EvaluationResult(np.stack(success, 1), letters, known, ends.digests, ends.cut)


class Checkups(NamedTuple):
    """Evaluations during training. All play the same episodes, which the final one does not."""

    every: int  # steps
    episodes: int

    def take(self, collector: Collector, policies: Sequence[Any], seed: int) -> dict[str, Any]:
        """Each measure that the task has, as a mean per agent."""
        with kept_globals():  # from which the environments in training may draw
            result = evaluate(
                collector, policies, apart_seed(seed, Purpose.CHECKUPS), self.episodes
            )
        unknown = np.full(result.success.shape, np.nan)
        found = {"return": result.totals.get("return", unknown)} if collector.has_rewards else {}
        if collector.team[0].monitor.shown:
            found["satisfaction"] = result.success
        if (costs := result.totals.get("cost")) is not None:
            found |= {"cost": costs, "violation_rate": costs > 0}
        return {name: values.mean(0) for name, values in found.items()}
