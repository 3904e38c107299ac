"""Critics that predict standardised returns (Yu et al., 2022), for rewards in any unit."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import jax

from .moments import Moments


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ValueTarget:
    """What a critic is fitted to, per sample."""

    old: jax.Array  # its value before the update
    target: jax.Array
    critic: str = field(metadata={"static": True})


def as_values(outputs: Mapping[str, jax.Array], moments: Mapping[str, Moments]) -> dict[str, Any]:
    """The networks' outputs, with those of the critics in `moments` in the reward's own unit."""
    values = {name: each.mean + each.deviation * outputs[name] for name, each in moments.items()}
    return {**outputs, **values}


def standardised(
    targets: Any, valid: jax.Array, moments: Mapping[str, Moments]
) -> tuple[Any, dict[str, Moments]]:
    """A pytree with each ValueTarget in its critic's unit, and the moments with those added."""
    updated = dict(moments)

    def standardise(leaf: Any) -> Any:
        if not isinstance(leaf, ValueTarget) or leaf.critic not in moments:
            return leaf
        before = moments[leaf.critic]
        after = updated[leaf.critic] = before.add(leaf.target, valid)
        old = (leaf.old - before.mean) / before.deviation  # what the network gave
        return replace(leaf, old=old, target=(leaf.target - after.mean) / after.deviation)

    return jax.tree.map(standardise, targets, is_leaf=lambda x: isinstance(x, ValueTarget)), updated
