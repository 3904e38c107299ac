"""What training and evaluation ask of an environment, compiled or stepped by Python."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol


class Observation(NamedTuple):
    """What the environment shows one agent."""

    vector: Any  # float32[size], or a game's Features
    mask: Any  # bool[action] of those allowed, or None if all always are


class TimeStep(NamedTuple):
    """The result of one joint action. All agents finish together."""

    observations: Sequence[Observation]  # by agent, before any reset
    reward: Any  # float[agent], or None if the environment has none
    terminated: Any
    truncated: Any  # never true together with `terminated`
    labels: Mapping[str, Any]  # truth values by proposition; one that is not listed is false
    extras: dict[str, Any]  # further numbers that add up over an episode, such as cost[agent]
    ended_early: Any = False  # it is `terminated` only because no monitor can change any more


class Env(Protocol):
    """One episode at a time. The caller passes the state along, and resets after the last step."""

    @property
    def horizon(self) -> int | None:
        """The steps after which the caller truncates an episode, if it has to."""
        ...

    @property
    def initial_totals(self) -> dict[str, Any]:
        """Zeros for "return" and the extras, where compiled code must know their shapes."""
        ...

    def reset(self, seed: Any, /) -> Any: ...

    def observe(self, state: Any, /) -> Sequence[Observation]: ...

    def step(self, state: Any, actions: Any, chance: Any, /) -> tuple[Any, TimeStep]:
        """`actions` holds all agents' choices side by side, and `chance` the step's randomness."""
        ...
