"""What a CMR study's held-out twins can certify, known before anything runs."""

import math
from collections.abc import Iterator
from functools import cache
from typing import TYPE_CHECKING, Any

from ..chats import read_twins
from .kind import PlanTable

if TYPE_CHECKING:
    from ..study import Study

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
    from scipy.special import stdtrit

    count_twins = cache(lambda file: len(read_twins(study.base / file)))
    families = study.manifest.families
    for task, declared in study.manifest.tasks.items():
        delta = families.delta / (len(declared.twins) * study.families[families.name_for(task)])
        for name, family in declared.twins.items():
            twins = count_twins(family.held_out)
            per_tolerance = math.sqrt(twins) / -float(stdtrit(twins - 1, delta / 2))
            values = (task, name, family.decision_token, twins, family.tolerance)
            yield dict(zip(_COLUMNS, (*values, family.tolerance * per_tolerance), strict=True))
