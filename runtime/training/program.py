"""How workers compile: JAX's settings, XLA's options, and a clock that leaves compilation out."""

import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, NamedTuple

import jax

from ...spec.records.sources import user_cache
from ..heartbeat import beat
from ..jax_options import default_options

_stopped_seconds = 0.0


def configure_jax() -> None:
    """Keep compiled programs between runs, unless the user has chosen a cache of their own."""
    # A worker has one core, so handing each call to another thread only adds a wait.
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    jax.config.update("jax_disable_most_optimizations", False)  # it changes rounding
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        jax.config.update("jax_compilation_cache_dir", str(user_cache() / "studyctl" / "jax"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def device_name() -> str:
    """Where programs run: `cpu`, or the accelerator's model."""
    return jax.devices()[0].device_kind


class Workload(NamedTuple):
    """What is known of a program's shapes, from which XLA's options follow."""

    learns: bool = False  # it takes optimiser steps
    products: bool = False  # most of its time goes to multiplying matrices
    column_sums: bool = False  # it adds up the many rows of large matrices
    small_loops: bool = False  # all but those products is little work, on few numbers at a time


_USUAL = Workload()


class Program:
    """A function of fixed shapes, compiled at first use, with that time kept apart."""

    compile_seconds = 0.0  # of all programs in this process
    _taken = 0.0

    def __init__(
        self, function: Callable[..., Any], *, donate: bool = False, workload: Workload = _USUAL
    ) -> None:
        self.workload = workload
        self.function = jax.jit(function, donate_argnums=(0,) if donate else ())
        self.compiled: Any = None
        self._ahead: Future[Any] | None = None

    @classmethod
    def take_seconds(cls) -> float:
        """The time spent compiling since this was last called."""
        taken, cls._taken = cls._taken, cls.compile_seconds
        return cls.compile_seconds - taken

    def compile_ahead(self, *arguments: Any) -> None:
        """Trace for such arguments now, and compile on another thread while this one goes on."""
        if self.compiled is None and self._ahead is None:
            lowered, pool = self.function.lower(*arguments), ThreadPoolExecutor(1)
            self._ahead = pool.submit(
                default_options()(lowered.compile), compiler_options(self.workload)
            )
            pool.shutdown(wait=False)

    def __call__(self, *arguments: Any) -> Any:
        beat()
        if self.compiled is None:
            started, ahead, self._ahead = time.perf_counter(), self._ahead, None
            if ahead:
                self.compiled = ahead.result()
            else:
                options = compiler_options(self.workload)
                self.compiled = self.function.lower(*arguments).compile(options)
            Program.compile_seconds += time.perf_counter() - started
        return self.compiled(*arguments)


def compiler_options(workload: Workload = _USUAL) -> dict[str, Any]:
    """XLA's defaults for the CPU suit large arrays; docs/performance.md has what these gain."""
    if not on_cpu():
        return {}
    # What XLA's matrix library computes, in place of its own kernels.
    library = ["INDIVIDUAL_DOT"] * workload.products + ["REDUCE"] * workload.column_sums
    fusions = ",".join(f"LIBRARY_FUSION_TYPE_{kind}" for kind in library)
    options: dict[str, Any] = {
        "xla_cpu_experimental_ynn_fusion_type": fusions,
        "xla_cpu_multi_thread_eigen": False,
        "xla_disable_hlo_passes": "tree_reduction_rewriter",
    }
    if workload.learns:  # where the processor has such vectors
        options["xla_cpu_prefer_vector_width"] = 512
    if workload.small_loops:
        # This saves a third of the compilation, but would halve the speed of a gridworld's steps.
        options["xla_backend_optimization_level"] = 1
    return options


def working_clock() -> float:
    """Seconds on a clock that stands still during compilation, and within `stopped_clock`."""
    return time.perf_counter() - Program.compile_seconds - _stopped_seconds


@contextmanager
def stopped_clock() -> Iterator[None]:
    global _stopped_seconds
    began = working_clock()
    yield
    _stopped_seconds += working_clock() - began


def stopwatch() -> Callable[[], float]:
    """A function that returns the working seconds since it was made, or was last called."""
    last = working_clock()

    def lap() -> float:
        nonlocal last
        before, last = last, working_clock()
        return last - before

    return lap
