"""JAX's options: the defaults under which studyctl computes, and those of a user's own code."""

import os
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from traceback import walk_stack
from types import FunctionType, GeneratorType, ModuleType
from typing import Any

import jax
from jax._src.config import config_states  # not all of these have a public context manager

from ..spec.errors import InputError

Options = dict[str, Any]  # those that differ from their defaults
X64 = "jax_enable_x64"

# JAX's own defaults, for the options that change numbers or refuse valid programs.
_DEFAULTS = {
    X64: False,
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
_set_on_import: dict[str, Options] = defaultdict(dict)  # by module, since each runs only once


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


def under(options: Options, function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, called with those options."""

    def call(*arguments: Any, **keywords: Any) -> Any:
        with ExitStack() as stack:
            for name, value in options.items():
                stack.enter_context(config_states[name](value))
            result = function(*arguments, **keywords)
            return list(result) if isinstance(result, GeneratorType) else result

    return call if options else function


@contextmanager
def recorded_options(options: Options) -> Iterator[None]:
    """Within this, `jax.config.update` changes `options` and not the process, and holds at once."""
    update = jax.config.update

    def record(name: str, val: Any) -> None:
        if name not in _DEFAULTS or not is_recording:
            update(name, val)
            return
        stack.enter_context(config_states[name](val))
        options[name] = val
        for frame, _ in walk_stack(sys._getframe()):
            if frame is outermost:
                break
            if frame.f_code.co_name == "<module>":
                _set_on_import[frame.f_globals.get("__name__", "")][name] = val

    outermost, is_recording = sys._getframe(2), True  # the frame of the `with`
    with ExitStack() as stack:
        for name, value in options.items():
            stack.enter_context(config_states[name](value))
        jax.config.update = record
        try:
            yield
        finally:
            jax.config.update, is_recording = update, False
    for name in [name for name, value in options.items() if value == _DEFAULTS[name]]:
        del options[name]


def import_options(module: str) -> Options:
    """What importing a module sets, though it or a module that it uses was imported earlier."""
    if not _set_on_import:
        return {}
    names = [module.rsplit(".", n)[0] for n in range(module.count(".") + 1)]
    for value in getattr(sys.modules.get(module), "__dict__", {}).values():
        if isinstance(value, ModuleType | type | FunctionType):
            names.append(value.__name__ if isinstance(value, ModuleType) else value.__module__)
    found = {k: v for name in reversed(names) for k, v in _set_on_import.get(name, {}).items()}
    return {name: value for name, value in found.items() if value != _DEFAULTS[name]}


def callers_options() -> Options:
    """What the program that calls studyctl has set. The shell's variables do not count."""
    changed = {o.name: o.get_global() for o, default in _OPTIONS if o.get_global() != default}
    return {name: value for name, value in changed.items() if name.upper() not in os.environ}


def shell_enables_x64() -> bool:
    return X64.upper() in os.environ and bool(config_states[X64].get_global())


@contextmanager
def unchanged_options(env: str) -> Iterator[None]:
    """Refuse an environment that sets an option during play, where it would have no effect."""
    before = [(option, option.get_global()) for option, _ in _OPTIONS]
    try:
        yield
    finally:
        changed = {option.name: value for option, value in before if option.get_global() != value}
        for name, value in changed.items():
            jax.config.update(name, value)
    if changed:
        raise InputError(
            f"{env} sets {', '.join(changed)} during play, where it has no effect under studyctl. "
            "Set it on import or in the constructor."
        )
