"""The outer training loop: chunks of updates, progress, and periodic checkpoints."""

from typing import NamedTuple

import jax
import numpy as np

from ...spec.settings import Shaping
from ..kinds.workspace import Workspace
from .checkpoint import pack, pack_progress, unpack, unpack_progress
from .collector import Collector, working_clock
from .history import History
from .keys import root_key
from .shaping import potentials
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
    collector: Collector,
    workspace: Workspace,
    *,
    seed: int,
    steps: int,
    shaping: Shaping,
    probe_interval: int,
) -> Trained:
    """Train from the workspace's periodic checkpoint, if it has one, or else from the start."""
    training, started = collector.team[0].training, working_clock()
    per_update = training.num_envs * training.rollout_steps
    schedule = Schedule(root_key(seed), steps // per_update, probe_interval)
    state, history = initial_state(collector, seed, shaping), History(collector.team)
    if saved := workspace.load_checkpoint(final=False):
        state = unpack_progress(saved["state"], state)
        history = History(collector.team, unpack(saved["history"]))
        started -= saved["train_seconds"]
    while (done := int(state.update)) < schedule.updates:
        count = min(collector.chunk, schedule.updates - done)
        state, logs = collector.advance(state, schedule, count)
        workspace.progress((done + count) * per_update, history.add(logs, done))
        if workspace.checkpoint_due():
            bundle = {"state": pack_progress(state), "history": pack(history.arrays())}
            bundle |= {"train_seconds": working_clock() - started}
            workspace.save_checkpoint(bundle, final=False)
    return Trained(state, history, working_clock() - started)
