"""Translation between one agent's Gymnasium spaces and the learners' flat arrays."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from ....spec.errors import InputError

MASK_KEY = "action_mask"


class Augmented(spaces.Tuple):
    """Discrete choices and a vector of raw Gaussians, as a parameterized shield takes them."""


class Sight(NamedTuple):
    vector: np.ndarray
    mask: np.ndarray | None


class AgentSpaces:
    def __init__(self, agent: str, observation: spaces.Space, action: spaces.Space) -> None:
        self.gaussians = 0
        if isinstance(action, Augmented):
            action, self.gaussians = action[0], spaces.flatdim(action[1])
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
        ends = np.cumsum((0, *self.sizes))
        self.mask_starts, self.width = ends[:-1], int(ends[-1])
        self.parts = list(map(slice, ends[:-1], ends[1:]))
        self.mask_in_observation = False
        if isinstance(observation, spaces.Dict) and MASK_KEY in observation.spaces:
            self.mask_in_observation = True
            if others := [item for item in observation.spaces.items() if item[0] != MASK_KEY]:
                observation = spaces.Dict(others)
        self.observation, self.size = observation, spaces.flatdim(observation)
        self._one_hot = _has_one_hot(observation)
        self._flatten = spaces.flatten.dispatch(type(observation))

    def sight(self, observation: Any, info: Mapping[str, Any], *, final: bool = False) -> Sight:
        """The flat observation, and the mask unless the episode is over."""
        try:
            vector = np.asarray(self._flatten(self.observation, observation), np.float32)
        except (TypeError, ValueError, LookupError) as error:
            raise self._misfit(observation) from error
        if vector.size != self.size or (
            self._one_hot and not _in_range(self.observation, observation)
        ):
            raise self._misfit(observation)
        if not np.isfinite(vector).all():
            entry = np.flatnonzero(~np.isfinite(vector))[0]
            raise InputError(
                f"{self.agent}'s observation is not finite: entry {entry} is {vector[entry]}."
            )
        return Sight(vector, None if final else self.mask(observation, info))

    def mask(self, observation: Any, info: Mapping[str, Any]) -> np.ndarray | None:
        mask = observation[MASK_KEY] if self.mask_in_observation else info.get(MASK_KEY)
        return None if mask is None else self._flat_mask(mask)

    def env_action(self, choices: np.ndarray) -> Any:
        """Indices from 0, then any Gaussians, as a member of the action space."""
        if self.gaussians:
            return self._member(choices[: -self.gaussians]), choices[-self.gaussians :]
        return self._member(choices)

    def uniform(self, mask: np.ndarray | None, random: np.random.Generator) -> np.ndarray:
        """Random choices among those allowed."""
        scores = random.random(self.width) + (0 if mask is None else mask)
        choices = [scores[part].argmax() for part in self.parts]
        return np.array([*choices, *random.standard_normal(self.gaussians)])

    def _member(self, choices: np.ndarray) -> Any:
        if isinstance(self.action, spaces.Discrete):
            return int(choices[0]) + int(self.action.start)
        return (choices.reshape(self.action.shape) + self.action.start).astype(self.action.dtype)

    def _flat_mask(self, mask: Any) -> np.ndarray:
        flat = _ravel(mask) != 0
        if flat.size != self.width:
            raise InputError(
                f"{self.agent}'s action mask has {flat.size} entries, "
                f"but {self.action} needs {self.width}."
            )
        if not np.logical_or.reduceat(flat, self.mask_starts).all():
            raise InputError(f"{self.agent}'s action mask allows no action in a running episode.")
        return flat

    def _misfit(self, observation: Any) -> InputError:
        return InputError(
            f"{self.agent}'s observation does not fit its space {self.observation}: "
            f"{observation!r:.200}"
        )


def _parts(space: spaces.Space) -> list[tuple[Any, spaces.Space]]:
    if isinstance(space, spaces.Dict):
        return list(space.spaces.items())
    return list(enumerate(space.spaces)) if isinstance(space, spaces.Tuple) else []


def _has_one_hot(space: spaces.Space) -> bool:
    own = isinstance(space, spaces.Discrete | spaces.MultiDiscrete)
    return own or any(_has_one_hot(part) for _, part in _parts(space))


def _in_range(space: spaces.Space, value: Any) -> bool:
    """Flattening would turn a number outside a discrete space into another of its members."""
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        count = space.n if isinstance(space, spaces.Discrete) else space.nvec
        return bool(np.all((space.start <= value) & (value < space.start + count)))
    return all(_in_range(part, value[key]) for key, part in _parts(space))


def _ravel(mask: Any) -> np.ndarray:
    """Gymnasium nests a MultiDiscrete mask in tuples, one level per axis."""
    if isinstance(mask, tuple | list):
        return np.concatenate([_ravel(part) for part in mask])
    return np.ravel(mask)
