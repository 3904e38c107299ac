"""Runs each measurement in a fresh process on one core, with no compilation cache."""

import os
import resource
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from time import process_time
from typing import Any

from studyctl.spec import load_study
from studyctl.spec.profile import Profile

ROOT = Path(__file__).parents[1]


def isolated(function: Callable[..., Any], *arguments: Any) -> Any:
    os.environ |= {"JAX_ENABLE_COMPILATION_CACHE": "false", "OMP_NUM_THREADS": "1"}
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_as_worker, function, *arguments).result()


def _as_worker(function: Callable[..., Any], *arguments: Any) -> Any:
    from studyctl.runtime.training.program import configure_jax

    configure_jax()
    return function(*arguments)


def timed(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> tuple[float, Any]:
    """CPU seconds, over all threads, and the result."""
    started = process_time()
    result = function(*arguments, **keywords)
    return process_time() - started, result


def compiled_seconds(lower: Callable[[Any], Any], seed: int) -> tuple[float, float]:
    """CPU seconds of compiling a peer's training, which `lower` traces for a key, and of one run.

    Each is the least under XLA's default options and under the sets that studyctl learns with.
    """
    import jax
    from studyctl.runtime.training.program import Workload, compiler_options

    key = jax.random.key(seed)
    tracing, lowered = timed(lower, key)
    dense = Workload(learns=True, products=True)
    variants = dense._replace(column_sums=True), dense._replace(small_loops=True)
    ours = map(compiler_options, (Workload(learns=True), dense, *variants))
    compiling, programs = zip(*(timed(lowered.compile, each) for each in ({}, *ours)), strict=True)
    runs = (timed(lambda each=each: jax.block_until_ready(each(key)))[0] for each in programs)
    return tracing + min(compiling), min(runs)


def peak_mib() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024


def ippo_profiles(variant: str) -> dict[str, Profile]:
    """One profile per task of the CER study."""
    profiles = load_study(ROOT / "manifests/cer-20261012.yaml").profiles
    return {p.task: p for p in profiles if (p.learner, p.variant, p.seed) == ("ippo", variant, 100)}
