"""Training state as bytes, and back. Nothing that is not finite passes either way."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from flax.serialization import msgpack_restore, msgpack_serialize

from ..trees import from_arrays, require_finite, to_arrays
from .collector import Collector
from .history import TrainingHistory
from .migrations import first_release_progress


class TrainState(NamedTuple):
    """Everything that training changes. Random keys derive from the count of updates."""

    learners: tuple[Any, ...]  # by agent, as are the next two
    wrappers: tuple[tuple[Any, ...], ...]
    memory: tuple[Any, ...]  # [environment]
    envs: Any  # the collector's
    update: Any  # how many are done


def pack(tree: Any) -> bytes:
    return msgpack_serialize(tree)


def unpack(data: bytes) -> Any:
    return msgpack_restore(data)


def pack_progress(
    state: TrainState, history: TrainingHistory, collector: Collector
) -> dict[str, Any]:
    """A periodic checkpoint, which holds the state exactly."""
    require_finite((state.learners, state.wrappers), "the parameters")
    parts = {
        "train_state": to_arrays(state),
        "history": history.arrays(),
        "snapshot": collector.snapshot(),
    }
    return {name: pack(part) for name, part in parts.items()}


def unpack_progress(
    saved: Mapping[str, Any], fresh: TrainState, collector: Collector, seed: int
) -> tuple[TrainState, TrainingHistory]:
    """The inverse of `pack_progress`. It also restores the collector."""
    snapshot = unpack(saved["snapshot"])
    if "train_state" in saved:
        state = from_arrays(unpack(saved["train_state"]), fresh)
    else:
        leaves = unpack(saved["state"])
        state, snapshot = first_release_progress(leaves, snapshot, fresh, collector.team, seed)
    require_finite((state.learners, state.wrappers), "the checkpoint's parameters")
    collector.restore(snapshot)
    return state, TrainingHistory(collector.team, unpack(saved["history"]))


def unpack_final(train_states: Mapping[str, bytes]) -> dict[str, Any]:
    """What each agent's learner exported."""
    exported = {name: unpack(data) for name, data in train_states.items()}
    require_finite(exported, "the checkpoint's parameters")
    return exported
