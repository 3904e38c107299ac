import os
import signal
from pathlib import Path

# A background job ignores Ctrl-C, and the controllers that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Tests share compiled programs with each other and with their workers, but not with the user.
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(Path(__file__).parents[1] / "build/jax"))
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")

# Tests run side by side, so more threads would only wait for each other.
os.environ.setdefault("OMP_NUM_THREADS", "1")
