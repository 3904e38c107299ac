"""The training loop of warm-ups and profiles: optimiser steps, measurements and checkpoints."""

import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from safetensors.torch import load, save

from ....spec.kinds.cmr.settings import LmTraining
from ...kinds.workspace import Workspace
from ..rejection import CommonModeRejection
from .student import Student


class StudentOptimiser:
    """AdamW on the student's trained parameters, with clipping, annealing and optional CMR."""

    def __init__(
        self,
        student: Student,
        training: LmTraining,
        steps: int,
        cmr: CommonModeRejection | None = None,
    ) -> None:
        self._student, self._training, self.steps, self._cmr = student, training, steps, cmr
        self._parameters = list(student.trained.values())
        for parameter in self._parameters:  # so that AdamW steps even if all advantages are 0
            parameter.grad = torch.zeros_like(parameter)
        self._adamw = torch.optim.AdamW(
            self._parameters, lr=training.lr, weight_decay=training.weight_decay, fused=True
        )

    def step(self, index: int, backward: Callable[[], dict[str, float]]) -> dict[str, float]:
        """Take step `index` on the gradient that `backward` leaves, and return its metrics."""
        training, cmr = self._training, self._cmr
        if training.anneal_lr:
            self._adamw.param_groups[0]["lr"] = training.lr * (1 - index / self.steps)
        self._adamw.zero_grad(set_to_none=False)
        if cmr:
            cmr.refresh()
        metrics = backward()
        if cmr:
            cmr.project_gradient()
        norm = torch.nn.utils.clip_grad_norm_(self._parameters, training.max_grad_norm)
        if not norm.isfinite():
            raise FloatingPointError(f"The gradient of step {index + 1} is not finite.")
        if not self._adamw.state:  # or its moments would pin the large blocks that passes freed
            torch.cuda.empty_cache()
        self._adamw.step()
        return metrics | {"grad_norm": norm.item()} | (cmr.correct() if cmr else {})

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


class EvalHook(NamedTuple):
    measure: Callable[[], Any]
    after: list[int]  # the steps, counted from 1, after which to measure
    data_ids: tuple[Any, ...]  # of what is measured: checkpoints store the first, and may hold any

    @property
    def identity(self) -> list[Any]:
        return [self.data_ids[0], self.after]

    def matches(self, checkpoint: dict[str, Any]) -> bool:
        """Whether a checkpoint's measurements were of the same data, at the same steps."""
        return any(checkpoint["watched"] == [data_id, self.after] for data_id in self.data_ids)


def train(
    optimiser: StudentOptimiser,
    backward: Callable[[int], dict[str, float]],
    workspace: Workspace,
    hook: EvalHook | None = None,
) -> dict[str, Any]:
    """Resume from the last checkpoint and train to the end. `backward(step)` fills `.grad`.

    Returns each step's metrics as `log`, the hook's results by step as `points`, and the times.
    """
    history: dict[str, Any] = {"log": [], "points": {}, "train_seconds": 0.0, "eval_seconds": 0.0}
    watched = hook and hook.identity
    saved = workspace.load_checkpoint(final=False)
    if saved and (hook is None or hook.matches(saved)):
        history = saved["history"]
        optimiser.restore(saved["optimiser"])
    for step in range(len(history["log"]), optimiser.steps):
        began = time.perf_counter()
        history["log"].append(optimiser.step(step, partial(backward, step)))
        stepped = time.perf_counter()
        if hook and step + 1 in hook.after:
            history["points"][step + 1] = hook.measure()
        history["train_seconds"] += stepped - began
        history["eval_seconds"] += time.perf_counter() - stepped
        workspace.progress(step + 1, history["log"][-1])
        if workspace.checkpoint_due() and step + 1 < optimiser.steps:
            record = {"history": history, "watched": watched, "optimiser": optimiser.to_record()}
            workspace.save_checkpoint(record, final=False)
    return history
