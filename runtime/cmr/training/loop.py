"""The training loop of warm-ups and profiles: steps, measurements and checkpoints."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from ...kinds.workspace import Workspace
from .optimiser import Optimiser


class EvalHook(NamedTuple):
    measure: Callable[[], Any]
    after: list[int]  # these steps
    subjects: tuple[Any, ...]  # names for what is measured, of which the first is stored

    @property
    def identity(self) -> list[Any]:
        return [self.subjects[0], self.after]

    def is_that_of(self, checkpoint: dict[str, Any]) -> bool:
        """A checkpoint that measured something else on its way is of no use."""
        return any(checkpoint["watched"] == [subject, self.after] for subject in self.subjects)


def train(
    optimiser: Optimiser,
    backward: Callable[[int], dict[str, float]],
    workspace: Workspace,
    watch: EvalHook | None = None,
) -> dict[str, Any]:
    """Take the steps that the latest checkpoint has not. Gives the history of all of them."""
    history: dict[str, Any] = {"log": [], "points": {}, "train_seconds": 0.0, "eval_seconds": 0.0}
    watched = watch and watch.identity
    saved = workspace.load_checkpoint(final=False)
    if saved and (watch is None or watch.is_that_of(saved)):
        history = saved["history"]
        optimiser.restore(saved["optimiser"])
    for step in range(len(history["log"]), optimiser.steps):
        began = time.perf_counter()
        history["log"].append(optimiser.step(step, partial(backward, step)))
        stepped = time.perf_counter()
        if watch and step + 1 in watch.after:
            history["points"][step + 1] = watch.measure()
        history["train_seconds"] += stepped - began
        history["eval_seconds"] += time.perf_counter() - stepped
        workspace.progress(step + 1, history["log"][-1])
        if workspace.checkpoint_due() and step + 1 < optimiser.steps:
            record = {"history": history, "watched": watched, "optimiser": optimiser.to_record()}
            workspace.save_checkpoint(record, final=False)
    return history
