"""Errors that are the input's fault, and the wording that they share."""

from collections.abc import Iterable
from difflib import get_close_matches
from itertools import islice

MAX_LISTED = 12


class InputError(Exception):
    """Bad input. The command line prints the message, with no traceback, and exits with 2."""


def closest(word: str, choices: Iterable[str]) -> str | None:
    """The choice of which `word` is most likely a misspelling."""
    matches = get_close_matches(word[:100].lower(), list(islice(choices, 200)), n=1, cutoff=0.7)
    return matches[0] if matches else None


def listing(names: Iterable[object]) -> str:
    shown = [str(name) for name in islice(names, MAX_LISTED + 1)]
    return ", ".join(shown if len(shown) <= MAX_LISTED else [*shown[:-1], "..."])


def suggest(word: str, choices: Iterable[str]) -> str:
    """The fix for a name that is not among `choices`."""
    names = list(choices)
    if match := closest(word, names):
        return f"Did you mean '{match}'?"
    return f"Choose from: {listing(names)}." if names else "Remove it."
