"""Custom studies: call the user's function or command, and check the metrics that it gives."""

import time
from pathlib import Path
from typing import Any

from ...spec.kinds.custom.settings import CustomSettings
from ...spec.profile import Profile
from ..custom.command import check_command, run_command
from ..custom.function import call_function, checked_function
from ..custom.metrics import checked_metrics
from ..custom.run import Run
from .workspace import Workspace


def run(profile: Profile, workspace: Workspace) -> dict[str, Any]:
    settings, own = profile.settings, Run(workspace)
    began = time.monotonic()
    if settings.command:
        values, source = run_command(settings, profile.seed, own, workspace), "The command wrote"
    else:
        values = call_function(settings, profile.seed, own, workspace.base)
        source = f"{settings.function} returned"
    return {
        "run_seconds": round(time.monotonic() - began, 3),
        "metrics": checked_metrics(values, settings.metrics, source),
        "curves": own.curves(),
    }


def check(settings: CustomSettings, base: Path) -> list[str]:
    """Load the function or find the program, and run neither. Raises InputError."""
    if settings.command:
        check_command(settings, base)
    else:
        checked_function(settings, base)
    return []
