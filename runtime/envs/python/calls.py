"""Calls into a user's environment, with a clear error where it departs from PettingZoo's API."""

import re
from collections.abc import Mapping
from contextlib import suppress
from math import isfinite, nan
from typing import Any

from pettingzoo import ParallelEnv

from ....spec.errors import InputError
from ...heartbeat import beat
from ...seeding import seeded_globals

_RESET = "Define reset(self, seed=None, options=None), and return (observations, infos)"
_STEP = "Return (observations, rewards, terminations, truncations, infos)"


def call_reset(env: ParallelEnv, seed: int | None, options: dict | None = None) -> Any:
    beat()
    try:
        result = env.reset(seed=seed, **({} if options is None else {"options": options}))
    except TypeError as error:
        if not re.search("unexpected keyword argument '(seed|options)'", str(error)):
            raise
        raise InputError(f"The environment has an old-style reset: {error}. {_RESET}.") from None
    if not _has_parts(result, 2):
        raise _misshapen("reset", result, _RESET, is_old=isinstance(result, Mapping))
    return result


def call_step(env: ParallelEnv, actions: dict[Any, Any]) -> Any:
    beat()
    result = env.step(actions)
    if not _has_parts(result, 5):
        raise _misshapen("step", result, _STEP, is_old=_has_parts(result, 4))
    return result


def reveal_spaces(env: ParallelEnv) -> None:
    """Reset an environment that knows its agents or spaces only afterwards, and no other."""
    with suppress(Exception):  # if the cause is another, it comes up again after the reset
        asked = (env.observation_space, env.action_space)
        spaces = [space(agent) for agent in env.possible_agents for space in asked]
        if spaces and all(space is not None for space in spaces):
            return
    with seeded_globals():
        call_reset(env, 0)
    if not getattr(env, "possible_agents", None):
        raise InputError("The environment has no possible_agents. Set it to a list of its agents.")


def _has_parts(result: Any, count: int) -> bool:
    if not (isinstance(result, (tuple, list)) and len(result) == count):
        return False
    for part in result:  # noqa: SIM110 (this runs at every step, and a generator is slower)
        if type(part) is not dict and not isinstance(part, Mapping):
            return False
    return True


def _misshapen(method: str, result: Any, fix: str, *, is_old: bool) -> InputError:
    found = type(result).__name__
    if isinstance(result, tuple | list):
        found = f"{len(result)} values ({', '.join(type(part).__name__ for part in result[:6])})"
    elif isinstance(result, Mapping):
        found = "the observations alone"
    style = "an old-style" if is_old else "a"
    return InputError(
        f"The environment has {style} {method} that returns {found}. {fix}, each a dict by agent."
    )


def finite(values: Any, key: Any, source: str) -> float:
    """`values[key]` as a finite number. `source` names `values` in the error otherwise."""
    try:
        value = values[key]
    except (LookupError, TypeError):
        raise InputError(f"{source} has no entry {key!r}. It is needed at every step.") from None
    try:
        number = nan if isinstance(value, str) else float(value)
    except (TypeError, ValueError):
        number = nan
    if not isfinite(number):
        raise InputError(f"{source}[{key!r}] must be a finite number, not {value!r:.200}.")
    return number
