"""The parameters that CMR corrects: whole, in fp32, on one device, and the same throughout."""

import os

import torch
from torch import Tensor

from ...spec.errors import InputError

# Classes of modules and parameters, by name: importing them is slow, or needs DeepSpeed.
_SHARDED = {"FullyShardedDataParallel", "FSDPModule", "DTensor", "DeepSpeedEngine"}


class TrainedParameters:
    """A model's parameters that require grad. Raises InputError if CMR cannot correct them."""

    def __init__(self, model: torch.nn.Module) -> None:
        self._model = model
        self._named = {name: it for name, it in model.named_parameters() if it.requires_grad}
        self.tensors: list[Tensor] = list(self._named.values())
        classes = {type(part) for part in (*model.modules(), *self.tensors)}
        has_group = torch.distributed.is_available() and torch.distributed.is_initialized()
        processes = torch.distributed.get_world_size() if has_group else os.getenv("WORLD_SIZE")
        require_one_device(
            sharded=any(base.__name__ in _SHARDED for each in classes for base in each.__mro__)
            or any(hasattr(value, "ds_id") for value in self.tensors),  # DeepSpeed's ZeRO-3
            devices=max(int(processes or 1), len({value.device for value in self.tensors})),
        )
        if not self.tensors:
            raise InputError("CMR has nothing to correct: no parameter of the model requires grad.")
        require_fp32(model, "Load the model with dtype=torch.float32.")
        for name, value in self._named.items():
            if not value.is_contiguous():
                raise InputError(f"CMR needs contiguous parameters, and {name} is not contiguous.")
        self._device = self.tensors[0].device
        self._shapes = [value.shape for value in self.tensors]

    def require_unchanged(self) -> None:
        """Raise InputError if a parameter is no longer what the directions are made for."""
        present = set(map(id, self._model.parameters()))
        for (name, value), shape in zip(self._named.items(), self._shapes, strict=True):
            fix = "Do that before CMR starts."
            if id(value) not in present:
                change = "replaced"
            elif value.dtype != torch.float32:
                change = f"cast to {value.dtype}"
                fix = (
                    "That rounds a correction away. Keep the weights in float32, and use autocast."
                )
            elif value.device != self._device:
                change = f"moved from {self._device} to {value.device}"
            elif value.shape != shape:
                change = "resized"
            elif not value.requires_grad:
                change = "frozen"
            else:
                continue
            raise InputError(f"The parameter {name} was {change} after CMR started. {fix}")


def require_fp32(model: torch.nn.Module, fix: str) -> None:
    for name, value in model.named_parameters():
        if value.requires_grad and value.dtype != torch.float32:
            raise InputError(
                f"CMR needs the trained parameters in float32, but {name} is {value.dtype}, which "
                f"rounds a correction away. {fix}"
            )


def require_one_device(*, sharded: bool, devices: int) -> None:
    if sharded:
        raise InputError("CMR needs whole parameters, so it cannot run under FSDP or DeepSpeed.")
    if devices > 1:
        raise InputError(
            f"CMR runs in one process on one device, but this run has {devices}. Start it "
            "without a launcher, and choose one GPU with CUDA_VISIBLE_DEVICES."
        )
