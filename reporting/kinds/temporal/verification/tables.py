"""A task's verification as tables: arms at a glance, then every agent and response."""

from collections.abc import Iterator, Sequence
from typing import Any

from ....formats.cells import (
    Header,
    Row,
    combined,
    number,
    out_of,
    signed,
    signed_apart,
    spread,
    whole,
    yes_or_no,
)
from ....formats.elements import Element, folded, table
from ....results import ArmResults, TaskResults
from ....sections.tables import profile_columns
from .judging import VerifiedProfile

_EXACT = ".4f"
_GAIN = ".3g"  # so that a small gain never reads as none


def deviations(task: TaskResults, profiles: Sequence[VerifiedProfile]) -> list[Element]:
    by_arm: dict[str, list[VerifiedProfile]] = {}
    for each in profiles:
        if each.exact or each.lower_bounds:
            by_arm.setdefault(each.arm.label, []).append(each)
    arms = (_arm_row(members[0].arm, members) for members in by_arm.values())
    exact = (row for each in profiles for row in _exact_rows(each))
    learned = (row for each in profiles for row in _learned_rows(each))
    borrowed = (row for each in profiles for row in _borrowed_rows(each))
    return [
        *table(f"verification-{task.name}", arms),
        *folded("Exact values of every agent", table(f"best_responses-{task.name}", exact)),
        *folded("Every learned response", table(f"learned_responses-{task.name}", learned)),
        *folded("Trials of other seeds' policies", table(f"sibling_trials-{task.name}", borrowed)),
    ]


def _arm_row(arm: ArmResults, profiles: Sequence[VerifiedProfile]) -> Row:
    row: Row = {
        "Arm": arm.label,
        "Seeds: verified/needed": out_of(len(profiles), len(arm.by_seed)),
    }
    if exact := [each for each in profiles if each.exact]:
        lowest = [min(agent["satisfaction"] for agent in each.exact.values()) for each in exact]
        row["Exact minimum satisfaction: mean (range)"] = spread(lowest, _EXACT)
    columns = {
        "ε (upper bound on any gain)": [each.epsilon for each in profiles],
        "NashConv": [each.nash_conv for each in profiles],
        "Gain, of only some agents": [
            max(each.gains) for each in profiles if each.gains and each.epsilon is None
        ],
        "Largest gain, lower bound": [max(each.lower_bounds, default=None) for each in profiles],
        "NashConv, lower bound": [each.nash_conv_lower_bound for each in profiles],
    }
    for header, values in columns.items():
        if known := [value for value in values if value is not None]:
            row[f"{header}: mean (range)"] = spread(known, _GAIN)
    return row


def _agent_columns(profile: VerifiedProfile, agent: str) -> Row:
    return profile_columns(profile.arm, profile.result.profile.seed) | {"Agent": agent}


def _exact_rows(profile: VerifiedProfile) -> Iterator[Row]:
    for agent, exact in profile.exact.items():
        covered = {level: yes_or_no(holds) for level, holds in exact["covered"].items()}
        sibling: Row = {}
        if best := profile.exact_siblings.get(agent):
            sibling["Best other seed"] = whole(best["sibling"])
            sibling["Gain with its policy"] = number(best["gain"], f"z{_GAIN}")
        yield _agent_columns(profile, agent) | {
            "Satisfaction": number(exact["satisfaction"], _EXACT),
            "Meets threshold": yes_or_no(exact["meets_threshold"]),
            "Best response": number(exact["best_response"], _EXACT),
            "Gain (upper bound)": number(exact["gain"], _GAIN),
            **sibling,
            "Covered: nominal, corrected": combined("{nominal}, {corrected}", **covered),
        }


def _learned_rows(profile: VerifiedProfile) -> Iterator[Row]:
    for agent, trial in profile.trials("learned"):
        settings: Row = {"Steps": number(trial["steps"], ",d"), "CER": yes_or_no(trial["cer"])}
        yield _agent_columns(profile, agent) | settings | _trial_columns(trial)


def _borrowed_rows(profile: VerifiedProfile) -> Iterator[Row]:
    for agent, trial in profile.trials("borrowed"):
        source: Row = {"Policy of seed": whole(trial["sibling"])}
        yield _agent_columns(profile, agent) | source | _trial_columns(trial)


def _trial_columns(trial: dict[str, Any]) -> Row:
    changed = {key: whole(trial[key]) for key in ("gained", "lost")}
    own = out_of(trial["successes"], trial["episodes"])
    return {
        Header("Own successes/episodes", "Own successes"): own,
        "Episodes: gained, lost": combined("{gained}, {lost}", **changed),
        "Gain, estimate": signed(trial["gain"]),
        "Gain, corrected lower bound": signed_apart(trial["lower_bound"]),
    }
