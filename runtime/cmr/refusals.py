"""The settings, models and launches that Common-Mode Rejection cannot work with."""

import os
from collections.abc import Mapping
from typing import Any, TypeVar

import torch
from pydantic import ValidationError
from torch import Tensor

from ...spec.errors import InputError, suggest
from ...spec.kinds.cmr.method import Cmr, Refinements
from ...spec.kinds.cmr.method_rules import method_problems
from ...spec.phrases import printable

Settings = TypeVar("Settings", Cmr, Refinements)

# Classes of modules and parameters, by name: importing them is slow, or needs DeepSpeed.
_SHARDED = {"FullyShardedDataParallel", "FSDPModule", "DTensor", "DeepSpeedEngine"}


def checked_settings(
    config: Cmr | Mapping[str, Any], refinements: Refinements | Mapping[str, Any] | None
) -> tuple[Cmr, Refinements]:
    cmr = _parsed(Cmr, config, "cmr")
    problems = [
        f"cmr.{'.'.join(keys)}: {cause}. {fix}" for keys, cause, fix in method_problems(cmr)
    ]
    if cmr.enabled and cmr.target and cmr.mode == "hold":
        problems.append("cmr.target: does nothing under mode: hold. Set mode: target.")
    if problems:
        raise InputError(printable("\n".join(problems)))
    return cmr, _parsed(Refinements, refinements or {}, "refinements")


def _parsed(model: type[Settings], given: Settings | Mapping[str, Any], name: str) -> Settings:
    try:
        return model.model_validate(given)
    except ValidationError as error:
        lines = []
        for problem in error.errors():
            cause = f"{problem['msg']}."
            if problem["type"] == "extra_forbidden":
                cause = f"unknown key. {suggest(str(problem['loc'][-1]), model.model_fields)}"
            lines.append(f"{'.'.join(map(str, (name, *problem['loc'])))}: {cause}")
        raise InputError(printable("\n".join(lines))) from None


def require_one_device(*, sharded: bool, devices: int) -> None:
    if sharded:
        raise InputError("CMR needs whole parameters, so it cannot run under FSDP or DeepSpeed.")
    if devices > 1:
        raise InputError(
            f"CMR runs in one process on one device, but this run has {devices}. Start it "
            "without a launcher, and choose one GPU with CUDA_VISIBLE_DEVICES."
        )


def trained_parameters(model: torch.nn.Module) -> list[Tensor]:
    """The parameters that require grad, if they can be corrected."""
    trained = {name: value for name, value in model.named_parameters() if value.requires_grad}
    classes = {type(part) for part in (*model.modules(), *trained.values())}
    has_group = torch.distributed.is_available() and torch.distributed.is_initialized()
    require_one_device(
        sharded=any(base.__name__ in _SHARDED for each in classes for base in each.__mro__)
        or any(hasattr(value, "ds_id") for value in trained.values()),  # DeepSpeed's ZeRO-3
        devices=max(
            torch.distributed.get_world_size() if has_group else int(os.getenv("WORLD_SIZE") or 1),
            len({value.device for value in trained.values()}),
        ),
    )
    if not trained:
        raise InputError("CMR has nothing to correct: no parameter of the model requires grad.")
    for name, value in trained.items():
        if value.dtype != torch.float32:
            raise InputError(
                f"CMR needs the trained parameters in float32, but {name} is {value.dtype}, which "
                "rounds a correction away. Load the model with dtype=torch.float32."
            )
        if not value.is_contiguous():
            raise InputError(f"CMR needs contiguous parameters, and {name} is not contiguous.")
    return list(trained.values())
