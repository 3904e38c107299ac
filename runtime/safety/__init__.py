"""Safe learning on PettingZoo environments, with or without a manifest. See docs/safety.md."""

from .api import (
    ParameterizedIPPO,
    TrainResult,
    run_cpo,
    run_icpo,
    run_ippo,
    run_ippo_lagrangian,
    run_parameterized_ippo,
)

__all__ = [
    "ParameterizedIPPO",
    "TrainResult",
    "run_cpo",
    "run_icpo",
    "run_ippo",
    "run_ippo_lagrangian",
    "run_parameterized_ippo",
]
