"""The outer training loop: chunks of updates, progress, and periodic checkpoints."""

from typing import NamedTuple

import jax
import numpy as np

from ...spec.settings import Shaping
from ..envs.wrappers.shaping import potentials
from ..kinds.workspace import Workspace
from .checkpoint import pack, pack_progress, unpack, unpack_progress
from .collector import Collector, Trainer, working_clock
from .history import History
from .keys import root_key
from .team import Schedule, TrainState


class Trained(NamedTuple):
    state: TrainState
    history: History
    seconds: float


def initial_state(collector: Collector, seed: int, shaping: Shaping) -> TrainState:
    agents = tuple(
        agent.initial_state(seed, shaping.enabled * potentials(agent.monitor, shaping.discount))
        for agent in collector.team
    )
    return TrainState(agents, collector.start(seed), jax.device_put(np.int32(0)))


def train(
    trainer: Trainer,
    state: TrainState,
    workspace: Workspace | None,
    *,
    seed: int,
    steps: int,
    probe_interval: int | None = None,
) -> Trained:
    """Train from the workspace's periodic checkpoint, if it has one, or else from `state`."""
    training, started = trainer.team[0].training, working_clock()
    per_update = training.num_envs * training.rollout_steps
    schedule = Schedule(root_key(seed), -(-steps // per_update), probe_interval)
    history = History(trainer.team)
    if workspace and (saved := workspace.load_checkpoint(final=False)):
        state = unpack_progress(saved["state"], state)
        history = History(trainer.team, unpack(saved["history"]))
        trainer.restore(unpack(saved["snapshot"]))
        started -= saved["train_seconds"]
    while (done := int(state.update)) < schedule.updates:
        count = min(trainer.chunk, schedule.updates - done)
        state, logs = trainer.advance(state, schedule, count)
        facts = history.add(logs, done)
        if workspace:
            workspace.progress((done + count) * per_update, facts)
        if workspace and workspace.checkpoint_due():
            bundle = {
                "state": pack_progress(state),
                "history": pack(history.arrays()),
                "snapshot": pack(trainer.snapshot()),
                "train_seconds": working_clock() - started,
            }
            workspace.save_checkpoint(bundle, final=False)
    return Trained(state, history, working_clock() - started)
