"""Verdicts under thresholds that were chosen after results were seen."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from .....spec.phrases import joined
from .....spec.records.verification import AdjustedThresholds
from ....formats.cells import Row, clipped
from ....formats.elements import Element, table
from ....results import Judgement, TaskResults
from ....sections.environment import cap_clause, cap_column, greedy_clause
from ....sections.tables import arm_columns, tally, tally_of, verdict_phrases
from ....statistics.estimates import LEVELS, verdict

_NOTE = (
    "Adjusted thresholds were chosen after results were seen, and never replace the study's. "
    "They are held against the study's intervals; an agent without one keeps its own."
)


@dataclass(frozen=True)
class Adjustment:
    """At most one new threshold for each of a task's agents."""

    task: TaskResults
    values: dict[str, float]
    reason: str | None

    @property
    def label(self) -> str:
        goals = self.task.settings.objectives
        return ", ".join(f"{a} {goals[a].comparator} {value:g}" for a, value in self.values.items())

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
        adjusted = joined(verdict_phrases(map(self.verdict, judgements)))
        declared = joined(verdict_phrases(each.verdict["corrected"] for each in judgements))
        return (
            f"Adjusted after seeing results, on {self.task.name} with {self.label}: {adjusted}. "
            f"The study's corrected verdicts stand: {declared}{cap_clause(self.task)}"
            f"{greedy_clause(self.task)}."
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


def judge(task: TaskResults, stored: Sequence[AdjustedThresholds]) -> list[Adjustment]:
    """The thresholds of one record apply together, and apart from every other record's."""
    agents = task.settings.objectives
    return [
        Adjustment(task, values, each.reason)
        for each in stored
        if each.task == task.name and task.started_arms
        if (values := {agent: each.values[agent] for agent in agents if agent in each.values})
    ]


def elements(task: TaskResults, adjustments: Sequence[Adjustment]) -> list[Element]:
    cap = cap_column(task)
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
        | cap
        for each in adjustments
        for arm in task.started_arms
    ]
    return table(f"adjusted-{task.name}", rows, _NOTE)
