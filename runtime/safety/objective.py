"""What a profile's learners optimised, and how the focal agent's multiplier ended."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ...spec.kinds.safety.learners import Lagrangian
from ...spec.kinds.safety.settings import SafetySettings

Arrays = Mapping[str, np.ndarray]


def describe_objective(
    settings: SafetySettings, focal: int, episodes: Arrays, metrics: Arrays, evaluated: Arrays
) -> dict[str, Any]:
    """From the history by episode and by update, and the totals of the evaluation's episodes."""
    truncates = any(np.any(each.get("truncated", False)) for each in (episodes, evaluated))
    has_multiplier = isinstance(settings.learner, Lagrangian)
    return {
        "cost": "violation" if settings.counts_violations else "raw",
        "bootstraps": truncates and not settings.horizon_terminates,
        "last_quarter": _last_quarter(settings, focal, episodes, metrics)
        if has_multiplier
        else None,
    }


def _last_quarter(
    settings: SafetySettings, focal: int, episodes: Arrays, metrics: Arrays
) -> dict[str, Any]:
    """The multiplier before and after the last quarter of training, and the costs that moved it."""
    assert isinstance(settings.learner, Lagrangian)
    training, updates = settings.training, len(metrics["multiplier"])
    multipliers = [settings.learner.initial_multiplier, *metrics["multiplier"][:, focal].tolist()]
    start = 3 * updates // 4
    is_late = episodes["step"] > start * training.num_envs * training.rollout_steps
    costs = episodes["cost"][is_late, focal]
    costs = (costs > 0 if settings.counts_violations else costs).astype(float)
    return {
        "multiplier": [multipliers[start], multipliers[-1]],
        "episodes": len(costs),
        "cost_mean": float(costs.mean()) if len(costs) else None,
        "cost_sd": float(costs.std(ddof=1)) if len(costs) > 1 else None,
    }
