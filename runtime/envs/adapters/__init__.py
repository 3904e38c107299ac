"""Other libraries' environments, as a PettingZoo parallel environment or as a Game."""

import sys
from typing import Any

from gymnasium import Env
from gymnasium.vector import VectorEnv
from pettingzoo import AECEnv

from ....spec.errors import InputError


def adapt(env: Any) -> Any:
    """What a user's factory returned, as a ParallelEnv or a Game. Unknown objects pass unchanged.

    Each adapter is imported on demand, so that a study's fingerprint covers only the one it uses.
    """
    if isinstance(env, VectorEnv):
        raise InputError(
            f"{type(env).__name__} is a vector environment, but studyctl makes its own copies. "
            "Return a single one, as gymnasium:make does, and set training.num_envs."
        )
    if isinstance(env, Env):
        from .gymnasium import GymnasiumEnv

        return GymnasiumEnv(env)
    if isinstance(env, AECEnv):
        from .aec import TurnBasedEnv

        return TurnBasedEnv(env)
    if _is_a(env, "jaxmarl.environments.multi_agent_env", "MultiAgentEnv"):
        from .jaxmarl import JaxMarlGame

        return JaxMarlGame(env)
    first, params = env if isinstance(env, tuple) and len(env) == 2 else (env, None)
    if _is_a(first, "gymnax.environments.environment", "Environment"):
        from .gymnax import GymnaxGame

        return GymnaxGame(first, params)
    return env


def _is_a(env: Any, module: str, name: str) -> bool:
    """Whether `env`, or what it wraps, is of that class. The module is never imported."""
    if module not in sys.modules or env is None:
        return False
    inner = getattr(env, "__dict__", {}).get("_env")  # where both libraries' wrappers keep it
    is_wrapper = hasattr(type(env), "__getattr__")
    return isinstance(env, getattr(sys.modules[module], name)) or (
        is_wrapper and _is_a(inner, module, name)
    )
