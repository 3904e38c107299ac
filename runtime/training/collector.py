"""What training, evaluation and replay ask of an environment, compiled or live."""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np

from ..heartbeat import beat
from ..networks.folded.network import Networks
from .team import Schedule, Team, TrainState, UpdateLog

CHUNK_STEPS = 16_384  # between chances to report progress and to checkpoint


class Evaluation(NamedTuple):
    success: np.ndarray  # [episode, agent]
    seen: np.ndarray  # per agent, the union of its letters
    digests: Sequence[str] = ()  # of each episode, in a PettingZoo environment


class Frame(NamedTuple):
    """A replayed episode after one of its steps. The first frame shows the reset."""

    actions: dict[str, Any]
    labels: list[str]
    monitors: list[int]
    picture: np.ndarray | None
    digest: str | None = None  # of the episode so far, in a PettingZoo environment


class Trainer(Protocol):
    team: Team
    chunk: int  # the most updates that `advance` takes at once

    def advance(
        self, state: TrainState, schedule: Schedule, count: int
    ) -> tuple[TrainState, UpdateLog]:
        """Run `count` updates. The logs come stacked, in host memory; `state` is used up."""
        ...

    def snapshot(self) -> Any:
        """Whatever training changes outside its TrainState, as arrays and builtins."""
        return None

    def restore(self, snapshot: Any) -> None:
        return None


class Collector(Trainer, Protocol):
    facts: dict[str, Any]  # about the environment, for metadata

    def start(self, seed: int) -> Any:
        """The `world` of a fresh TrainState."""
        ...

    def with_team(self, team: Team) -> "Collector":
        """A collector of its own for the same environment, as when some agents are frozen."""
        ...

    def close(self) -> None:
        """Release the environments that training opened."""
        return

    def evaluate(self, actors: Sequence[Networks], seed: int, episodes: int) -> Evaluation: ...

    def replay(
        self, actors: Sequence[Networks], seed: int, episode: int, *, render: bool
    ) -> Iterator[Frame]:
        """One of the evaluation's episodes, to its end."""
        ...


class Program:
    """A function of fixed shapes, compiled at first use, with that time kept apart."""

    compile_seconds = 0.0  # of all programs in this process

    def __init__(self, function: Callable[..., Any], *, donate: bool = False) -> None:
        self.function = jax.jit(function, donate_argnums=(0,) if donate else ())
        self.compiled: Any = None

    def __call__(self, *arguments: Any) -> Any:
        beat()
        if self.compiled is None:
            started = time.perf_counter()
            self.compiled = self.function.lower(*arguments).compile(compiler_options())
            Program.compile_seconds += time.perf_counter() - started
        return self.compiled(*arguments)


def compiler_options() -> dict[str, Any]:
    """XLA's defaults for the CPU suit large arrays; docs/performance.md has what these gain."""
    if jax.default_backend() != "cpu":
        return {}
    return {
        "xla_cpu_experimental_ynn_fusion_type": "",
        "xla_cpu_multi_thread_eigen": False,
        "xla_disable_hlo_passes": "tree_reduction_rewriter",
    }


def working_clock() -> float:
    """Seconds on a clock that stands still during compilation."""
    return time.perf_counter() - Program.compile_seconds
