"""One optimiser step, with CMR around it, and all that a checkpoint needs to take the next."""

from collections import defaultdict
from collections.abc import Callable
from enum import IntEnum

import numpy as np
import torch
from safetensors.torch import load, save

from ....spec.kinds.cmr.settings import LmTraining
from ..rejection import CommonModeRejection
from .student import Student


class Purpose(IntEnum):
    ORDER = 0
    SAMPLES = 1
    EVALUATION = 2


def random_numbers(seed: int, purpose: Purpose, counter: int = 0) -> np.random.Generator:
    return np.random.default_rng([seed, purpose, counter])


def rows_at(step: int, *, batch: int, total: int, seed: int) -> list[int]:
    """The rows of a step, from passes over all of them in fresh orders."""
    epoch, first = divmod(step * batch, total)
    epochs = range(epoch, epoch + -(-(first + batch) // total))
    order = [random_numbers(seed, Purpose.ORDER, each).permutation(total) for each in epochs]
    return np.concatenate(order)[first : first + batch].tolist()


class Optimiser:
    def __init__(
        self,
        student: Student,
        training: LmTraining,
        steps: int,
        cmr: CommonModeRejection | None = None,
    ) -> None:
        self._student, self._training, self.steps, self._cmr = student, training, steps, cmr
        self._parameters = list(student.trained.values())
        for parameter in self._parameters:  # a step in which no reward differs still has momentum
            parameter.grad = torch.zeros_like(parameter)
        self._adamw = torch.optim.AdamW(
            self._parameters, lr=training.lr, weight_decay=training.weight_decay, fused=True
        )

    def step(self, index: int, backward: Callable[[], dict[str, float]]) -> dict[str, float]:
        training, cmr = self._training, self._cmr
        if training.anneal_lr:
            self._adamw.param_groups[0]["lr"] = training.lr * (1 - index / self.steps)
        self._adamw.zero_grad(set_to_none=False)
        if cmr:
            cmr.refresh()
        figures = backward()
        if cmr:
            cmr.project_gradient()
        norm = torch.nn.utils.clip_grad_norm_(self._parameters, training.max_grad_norm)
        if not norm.isfinite():
            raise FloatingPointError(f"The gradient of step {index + 1} is not finite.")
        self._adamw.step()
        return figures | {"grad_norm": norm.item()} | (cmr.correct() if cmr else {})

    def to_record(self) -> dict[str, bytes]:
        moments = self._adamw.state_dict()["state"]
        parts = {
            "weights": self._student.trained,
            "adamw": {f"{at}/{key}": moments[at][key] for at in moments for key in moments[at]},
            "cmr": self._cmr.state_dict() if self._cmr else {},
        }
        return {
            name: save({key: tensor.detach().contiguous() for key, tensor in tensors.items()})
            for name, tensors in parts.items()
        }

    def restore(self, record: dict[str, bytes]) -> None:
        self._student.assign(load(record["weights"]))
        moments = defaultdict(dict)
        for name, tensor in load(record["adamw"]).items():
            at, key = name.split("/")
            moments[int(at)][key] = tensor
        self._adamw.load_state_dict(self._adamw.state_dict() | {"state": moments})
        if self._cmr:
            self._cmr.load_state_dict(load(record["cmr"]))
