"""Training state as bytes, and back. Nothing that is not finite passes either way."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
from flax.serialization import msgpack_restore, msgpack_serialize

from ..networks.folded.network import Networks
from ..networks.folded.weights import fold
from .team import Team, TrainState


def require_finite(tree: Any, what: str) -> None:
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)):
        raise FloatingPointError(f"{what} are not all finite")


def pack(tree: Any) -> bytes:
    return msgpack_serialize(tree)


def unpack(data: bytes) -> Any:
    return msgpack_restore(data)


def _is_key(leaf: Any) -> bool:
    return jax.numpy.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def pack_progress(state: TrainState) -> bytes:
    """The whole state, exactly. Random keys derive from the update count, so it covers them too."""
    require_finite(state.agents, "the parameters")
    leaves = [jax.random.key_data(x) if _is_key(x) else x for x in jax.tree.leaves(state)]
    return pack([np.asarray(leaf) for leaf in leaves])


def unpack_progress(data: bytes, fresh: TrainState) -> TrainState:
    like, structure = jax.tree.flatten(fresh)
    pairs = zip(unpack(data), like, strict=True)
    leaves = [jax.random.wrap_key_data(x) if _is_key(model) else x for x, model in pairs]
    state = jax.tree.unflatten(structure, leaves)
    require_finite(state.agents, "the checkpoint's parameters")
    return jax.tree.map(jax.numpy.array, state)


def restore_weights(train_states: Mapping[str, bytes]) -> dict[str, Any]:
    """Each agent's plain dense actor and critic."""
    weights = {name: unpack(data)["params"] for name, data in train_states.items()}
    require_finite(weights, "the checkpoint's parameters")
    return weights


def actors_from(team: Team, weights: Mapping[str, Any]) -> Sequence[Networks]:
    return jax.device_put([fold([weights[a.name]["actor"]], a.layout) for a in team])
