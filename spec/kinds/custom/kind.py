"""The custom kind: its metrics, what its settings are for, and what its workers need."""

from typing import Any

from ...execution import Resources
from ...planning.activity import only_in
from ..kind import Kind, Measure, Roles
from .manifest import CustomManifest
from .rules import check_arm, check_plan, check_tasks
from .settings import CustomSettings

_AS_PARAMETER = "Pass it to your code under `params`."
_JUDGING = {"metrics": {"__all__": {"better", "range"}}, "threaded": True}


def measures(manifest: CustomManifest, task: str) -> dict[str, Measure]:
    metrics = manifest.tasks[task].metrics.items()
    return {name: Measure(metric.better == "lower", metric.range) for name, metric in metrics}


def is_outcome(settings: CustomSettings, outcome: dict[str, Any]) -> bool:
    values = outcome["metrics"]
    return all(
        isinstance(values[name], int | float) and metric.admits(values[name])
        for name, metric in settings.metrics.items()
    ) and all(len(each["steps"]) == len(each["values"]) > 0 for each in outcome["curves"].values())


CUSTOM = Kind(
    manifest=CustomManifest,
    settings=CustomSettings,
    conditions={
        "evaluation.episodes": (only_in("temporal, safety or rl"),),
        "families.bound": (only_in("temporal or safety"),),
    },
    refused_keys={
        key: (f"a custom study has no `{key}` of its own", _AS_PARAMETER)
        for key in ("budget", "training", "env", "env_args", "episodes")
    },
    check_tasks=check_tasks,
    check_arm=check_arm,
    check_plan=check_plan,
    starter_folders=("experiment",),
    rough_seconds=lambda *_: 600,  # nothing is known, so this errs towards giving no advice
    measures=measures,
    roles=Roles(
        evaluation=(),
        neither=lambda _: _JUDGING,
        code=("function",),
        modules=("spec.kinds.custom",),
    ),
    is_outcome=is_outcome,
    resources=lambda settings, _: Resources(
        gpus=int(settings.device == "cuda"), threaded=settings.threaded
    ),
    deep_case=lambda settings: repr(settings.params if settings.command else [*settings.params]),
)
