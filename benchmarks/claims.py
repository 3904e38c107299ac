"""How often each statement is false, and how often a true one is made, in simulated studies.

Each study has one comparison of a metric in [0, 1], at delta 0.05.
"""

import argparse
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.stats import norm
from studyctl.spec.planning.betting import Shown
from studyctl.spec.planning.chances import statements_by_count, wins_needed
from tabulate import tabulate

DELTA = 0.05
SEEDS = (10, 20, 50, 200)
Draw = Callable[[np.random.Generator, tuple[int, int]], np.ndarray]


class Case(NamedTuple):
    """Two arms, what is true of them, and the power that the tests were designed to reach."""

    name: str
    arm: Draw
    against: Draw
    advantage: float  # of the arm's mean
    wins: Shown  # NOTHING if either arm wins half of the untied seeds
    target: str = ""  # wins at 10, 20, 50 seeds; mean at 20, 50, 200; median seeds to settle


def collapsing(rate: float, usual: float = 0.95) -> Draw:
    """The share of successes in 1,000 episodes, of an arm that collapses to 0.02 at this rate."""
    return lambda rng, n: rng.binomial(1000, np.where(rng.random(n) < rate, 0.02, usual)) / 1000


def normal(mean: float, sd: float) -> Draw:
    return lambda rng, shape: rng.normal(mean, sd, shape).clip(0, 1)


def solving(rate: float) -> Draw:
    return lambda rng, shape: (rng.random(shape) < rate).astype(float)


def same_mean(rate: float) -> Case:
    steady = collapsing(0, 0.95 - 0.93 * rate)
    return Case(f"Same mean, collapses on {rate:.0%}", collapsing(rate), steady, 0, Shown.HIGHER)


def ahead(by: float, sd: float, target: str) -> Case:
    arms = normal(0.5 + by / 2, sd), normal(0.5 - by / 2, sd)
    # Clipping at 0 and 1 takes the same from each arm's distance to 0.5.
    z = (0.5 - by / 2) / sd
    advantage = by - 2 * sd * float(norm.pdf(z) - z * norm.sf(z))
    return Case(f"+{by:g}, each arm's sd {sd:g}", *arms, advantage, Shown.HIGHER, target)


CASES = [
    Case("Interchangeable", normal(0.5, 0.15), normal(0.5, 0.15), 0, Shown.NOTHING),
    Case("Both solve 50%", solving(0.5), solving(0.5), 0, Shown.NOTHING),
    *map(same_mean, (0.15, 0.05, 0.02)),
    Case(
        "0.857 against 0.9, collapses on 10%",
        collapsing(0.1),
        collapsing(0, 0.9),
        -0.043,
        Shown.HIGHER,
    ),
    ahead(0.05, 0.05, "25, 60, 96; 0, 0, 100; 110"),
    ahead(0.1, 0.1, "26, 65, 96; 0, 22, 100; 58"),
    ahead(0.3, 0.15, "81, 100, 100; 47, 100, 100; 21"),
    Case(
        "Solves 80% against 40%",
        solving(0.8),
        solving(0.4),
        0.4,
        Shown.HIGHER,
        "16, 38, 80; 30, 83, 100; 25",
    ),
]


class Rates(NamedTuple):
    """Shares of the studies, each for every number of SEEDS."""

    false_wins: np.ndarray
    false_mean: np.ndarray
    true_wins: np.ndarray
    true_mean: np.ndarray


def sign_tests(differences: np.ndarray) -> np.ndarray:
    """What the sign test shows for each study and each number of seeds."""
    won, lost = (differences > 0).cumsum(axis=1), (differences < 0).cumsum(axis=1)
    needed = wins_needed(np.arange(differences.shape[1] + 1), DELTA)[won + lost]
    return np.select([won >= needed, lost >= needed], [Shown.HIGHER, Shown.LOWER], Shown.NOTHING)


def simulate(case: Case, studies: int) -> tuple[dict[str, Rates], float]:
    """The rates of each design, and the median seeds to settle the mean."""
    rng, shape = np.random.default_rng(0), (studies, SEEDS[-1])
    differences = case.arm(rng, shape) - case.against(rng, shape)
    # A margin of the true difference is the widest at which "the same" is false.
    margin = abs(case.advantage) or None
    mean = {1: Shown.HIGHER, 0: Shown.NOTHING, -1: Shown.LOWER}[int(np.sign(case.advantage))]

    def rates(on_wins: np.ndarray, on_mean: np.ndarray) -> Rates:
        read = [each[:, np.array(SEEDS) - 1] for each in (on_wins, on_mean)]
        pairs = list(zip(read, (case.wins, mean), strict=True))
        false = [((shown != 0) & (shown != truth)).mean(axis=0) for shown, truth in pairs]
        true = [((shown != 0) & (shown == truth)).mean(axis=0) for shown, truth in pairs]
        return Rates(*false, *true)

    fixed = statements_by_count(differences, DELTA, 1.0, margin, early=False)[1]
    early = statements_by_count(differences, DELTA, 1.0, margin, early=True)
    found = {
        "fixed": rates(sign_tests(differences), fixed),
        "early": rates(*early),
        "early, no range": rates(*statements_by_count(differences, DELTA, None, None, early=True)),
    }
    return found, float(np.median((early[1] == Shown.NOTHING).sum(axis=1) + 1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=10_000)
    studies, errors, powers = parser.parse_args().studies, [], []

    def percent(shares: np.ndarray) -> str:
        return ", ".join(f"{100 * share:.0f}" for share in shares)

    for case in CASES:
        found, median = simulate(case, studies)
        fixed, early, unbounded = found.values()
        worst = (
            *(fixed.false_wins, np.append(early.false_wins, unbounded.false_wins)),
            *(fixed.false_mean, early.false_mean),
        )
        errors.append([case.name, *(f"{each.max():.1%}" for each in worst)])
        if case.target:
            wins = (percent(each.true_wins[:3]) for each in (fixed, early, unbounded))
            means = (percent(each.true_mean[1:]) for each in (fixed, early))
            powers.append([case.name, *wins, *means, f"{median:g}", case.target])
    print(f"False statements in {studies:,} studies: the highest share at {SEEDS} seeds\n")
    print(tabulate(errors, ["Arm", "Wins", "Wins, early", "Mean", "Mean, early"], "github"))
    print("\nTrue statements, in percent\n")
    headers = ["Arm", "Wins: 10, 20, 50 seeds", "Early", "Early, no range", "Mean: 20, 50, 200"]
    print(tabulate(powers, [*headers, "Early", "Median seeds", "Target"], "github"))


if __name__ == "__main__":
    main()
