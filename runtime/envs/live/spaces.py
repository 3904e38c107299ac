"""Translation between one agent's Gymnasium spaces and the learners' flat arrays."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from ....spec.errors import InputError

MASK_KEY = "action_mask"


class Sight(NamedTuple):
    vector: np.ndarray
    mask: np.ndarray | None


class AgentSpaces:
    def __init__(self, agent: str, observation: spaces.Space, action: spaces.Space) -> None:
        if not isinstance(action, spaces.Discrete | spaces.MultiDiscrete):
            kind = "continuous" if isinstance(action, spaces.Box) else "unsupported"
            raise InputError(
                f"{agent} has the {kind} action space {action}. "
                "The learners need Discrete or MultiDiscrete actions."
            )
        if not observation.is_np_flattenable:
            raise InputError(
                f"{agent}'s observation space {observation} has no fixed size. Use Box, Discrete, "
                "MultiDiscrete or MultiBinary spaces, or a Dict or Tuple of them."
            )
        self.agent, self.action = agent, action
        counts = action.n if isinstance(action, spaces.Discrete) else action.nvec
        self.sizes = tuple(np.ravel(counts).tolist())
        self.mask_starts = np.cumsum((0, *self.sizes[:-1]))
        self.mask_in_observation = False
        if isinstance(observation, spaces.Dict) and MASK_KEY in observation.spaces:
            self.mask_in_observation = True
            if others := [item for item in observation.spaces.items() if item[0] != MASK_KEY]:
                observation = spaces.Dict(others)
        self.observation, self.size = observation, spaces.flatdim(observation)

    def sight(self, observation: Any, info: Mapping[str, Any], *, final: bool = False) -> Sight:
        """The flat observation, and the mask unless the episode is over."""
        try:
            vector = np.asarray(spaces.flatten(self.observation, observation), np.float32)
        except (TypeError, ValueError, LookupError) as error:
            raise self._misfit(observation) from error
        if vector.size != self.size:
            raise self._misfit(observation)
        if not np.isfinite(vector).all():
            entry = np.flatnonzero(~np.isfinite(vector))[0]
            raise InputError(
                f"{self.agent}'s observation is not finite: entry {entry} is {vector[entry]}."
            )
        mask = observation[MASK_KEY] if self.mask_in_observation else info.get(MASK_KEY)
        return Sight(vector, None if final or mask is None else self._flat_mask(mask))

    def env_action(self, choices: np.ndarray) -> Any:
        """Indices from 0, as a member of the action space."""
        if isinstance(self.action, spaces.Discrete):
            return int(choices[0]) + int(self.action.start)
        return (choices.reshape(self.action.shape) + self.action.start).astype(self.action.dtype)

    def _flat_mask(self, mask: Any) -> np.ndarray:
        flat = _ravel(mask) != 0
        if flat.size != sum(self.sizes):
            raise InputError(
                f"{self.agent}'s action mask has {flat.size} entries, "
                f"but {self.action} needs {sum(self.sizes)}."
            )
        if not np.logical_or.reduceat(flat, self.mask_starts).all():
            raise InputError(f"{self.agent}'s action mask allows no action in a running episode.")
        return flat

    def _misfit(self, observation: Any) -> InputError:
        return InputError(
            f"{self.agent}'s observation does not fit its space {self.observation}: "
            f"{observation!r:.200}"
        )


def _ravel(mask: Any) -> np.ndarray:
    """Gymnasium nests a MultiDiscrete mask in tuples, one level per axis."""
    if isinstance(mask, tuple | list):
        return np.concatenate([_ravel(part) for part in mask])
    return np.ravel(mask)
