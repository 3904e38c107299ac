"""Takes the profiles of an arm to their final checkpoints together. `run` then evaluates each.

This serves every kind whose module has `setup(profile, base)`, which returns an `agents.Setup`.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import jax

from ...spec.profile import Profile
from ..jax_options import default_options
from ..training.batch import BatchTrainer
from ..training.run import TrainingRun
from . import agents, load_kind
from .workspace import Workspace

batch_trainer = lru_cache(agents.KEPT_ARMS)(BatchTrainer)  # which keeps its programs


@default_options()
def can_batch(profile: Profile, base: Path) -> bool:
    """Whether the arm's environment and learners all compile. This loads them."""
    kind = load_kind(profile.kind)
    return hasattr(kind, "setup") and kind.setup(profile, base).trainer.is_compiled


@default_options()
def train_batch(
    members: Sequence[tuple[Profile, Workspace]],
    width: int,
    on_failure: Callable[[Profile, BaseException], None],
) -> None:
    """Train in a program for `width` seeds. An error that this raises is no one profile's fault."""
    begun: dict[TrainingRun, tuple[Profile, Workspace, agents.Setup]] = {}
    for profile, workspace in members:
        try:
            if not workspace.load_checkpoint(final=True):
                setup = load_kind(profile.kind).setup(profile, workspace.base)
                state = jax.device_get(setup.initial_state())  # not all may fit the device at once
                arguments = agents.run_arguments(profile, setup)
                run = TrainingRun(setup.trainer.collector, state, workspace, **arguments)
                agents.describe(workspace, profile.settings, setup, batch=len(members))
                begun[run] = profile, workspace, setup
        except Exception as error:
            on_failure(profile, error)

    def on_end(run: TrainingRun, error: BaseException | None) -> None:
        profile, workspace, setup = begun.pop(run)
        if error is None:
            try:
                agents.save_final(profile, workspace, setup, run)
            except Exception as raised:
                error = raised
        if error is not None:
            on_failure(profile, error)

    if not begun:
        return
    *_, setup = next(iter(begun.values()))
    try:
        batch_trainer(setup.trainer).train(list(begun), width, on_end)
    except Exception:
        for run in begun:  # so that, going on alone, it repeats no update
            with suppress(Exception):
                run.save_progress()
        raise
