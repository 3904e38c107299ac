"""From the lines that a profile has logged to curves of a bounded size."""

from collections.abc import Iterable
from statistics import fmean
from typing import Any

from ..progress import LoggedCurves, Point

MAX_POINTS = 100


def curves_from(lines: Iterable[dict[str, Any]]) -> dict[str, dict[str, list[float]]]:
    """By logged name, `steps` in rising order and the `values` there.

    A resumed attempt replaces all that was logged from its own first step on.
    """
    curves = LoggedCurves()
    for line in lines:
        step = line["steps"]
        for name, value in line["values"].items():
            curves.begin(name, line["attempt"], step)
            if value is not None:
                curves.points[name].append(Point(step, value))
    return {name: _binned(logged) for name, logged in curves.points.items() if logged}


def _binned(points: list[Point]) -> dict[str, list[float]]:
    """The means of runs of neighbouring steps. The values of one step are averaged first."""
    by_step: dict[float, list[float]] = {}
    for step, value, _ in points:
        by_step.setdefault(step, []).append(value)
    steps = sorted(by_step)
    count = min(len(steps), MAX_POINTS)
    bins = [steps[len(steps) * i // count : len(steps) * (i + 1) // count] for i in range(count)]
    return {
        "steps": [fmean(each) for each in bins],
        "values": [fmean(fmean(by_step[step]) for step in each) for each in bins],
    }
