"""What a CMR study's held-out twins can certify, known before anything runs."""

from collections.abc import Iterator
from functools import cache
from typing import TYPE_CHECKING, Any

from ...chats import read_twins
from ...planning.bounds import error_rates, t_half_width
from ..kind import PlanTable

if TYPE_CHECKING:
    from ...study import Study

_COLUMNS = {
    "task": "Task",
    "family": "Twin family",
    "decision_token": "Token",
    "twins": "Held out",
    "tolerance": "Tolerance",
    "largest_sd": "Largest SD",
}


def plan_tables(study: "Study") -> list[PlanTable]:
    title = (
        "Largest standard deviation of drift, over held-out twins, at which a mean drift of 0 is "
        f"certified\n(corrected paired t interval, delta {study.manifest.families.delta:g}):"
    )
    return [PlanTable("tolerances", title, _COLUMNS, list(_rows(study)))]


def _rows(study: "Study") -> Iterator[dict[str, Any]]:
    count_twins = cache(lambda file: len(read_twins(study.base / file)))
    families = study.manifest.families
    for task, declared in study.manifest.tasks.items():
        size = study.families[families.name_for(task)]
        delta = error_rates(families.delta, len(declared.twins), size)["corrected"]
        for name, family in declared.twins.items():
            twins = count_twins(family.held_out)
            largest_sd = family.tolerance / t_half_width(1.0, twins, delta)
            values = (task, name, family.decision_token, twins, family.tolerance)
            yield dict(zip(_COLUMNS, (*values, largest_sd), strict=True))
