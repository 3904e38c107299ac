"""The power of a design: the chance of each statement, under an assumption on the differences."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import count, pairwise
from statistics import NormalDist, fmean, stdev
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import binom

from ..errors import InputError
from ..kinds import KINDS
from ..phrases import joined, listed
from ..study import ArmId, Study
from .betting import Shown, shown_by_count
from .designs import Design, designs

TARGET = 0.8
HORIZONS = (64, 256, 1000, 4000)  # seeds; each is simulated only if the last was too short
STUDIES = (500, 4000)  # the fewest and the most that are simulated
DRAWS = 2_000_000  # decides their number within those limits
MIN_RESAMPLED = 20  # with fewer seeds, resampling would rule out all that they did not show

_EVEN = "neither arm wins more often, so the statement would be false"
_NO_EFFECT = "the means are equal, so the statement would be false"
_BEYOND_MARGIN = "the effect is not within the margin, so the statement would be false"
_STOPS_FIRST = (
    "`until: decided` too often stops the comparison on another statement first, whatever the "
    "count. Fixed seeds would not"
)

# An earlier study's differences, by task, compared metric, arm and the arm that it is against.
Earlier = Mapping[tuple[str, str, ArmId, ArmId], Sequence[float]]


@dataclass(frozen=True)
class Assumption:
    """The distribution of a seed's difference: normal, or else each of `values` equally often."""

    mean: float
    sd: float
    values: tuple[float, ...] = ()

    @classmethod
    def like(cls, differences: Sequence[float]) -> "Assumption":
        resampled = tuple(differences) if len(differences) >= MIN_RESAMPLED else ()
        return cls(fmean(differences), stdev(differences), resampled)

    def signs(self) -> tuple[float, float]:
        """The chances of a positive and of a negative difference."""
        if self.sd and not self.values:
            above = NormalDist().cdf(self.mean / self.sd)
            return above, 1 - above
        values = np.array(self.values or [self.mean])
        return float(np.mean(values > 0)), float(np.mean(values < 0))

    def draw(self, studies: int, seeds: int) -> np.ndarray:
        rng, shape = np.random.default_rng(0), (studies, seeds)
        return (
            rng.choice(self.values, shape) if self.values else rng.normal(self.mean, self.sd, shape)
        )


class Power(NamedTuple):
    """How likely one statement is."""

    chance: float  # with the planned seeds
    seeds_for_80: int | None  # the fewest; None if more than the last of HORIZONS
    never: str | None = None  # why no number of seeds would do, if that is so


def power_of_effect(study: Study, effect: float, sd: float) -> dict[str, Any]:
    """The plan's `power`, if each comparison's differences are normal with this mean and sd."""
    if not math.isfinite(effect) or not 0 <= sd < math.inf:
        raise InputError("--effect must be a finite number, and --sd one that is not negative.")
    planned = _designs(study)
    fitting = [d for d in planned if math.hypot(effect, sd) <= (d.width or math.inf)]
    tasks = joined(
        d.contrast.task for d in planned if math.hypot(effect, sd) > (d.width or math.inf)
    )
    misfit = f"No differences within the range of {tasks} have that mean and standard deviation."
    if not fitting:
        raise InputError(f"{misfit} Give both in the metric's own units.")
    assumed = (
        f"Assumed: each seed's difference between two arms is normal, with mean {effect:g} and "
        f"standard deviation {sd:g}. For independent arms, that is 1.41 times each arm's own."
    )
    rows = [(design, Assumption(effect, sd)) for design in fitting]
    return _record(study, rows, [assumed, *([misfit] if tasks else [])])


def power_like(
    study: Study, earlier: Earlier, folder: str, warnings: Sequence[str] = ()
) -> dict[str, Any]:
    """The plan's `power`, if each comparison's differences are like its namesake's in `folder`."""
    rows, missing = [], []
    for design in _designs(study):
        task, arm, against = design.contrast.task, design.contrast.arm, design.contrast.against
        metric = KINDS[study.kind].compared(study.manifest, task)
        turned = [-each for each in earlier.get((task, metric, against, arm), ())]
        differences = earlier.get((task, metric, arm, against), turned)
        if len(differences) > 1 and max(map(abs, differences)) <= (design.width or math.inf):
            rows.append((design, Assumption.like(differences)))
        else:
            missing.append(f"{'/'.join(arm)} against {'/'.join(against)} in {metric} on {task}")
    lacking = f"{folder} has no two finished seeds, within the range, of {joined(missing, 4)}."
    if not rows:
        raise InputError(f"{lacking} Use its names of tasks and arms, or give --effect and --sd.")
    assumed = (
        f"Assumed: each comparison's differences are like those in {folder}. They are resampled "
        f"where it has {MIN_RESAMPLED} seeds or more, and otherwise normal with its mean and "
        "standard deviation. Few seeds give a rough guess, and too hopeful a one if the arms were "
        "picked by those results."
    )
    return _record(study, rows, [assumed, *([lacking] if missing else [])], warnings)


def like_warnings(study: Study, earlier: Study, ran: Collection[int], folder: str) -> Iterator[str]:
    """What to beware of in planning by an `earlier` study, which has results on the seeds `ran`."""
    seeds = {profile.seed for profile in study.profiles}
    if reused := sorted(seeds.intersection(ran)):
        taken = {seed for each in (study, earlier) for arm in each.arms for seed in arm.seeds}
        start = next(s for s in count(1000, 1000) if taken.isdisjoint(range(s, s + len(seeds))))
        yield (
            f"This study reuses seeds of {folder} ({listed(reused)}). Results that guided a design "
            f"cannot confirm it: for a new study, set `start: {start}` under `seeds`."
        )
    if earlier.stops_early:
        yield (
            f"{folder} ran until decided. Stopping at a clear result overstates the effect, so "
            "these chances are too hopeful: try a smaller --effect too."
        )


def _designs(study: Study) -> list[Design]:
    if not study.contrasts:
        raise InputError("Power is of comparisons, and the study plans none. Add a control.")
    return designs(study)


def _record(
    study: Study,
    rows: Sequence[tuple[Design, Assumption]],
    assumed: list[str],
    warnings: Sequence[str] = (),
) -> dict[str, Any]:
    method = (
        "A chance is that of the statement in the effect's direction. The sign test's is exact; "
        "the betting interval's is simulated from a fixed seed, with a standard error of 1 to 2 "
        "points."
    )
    if study.manifest.families.correction == "holm":
        method += " Holm's correction can only add to the chance of wins."
    return {
        "assumptions": [*assumed, method],
        "warnings": list(warnings),
        "most_seeds": HORIZONS[-1],
        "comparisons": [_row(*row) for row in rows],
    }


def _row(design: Design, assumed: Assumption) -> dict[str, Any]:
    contrast, level, width, margin = design.contrast, design.level, design.width, design.margin
    seeds, early = len(contrast.seeds), contrast.sequential
    direction = Shown.HIGHER if assumed.mean >= 0 else Shown.LOWER

    def simulated(wanted: Shown, *, of_signs: bool = False) -> Power:
        return _simulated(assumed, seeds, level, width, margin, early, wanted, of_signs)

    powers = {
        "wins": simulated(direction, of_signs=True) if early else sign_power(assumed, seeds, level),
        "mean": simulated(direction) if width else None,
        "equivalent": simulated(Shown.EQUIVALENT) if width and margin else None,
    }
    return {
        "task": contrast.task,
        "arm": contrast.arm._asdict(),
        "against": contrast.against._asdict(),
        "seeds": seeds,
        "effect": assumed.mean,
        "sd": assumed.sd,
        "resampled": bool(assumed.values),
        **{name: power and power._asdict() for name, power in powers.items()},
    }


@cache
def sign_power(assumed: Assumption, seeds: int, level: float) -> Power:
    """The exact chance that the sign test names the arm that wins more often."""
    signs = assumed.signs()
    untied, counts = min(1.0, sum(signs)), np.arange(max(seeds, HORIZONS[-1]) + 1)
    if not untied:
        return Power(0.0, None, _EVEN)
    by_untied = binom.sf(wins_needed(counts, level) - 1, counts, max(signs) / sum(signs))

    def chance(total: int) -> float:
        return float(binom.pmf(counts[: total + 1], total, untied) @ by_untied[: total + 1])

    reached = np.flatnonzero(by_untied >= TARGET)
    totals = range(reached[0], HORIZONS[-1] + 1) if len(reached) else ()
    fewest = next((n for n in totals if chance(n) >= TARGET), None)
    return Power(min(1.0, chance(seeds)), fewest, _EVEN if signs[0] == signs[1] else None)


def wins_needed(untied: np.ndarray, level: float) -> np.ndarray:
    """The fewest wins with which the sign test passes, for each number of untied seeds."""
    return binom.isf(level / 2 * (1 + 1e-12), untied, 0.5) + 1  # a p-value at the level passes


def statements_by_count(
    differences: np.ndarray, level: float, width: float | None, margin: float | None, early: bool
) -> tuple[np.ndarray, np.ndarray]:
    """What betting shows of the wins and of the mean, for each study and each number of seeds.

    If `early`, that number is the cap, and a study keeps what it showed when it was settled.
    """
    wins = shown_by_count(np.sign(differences), level, 1.0) if early else None
    mean = shown_by_count(differences, level, width, margin) if width else None
    nothing = np.zeros(differences.shape, np.int8)
    if wins is None:
        return nothing, nothing if mean is None else mean
    settled = (wins if mean is None else mean) != Shown.NOTHING
    counts = np.arange(differences.shape[1])
    stops = np.where(settled.any(axis=1), settled.argmax(axis=1), len(counts))
    read = np.minimum(counts, stops[:, None])
    return (
        np.take_along_axis(wins, read, axis=1),
        nothing if mean is None else np.take_along_axis(mean, read, axis=1),
    )


@cache
def _chances(
    assumed: Assumption,
    horizon: int,
    level: float,
    width: float | None,
    margin: float | None,
    early: bool,
) -> np.ndarray:
    """The share of simulated studies, by [wins or mean, Shown, number of seeds - 1]."""
    studies, unit = int(np.clip(DRAWS // horizon, *STUDIES)), width or assumed.sd or 1.0
    drawn = (assumed.draw(studies, horizon) / unit).astype(np.float32)  # for speed
    shown = statements_by_count(drawn, level, width and 1.0, margin and margin / unit, early)
    return np.array([[(each == value).mean(axis=0) for value in Shown] for each in shown])


def _simulated(
    assumed: Assumption,
    seeds: int,
    level: float,
    width: float | None,
    margin: float | None,
    early: bool,
    wanted: Shown,
    of_signs: bool,
) -> Power:
    def curve(horizon: int, of_mean: bool = not of_signs, shown: Shown = wanted) -> np.ndarray:
        return _chances(assumed, horizon, level, width, margin, early)[int(of_mean), shown]

    # A number of seeds is always read from the same simulation, so the two figures agree.
    chance = float(curve(next((h for h in HORIZONS if h >= seeds), seeds))[seeds - 1])
    # A false statement stays below the level, however many seeds there are.
    if of_signs:
        never = _EVEN if len(set(assumed.signs())) == 1 else None
    elif wanted is Shown.EQUIVALENT:
        never = None if abs(assumed.mean) < (margin or 0) else _BEYOND_MARGIN
    else:
        never = None if assumed.mean else _NO_EFFECT
    if never:
        return Power(chance, None, never)
    for start, horizon in pairwise((0, *HORIZONS)):
        if len(reached := np.flatnonzero(curve(horizon)[start:] >= TARGET)):
            return Power(chance, start + int(reached[0]) + 1)
        # Only the studies that are still going could add to the chance.
        if early and curve(horizon)[-1] + curve(horizon, bool(width), Shown.NOTHING)[-1] < TARGET:
            return Power(chance, None, _STOPS_FIRST)
    return Power(chance, None)
