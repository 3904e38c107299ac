"""Process-wide JAX settings for workers."""

import os
from pathlib import Path

import jax


def configure_jax() -> None:
    """Keep compiled programs between runs, unless the user has chosen a cache of their own."""
    # A worker has one core, so handing each call to another thread only adds a wait.
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    jax.config.update("jax_disable_most_optimizations", False)  # it changes rounding
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        jax.config.update("jax_compilation_cache_dir", str(cache / "studyctl" / "jax"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
