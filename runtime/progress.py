"""Curves from the lines of progress.jsonl, in which attempts may cover the same steps."""

from typing import NamedTuple


class Point(NamedTuple):
    step: float
    value: float
    time: float = 0.0  # since the epoch, where it is needed


class LoggedCurves:
    """Points by name. An attempt replaces all that was logged from its own first step on."""

    def __init__(self) -> None:
        self.points: dict[str, list[Point]] = {}
        self._attempts: dict[str, str] = {}

    def begin(self, name: str, attempt: str, step: float) -> bool:
        """Call before adding a point. Returns whether points of earlier attempts were dropped."""
        if self._attempts.get(name) == attempt:
            return False
        self._attempts[name], earlier = attempt, self.points.get(name, [])
        self.points[name] = [point for point in earlier if point.step < step]
        return len(self.points[name]) < len(earlier)
