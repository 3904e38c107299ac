"""What a CMR study's held-out twins can certify, known before anything runs."""

from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from ...chats import read_twins
from ...planning.bounds import error_rates, t_half_width
from ..kind import PlanTable
from .manifest import CmrManifest

_COLUMNS = {
    "task": "Task",
    "family": "Twin family",
    "decision_token": "Token",
    "twins": "Held out",
    "tolerance": "Tolerance",
    "largest_sd": "Largest SD",
}


def plan_tables(manifest: CmrManifest, sizes: Mapping[str, int], base: Path) -> list[PlanTable]:
    title = (
        "Largest standard deviation of drift, over held-out twins, at which a mean drift of 0 is "
        f"certified\n(corrected paired t interval, delta {manifest.families.delta:g}):"
    )
    return [PlanTable("tolerances", title, _COLUMNS, list(_rows(manifest, sizes, base)))]


def _rows(manifest: CmrManifest, sizes: Mapping[str, int], base: Path) -> Iterator[dict[str, Any]]:
    count_twins = cache(lambda file: len(read_twins(base / file)))
    families = manifest.families
    for task, declared in manifest.tasks.items():
        size = sizes[families.name_for(task)]
        delta = error_rates(families.delta, len(declared.twins), size)["corrected"]
        for name, family in declared.twins.items():
            twins = count_twins(family.held_out)
            largest_sd = family.tolerance / t_half_width(1.0, twins, delta)
            values = (
                task,
                name,
                " or ".join(family.decision.tokens) or "(template)",
                twins,
                family.tolerance,
            )
            yield dict(zip(_COLUMNS, (*values, largest_sd), strict=True))
