"""When twins or samples give cause for a warning, in a study's report and in `studyctl measure`."""

from collections.abc import Mapping

MIN_TWINS = 30
MIN_OPENING_SHARE = 0.9
MAX_CUT_OFF = 0.1

Counts = Mapping[str, int]  # of samples: `calls`, those `opened` by the decision, and so on


def misses_calls(counts: Counts) -> bool:
    """Whether too many calls open without the decision token."""
    return counts["opened"] < MIN_OPENING_SHARE * counts["calls"]


def has_strays(counts: Counts) -> bool:
    """Whether the decision token too often opens something other than a call."""
    return counts["opened"] < MIN_OPENING_SHARE * (counts["opened"] + counts["strays"])


def is_cut_short(counts: Counts) -> bool:
    return counts["cut_off"] > MAX_CUT_OFF * counts["samples"]
