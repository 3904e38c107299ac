"""The JAX options under which studyctl computes, whatever the shell or a user's module has set."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from jax._src.config import config_states  # not all of these have a public context manager

# JAX's own defaults, for the options that change numbers or refuse valid programs.
_DEFAULTS = {
    "jax_enable_x64": False,
    "jax_default_prng_impl": "threefry2x32",
    "jax_threefry_partitionable": True,
    "jax_random_seed_offset": 0,
    "jax_high_dynamic_range_gumbel": False,
    "jax_enable_custom_prng": False,
    "jax_legacy_prng_key": "allow",
    "jax_default_matmul_precision": None,
    "jax_softmax_custom_jvp": False,
    "jax_optimization_level": "UNKNOWN",
    "jax_numpy_dtype_promotion": "standard",
    "jax_numpy_rank_promotion": "allow",
    "jax_disable_jit": False,
    "jax_debug_nans": False,
    "jax_debug_infs": False,
    "jax_debug_key_reuse": False,
}
_OPTIONS = [(config_states[k], value) for k, value in _DEFAULTS.items() if k in config_states]


@contextmanager
def default_options(*, brief: bool = False) -> Iterator[None]:
    """Within this, JAX has its default options, and `jax.config.update` does not change them.

    `brief` is faster, for calls during which nothing will set an option.
    """
    with ExitStack() as stack:
        for option, default in _OPTIONS:
            if not brief or option.value != default:
                stack.enter_context(option(default))
        yield


def process_options() -> dict[str, Any]:
    """The values that those options have outside `default_options`."""
    return {option.name: option.get_global() for option, _ in _OPTIONS}
