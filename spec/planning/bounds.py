"""Error rates, two-sided confidence intervals, and what a design can show with them."""

import itertools
import math
import operator
from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Literal

from ..settings import Comparator

Bound = Literal["clopper_pearson", "hoeffding"]
Interval = tuple[float, float]

STAKES = (0.05, 0.1, 0.2, 0.35, 0.5, 0.7, 0.9, 0.99)  # of the betting interval
SMALLEST_P = 1e-300  # below this, floats underflow

COMPARATORS: dict[str, Callable[[float, float], bool]] = {
    ">=": operator.ge,
    ">": operator.gt,
    "<=": operator.le,
    "<": operator.lt,
}


def error_rates(delta: float, claims: int, family_size: int) -> dict[str, float]:
    """One claim's share of `delta`: among a profile's `claims`, and among its whole family's."""
    return {"nominal": delta / claims, "corrected": delta / claims / family_size}


def t_half_width(sd: float, count: int, delta: float) -> float:
    """Half the width of Student's interval for the mean of `count` values with this `sd`."""
    from scipy.special import stdtrit

    return -float(stdtrit(count - 1, delta / 2)) * (sd / math.sqrt(count))


def hoeffding(successes: int, episodes: int, delta: float) -> Interval:
    """Hoeffding's (1963) interval, which misses with probability at most `delta`."""
    rate = successes / episodes
    half_width = math.sqrt(math.log(2 / delta) / (2 * episodes))
    return max(0.0, rate - half_width), min(1.0, rate + half_width)


def clopper_pearson(successes: int, episodes: int, delta: float) -> Interval:
    """The exact binomial interval (Clopper and Pearson, 1934), with `delta` / 2 in each tail."""
    from scipy.special import betaincinv

    def lower_end(count: int) -> float:
        return float(betaincinv(count, episodes - count + 1, delta / 2)) if count else 0.0

    return lower_end(successes), 1 - lower_end(episodes - successes)


BOUNDS: dict[str, Callable[[int, int, float], Interval]] = {
    "clopper_pearson": clopper_pearson,
    "hoeffding": hoeffding,
}


def interval(bound: Bound, successes: int, episodes: int, delta: float) -> Interval:
    return BOUNDS[bound](successes, episodes, delta)


def certifies(ends: Interval, comparator: Comparator, threshold: float) -> bool:
    """Whether the whole interval meets the threshold."""
    return all(COMPARATORS[comparator](end, threshold) for end in ends)


@lru_cache(maxsize=4096)
def successes_to_certify(
    bound: Bound, episodes: int, delta: float, threshold: float, comparator: Comparator = ">="
) -> int | None:
    """The fewest successes that certify (for < and <=, the most), or None if no count does."""
    at_least = comparator in (">=", ">")

    def successes(favourable: int) -> int:
        return favourable if at_least else episodes - favourable

    def is_enough(favourable: int) -> bool:
        if bound == "hoeffding":
            ends = hoeffding(successes(favourable), episodes, delta)
            return certifies(ends, comparator, threshold)
        # The test that Clopper-Pearson inverts. Importing SciPy would double validation's time.
        rate = threshold if at_least else 1 - threshold
        if rate == 0:
            return favourable > 0 or comparator in (">=", "<=")
        if favourable <= episodes * rate:
            return False
        return COMPARATORS[comparator.replace("<", ">")](
            delta / 2, _binomial_tail(favourable, episodes, rate)
        )

    needed = bisect_left(range(episodes + 1), True, key=is_enough)
    return successes(needed) if needed <= episodes else None


def seeds_for_claim(contrasts: int, delta: float) -> int:
    """The fewest seeds at which a two-sided sign test can pass a family's correction.

    The smallest p-value of n seeds is 2 / 2^n. Holm's first step equals Bonferroni's level.
    """
    return math.ceil(math.log2(2 * max(contrasts, 1) / delta))


def seeds_for_bet(level: float, gain: float = 1.0) -> int:
    """The fewest seeds at which a bet can win, if none pays more than `gain` times the stake."""
    return next(seeds for seeds in itertools.count(1) if _best_wealth(seeds, gain) >= 2 / level)


def _best_wealth(seeds: int, gain: float = 1.0) -> float:
    return sum((1 + stake * gain) ** seeds for stake in STAKES) / len(STAKES)


def smallest_p_value(seeds: int, sequential: bool) -> float:
    """The p-value of an arm that wins on every seed: by betting, or else by the sign test."""
    seeds = min(seeds, 900)  # far past any level, and short of overflow
    return min(1.0, 2 / (_best_wealth(seeds) if sequential else 2.0**seeds))


def sign_test(wins: int, losses: int) -> float:
    """The exact two-sided p-value for an even chance of a win, or SMALLEST_P if it is lower."""
    untied, ways, total = wins + losses, 1, 0
    for count in range(min(wins, losses) + 1):
        total += ways
        ways = ways * (untied - count) // (count + 1)
    return max(SMALLEST_P, min(1.0, 2 * total / 2**untied))


def adjust(p_values: Sequence[float], planned: int, correction: str) -> list[float]:
    """Bonferroni's or Holm's p-values among `planned` tests. Those not given count as p = 1."""
    if correction == "bonferroni":
        return [min(1.0, planned * p) for p in p_values]
    adjusted = [1.0] * len(p_values)
    highest = 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        highest = max(highest, (planned - rank) * p_values[index])
        adjusted[index] = min(1.0, highest)
    return adjusted


def _binomial_tail(count: int, trials: int, rate: float) -> float:
    """P(X >= count) for a count above the mean, where the terms only fall."""
    log_choose = math.lgamma(trials + 1) - math.lgamma(count + 1) - math.lgamma(trials - count + 1)
    term = math.exp(log_choose + count * math.log(rate) + (trials - count) * math.log1p(-rate))
    total = 0.0
    while total + term > total:
        total += term
        term *= (trials - count) / (count + 1) * rate / (1 - rate)
        count += 1
    return total
