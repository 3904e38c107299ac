"""What a labeller sees of a live environment."""

from collections.abc import Mapping
from typing import Any, NamedTuple


class Transition(NamedTuple):
    """What a labeller is given after each step. All but `env` are keyed by agent."""

    env: Any
    actions: Mapping[str, Any]
    observations: Mapping[str, Any]
    rewards: Mapping[str, float]
    infos: Mapping[str, Any]
