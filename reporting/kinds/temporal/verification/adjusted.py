"""Verdicts under thresholds that were chosen after results were seen."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from .....spec.verification import AdjustedThreshold
from ....blocks import Block, table
from ....cells import Row, clipped
from ....results import Judgement, TaskResults
from ....row_parts import arm_columns, tally, tally_of
from ....statistics import LEVELS, verdict
from ....text import joined, tallied

_NOTE = (
    "Adjusted thresholds were chosen after results were seen, and never replace the study's. "
    "They are held against the study's intervals; an agent without one keeps its own."
)


@dataclass(frozen=True)
class Adjustment:
    """At most one new threshold for each of a task's agents."""

    task: TaskResults
    thresholds: Sequence[AdjustedThreshold]

    @cached_property
    def values(self) -> dict[str, float]:
        return {each.agent: each.value for each in self.thresholds}

    @property
    def label(self) -> str:
        goals = self.task.settings.objectives
        return ", ".join(f"{a} {goals[a].comparator} {value:g}" for a, value in self.values.items())

    @property
    def reason(self) -> str | None:
        reasons = dict.fromkeys(each.reason for each in self.thresholds)
        return "; ".join(filter(None, reasons)) or None

    def verdict(self, judgement: Judgement, level: str = "corrected") -> str:
        agents: dict[str, Any] = judgement.fields["agents"]
        thresholds = {agent: entry["threshold"] for agent, entry in agents.items()} | self.values
        return verdict(
            (entry[level], entry["comparator"], thresholds[agent])
            for agent, entry in agents.items()
        )

    @property
    def sentence(self) -> str:
        judgements = [judgement for _, _, judgement in self.task.completed()]
        adjusted = joined(tallied(map(self.verdict, judgements)))
        declared = joined(tallied(each.verdict["corrected"] for each in judgements))
        return (
            f"Adjusted after seeing results, on {self.task.name} with {self.label}: {adjusted}. "
            f"The study's corrected verdicts stand: {declared}."
        )

    @property
    def record(self) -> dict[str, Any]:
        return {
            "task": self.task.name,
            "thresholds": self.values,
            "reason": self.reason,
            "profiles": [
                {
                    **arm.by_seed[seed].identity,
                    "verdict": judgement.verdict,
                    "adjusted_verdict": {level: self.verdict(judgement, level) for level in LEVELS},
                }
                for arm, seed, judgement in self.task.completed()
            ],
        }


def judge(task: TaskResults, stored: Sequence[AdjustedThreshold]) -> list[Adjustment]:
    """A task's thresholds apply together. If an agent has several, each value applies apart."""
    agents = task.settings.objectives
    own = [each for each in stored if each.task == task.name and each.agent in agents]
    if not (own and task.started_arms):
        return []
    if len({each.agent for each in own}) == len(own):
        return [Adjustment(task, own)]
    by_value: dict[float, list[AdjustedThreshold]] = defaultdict(list)
    for each in own:
        by_value[each.value].append(each)
    return [Adjustment(task, by_value[value]) for value in sorted(by_value)]


def blocks(task: TaskResults, adjustments: Sequence[Adjustment]) -> list[Block]:
    rows: list[Row] = [
        arm_columns(arm)
        | {
            "Study's corrected verdicts": tally(arm),
            "Adjusted thresholds": each.label,
            "Adjusted corrected verdicts": tally_of(
                list(map(each.verdict, arm.judgements.values()))
            ),
            "Reason": clipped(each.reason),
        }
        for each in adjustments
        for arm in task.started_arms
    ]
    return table(f"adjusted-{task.name}", rows, _NOTE)
