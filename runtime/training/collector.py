"""What the training loop and the evaluator ask of a collector, which steps the environments."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, NamedTuple

import jax
import numpy as np

from ..envs.protocol import TimeStep
from ..envs.wrappers.monitored import TeamInput
from ..keys import Purpose, derive
from .team.team import Behaviour, Decision, Draws, Team


class Rollout(NamedTuple):
    """The whole team's play, [step, environment]."""

    seen: TeamInput
    decisions: Decision
    steps: TimeStep  # without the labels
    letters: Any  # [step, environment, agent]: the labels as each monitor read them
    totals: dict[str, Any]  # of the episode so far, this step included
    last: TeamInput  # [environment]: where the next rollout starts
    # If the team uses them: before and after each step, and [environment] at `last`.
    global_states: tuple[Any, Any, Any] | None = None


class Episodes(NamedTuple):
    """How the episodes of an evaluation ended."""

    monitors: np.ndarray  # [episode, agent]: the last states
    letters: np.ndarray  # [episode, agent]: the union of all that were read
    totals: dict[str, np.ndarray]  # [episode, ...]
    digests: Sequence[str] = ()  # in a Python environment, a checksum of all that happened
    cut: Sequence[int] = ()  # the episodes that an inferred or given cap ended


class Frame(NamedTuple):
    """A replayed episode after one of its steps. The first frame shows the reset."""

    actions: dict[str, Any]
    labels: list[str]
    monitors: list[int]
    returns: list[float]  # so far, by agent; empty at the reset, or if there are no rewards
    picture: np.ndarray | None
    digest: str | None = None  # of the episode so far, in a Python environment


class Collector(ABC):
    compiled: ClassVar[bool]  # `collect` can be traced
    chunk_steps: ClassVar[int]  # between chances to report progress and to checkpoint
    has_rewards = True
    facts: dict[str, Any]  # about the environment, for metadata.json

    def __init__(self, team: Team) -> None:
        self.team = team

    @abstractmethod
    def start(self, seed: int) -> Any:
        """The environments' first state. It holds only what a checkpoint can keep."""

    @abstractmethod
    def collect(
        self, behaviour: Behaviour, envs: Any, memory: Any, root: Any, update: Any
    ) -> tuple[Any, Any, Rollout]:
        """Play one rollout. Returns the environments' state, the learners' memory, and it."""

    @abstractmethod
    def play(
        self, policies: Sequence[Any], seed: int, episodes: int, *, until_settled: bool
    ) -> Episodes:
        """Evaluation episodes. The randomness of each depends on the seed and its number alone."""

    @abstractmethod
    def replay(
        self, policies: Sequence[Any], seed: int, episode: int, *, render: bool
    ) -> Iterator[Frame]:
        """One of those episodes, to its end."""

    def prepare_play(self, policies: Sequence[Any]) -> None:
        """Start compiling `play` for policies of these shapes, if it is compiled."""
        return

    def after_update(self, policies: Callable[[], Sequence[Any]], updates: Any) -> None:
        """Called after each update, if that is not compiled together with the rollout."""
        return

    def snapshot(self) -> Any:
        """Whatever else training changes in the environments, as arrays and builtins."""
        return None

    def restore(self, snapshot: Any) -> None:
        return

    def close(self) -> None:
        """Release the environments that training opened."""
        return


def training_draws(team: Team, root: Any, update: Any) -> Draws:
    """The randomness of one rollout's actions, [step, environment]."""
    shape = team.rollout_shape
    draws = team.draw(derive(root, Purpose.TRAINING_ACTIONS, update), shape)
    if not team.wraps_acting:
        return draws
    key = derive(root, Purpose.WRAPPER_STEPS, update)
    return draws._replace(wrappers=jax.random.split(key, shape))
