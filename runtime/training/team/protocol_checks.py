"""Calls into learners and wrappers, with errors that say how a class breaks its protocol.

Compiled code runs these checks once, while it is traced.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ....spec.errors import InputError
from ...extensions import calling, name_of
from ...trees import first_difference, from_arrays, to_arrays

_NUMERIC = jax.Array | np.ndarray | np.generic | int | float
OWN_ARRAYS = ("episode_", "evaluation_", "letters_")  # begin the names of the history's own arrays


def call(instance: Any, method: str, *arguments: Any) -> Any:
    with calling(instance, method):
        return getattr(instance, method)(*arguments)


def results(instance: Any, method: str, result: Any, *names: str) -> Any:
    """`result`, if it is a tuple with one entry per name."""
    if type(result) is not tuple or len(result) != len(names):
        found = f"{len(result)} values" if type(result) is tuple else type(result).__name__
        raise _broken(instance, method, f"must return ({', '.join(names)}), not {found}")
    return result


def initial_state(instance: Any, key: jax.Array) -> Any:
    """The result of `init`, in arrays that share no memory, so that updates can reuse it."""
    state = call(instance, "init", key)
    for leaf in jax.tree.leaves(state):
        if not isinstance(leaf, _NUMERIC):
            cause = f"must return a pytree of arrays, but its state holds {leaf!r:.100}"
            raise _broken(instance, "init", cause)
    return from_arrays(to_arrays(state), state)


def require_like(instance: Any, method: str, what: str, found: Any, wanted: Any) -> None:
    with calling(instance, method):
        difference = first_difference(found, wanted)
    if difference:
        cause = f"must keep the structure, shapes and types of {what}, but {difference}"
        raise _broken(instance, method, cause)


def checked_action(instance: Any, method: str, action: Any) -> jax.Array:
    """The action as [choice]. One that has a single choice may come as a scalar."""
    actions = instance.agent.actions
    with calling(instance, method):
        action = jnp.asarray(action)
    has_gaussians = actions.is_continuous
    if action.size != actions.length or not (has_gaussians or action.dtype.kind in "iu"):
        found = f"{action.dtype}{list(action.shape)}"
        dtype = "float32" if has_gaussians else "int32"
        cause = f"must return an action of the form {dtype}[{actions.length}], not {found}"
        raise _broken(instance, method, cause)
    return action.reshape(-1) if has_gaussians else action.reshape(-1).astype(jnp.int32)


def checked_observation(wrapper: Any, shown: Any, vector: jax.Array) -> tuple[jax.Array, Any]:
    shown, mask = results(wrapper, "observe", shown, "observation", "mask")
    require_like(wrapper, "observe", "the observation", shown, vector)
    if mask is not None:
        like = np.ones(sum(wrapper.agent.actions.sizes), bool)
        require_like(wrapper, "observe", "a mask", mask, like)
    return shown, mask


def checked_metrics(learner: Any, metrics: Any) -> dict[str, Any]:
    if not isinstance(metrics, dict):
        cause = f"must return its metrics as a dict, not as {type(metrics).__name__}"
        raise _broken(learner, "update", cause)
    for name, value in metrics.items():
        if not isinstance(name, str) or name.startswith(OWN_ARRAYS):
            cause = f"logs {name!r}, but a name must be text that does not start with {OWN_ARRAYS}"
            raise _broken(learner, "update", cause)
        if not isinstance(value, _NUMERIC) or np.ndim(value):
            found = list(np.shape(value)) if isinstance(value, _NUMERIC) else type(value).__name__
            raise _broken(learner, "update", f"must log scalars, but {name!r} is {found}")
    return metrics


def _broken(instance: Any, method: str, cause: str) -> InputError:
    return InputError(f"{name_of(instance)}.{method} {cause}.")
