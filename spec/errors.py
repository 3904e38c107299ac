"""Errors that are the input's fault, and the wording that they share."""

from collections.abc import Iterable
from difflib import get_close_matches
from itertools import islice

from .phrases import listed

_MOST_CHOICES = 12


class InputError(Exception):
    """Bad input. The command line prints the message, with no traceback, and exits with 2."""


class MetricError(InputError):
    """A run gave a metric that is not finite or is out of range. `metrics` has the finite ones."""

    def __init__(self, message: str, metrics: dict[str, float] | None = None) -> None:
        super().__init__(message)
        self.metrics = metrics or {}


def closest(word: str, choices: Iterable[str]) -> str | None:
    """The choice of which `word` is most likely a misspelling."""
    matches = get_close_matches(word[:100].lower(), list(islice(choices, 200)), n=1, cutoff=0.7)
    return matches[0] if matches else None


def suggest(word: str, choices: Iterable[str]) -> str:
    """The fix for a name that is not among `choices`."""
    names = list(choices)
    if match := closest(word, names):
        return f"Did you mean '{match}'?"
    return f"Choose from: {listed(names, _MOST_CHOICES)}." if names else "Remove it."
