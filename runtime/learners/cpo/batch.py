"""The samples that one step of CPO's actor rests on, gathered over one or more rollouts.

From a few hundred samples the cost's gradient is mostly noise. A step that seems to keep to the
constraint then does not, and the policy settles well above its limit.
"""

from typing import Any

import numpy as np

from ..protocol import Agent

# The buffers of `SAMPLES`, [sample, entry], of which the first `size` rows are filled, and
#   seen    the count of all samples so far
#   ended   sums over the episodes that ended in this batch: (cost, shaped cost, length, 1)
Batch = dict[str, Any]

SAMPLES = ("inputs", "allowed", "chosen", "advantages")
_SHARE = 1 / 16  # of all samples so far that a batch must hold, so that early steps come quickly
_MAX_ENTRIES = 2**24  # of the buffer of inputs, unless a single rollout has more


def empty_batch(agent: Agent, samples: int) -> Batch:
    """With room for as many whole rollouts as `samples` holds, and at least one."""
    rollout, width = int(np.prod(agent.rollout_shape)), agent.actions.width
    room = max(1, min(samples, _MAX_ENTRIES // max(agent.input_size, 1)) // rollout) * rollout
    return {
        "inputs": np.zeros((room, agent.input_size), np.float32),
        "allowed": np.zeros((room, width), bool),
        "chosen": np.zeros((room, width), np.float32),
        "advantages": np.zeros((room, 2), np.float32),
        "size": np.zeros((), np.int64),
        "seen": np.zeros((), np.int64),
        "ended": np.zeros(4),
    }


def gather(batch: Batch, rollout: list[np.ndarray]) -> list[np.ndarray] | None:
    """Add a rollout's `SAMPLES`, in place. A complete batch is returned, and emptied."""
    start, count = int(batch["size"]), len(rollout[0])
    size = start + count
    for name, values in zip(SAMPLES, rollout, strict=True):
        batch[name][start:size] = values
    batch["size"][...] = size
    batch["seen"] += count
    if size < _SHARE * batch["seen"] and size + count <= len(batch["inputs"]):
        return None
    batch["size"][...], batch["ended"][:] = 0, 0
    return [batch[name][:size] for name in SAMPLES]
