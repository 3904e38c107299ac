import gc
import os
import signal
from importlib.metadata import version
from pathlib import Path

# A background job ignores Ctrl-C, and the controllers that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Tests share compiled programs with each other and with their workers, but not with the user.
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(Path(__file__).parents[1] / "build/jax"))
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")

# Tests compile far more than they compute. `make wheel` trains with XLA's usual options.
_flags = ["--xla_backend_optimization_level=0", "--xla_cpu_parallel_codegen_split_count=1"]
if version("jaxlib").startswith("0.10."):  # XLA aborts on a flag that it no longer knows
    _flags.append("--xla_cpu_use_fusion_emitters=false")
os.environ.setdefault("XLA_FLAGS", " ".join(_flags))

# The number of threads decides the order of sums, so tests compute on one, as the workers that they
# are compared with do, whatever the machine or the shell says. PJRT_NPROC is XLA's pool.
for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "PJRT_NPROC"):
    os.environ[name] = "1"

# Tracing makes many short-lived objects, and a full search for cycles walks all of torch and JAX.
gc.set_threshold(50_000)


def pytest_collection_modifyitems(items):
    """Start with the slow files, so that the quick ones keep every worker busy to the end."""
    slow = {item.path for item in items if item.get_closest_marker("slow")}
    items.sort(key=lambda item: item.path not in slow)


def pytest_collection_finish():
    gc.freeze()
