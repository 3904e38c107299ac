"""Translation between one agent's Gymnasium spaces and the learners' flat arrays."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from ....spec.errors import InputError
from ..boxes import ActionBox
from ..protocol import Observation
from .observations import Flattener, require_flattenable

MASK_KEY = "action_mask"
_INNER_KEY = "observation"  # beside a mask, in PettingZoo's convention


class HybridSpace(spaces.Tuple):
    """Discrete choices and a vector of raw Gaussians, as a parameterized shield takes them."""


class AgentSpaces:
    def __init__(
        self, agent: str, observation: spaces.Space, action: spaces.Space, *, strict: bool = True
    ) -> None:
        """Unless `strict`, lossy casts and values out of bounds pass, and an undeclared mask in
        the observation is ignored, as when profiles of the first release were trained.
        """
        self.gaussians, self._strict = 0, strict
        self.was_cornered = False  # by a mask that allowed nothing
        if isinstance(action, HybridSpace):
            action, self.gaussians = action[0], spaces.flatdim(action[1])
        self.box = ActionBox(action) if isinstance(action, spaces.Box) else None
        if self.box:
            self.gaussians, counts = self.box.size, ()
        elif isinstance(action, spaces.Discrete | spaces.MultiDiscrete):
            counts = action.n if isinstance(action, spaces.Discrete) else action.nvec
        else:
            raise InputError(
                f"{agent} has the unsupported action space {action}. "
                "The learners need Discrete, MultiDiscrete or Box actions."
            )
        require_flattenable(agent, observation)
        self.agent = agent
        self.action: Any = action
        self.sizes = tuple(np.ravel(counts).tolist())
        ends = np.cumsum((0, *self.sizes))
        self.mask_starts, self.width = ends[:-1], int(ends[-1])
        self.parts = list(map(slice, ends[:-1], ends[1:]))
        keys = observation.spaces if isinstance(observation, spaces.Dict) else {}
        self._declares_mask, self._declares_inner = MASK_KEY in keys, _INNER_KEY in keys
        if self._declares_mask and len(keys) > 1:
            observation = spaces.Dict([item for item in keys.items() if item[0] != MASK_KEY])
        self.observation, self._flatten = observation, Flattener(agent, observation, strict=strict)
        self.size, self.image = self._flatten.size, self._flatten.image

    def observe(
        self, observation: Any, info: Mapping[str, Any], *, final: bool = False, first: bool = False
    ) -> Observation:
        """The flat observation, and the mask unless the episode is over."""
        inner = observation
        # The space may describe only the inner part of {"observation": ..., "action_mask": ...}.
        if type(observation) is not np.ndarray and self._is_wrapped(observation):
            inner = observation[_INNER_KEY]
        return Observation(
            self._flatten(inner), None if final else self.mask(observation, info, first)
        )

    def mask(
        self, observation: Any, info: Mapping[str, Any], first: bool = False
    ) -> np.ndarray | None:
        """The flat mask, wherever it is given. `first` says that the episode has just begun."""
        if self._declares_mask:
            if not _has(observation, MASK_KEY):
                raise InputError(
                    f"{self.agent}'s observation lacks the {MASK_KEY} that its space declares."
                )
            mask = observation[MASK_KEY]
        elif (mask := info.get(MASK_KEY)) is None and self._strict and _has(observation, MASK_KEY):
            return self._flat_mask(observation[MASK_KEY], may_be_empty=not first)
        return None if mask is None else self._flat_mask(mask)

    def last_mask(self, observation: Any, info: Mapping[str, Any]) -> np.ndarray:
        """The mask after an episode's last step. Without a usable one, all actions are allowed."""
        mask = observation[MASK_KEY] if _has(observation, MASK_KEY) else info.get(MASK_KEY)
        fits = mask is not None and (mask := _ravel(mask) != 0).size == self.width
        return np.asarray(mask) if fits else np.ones(self.width, bool)

    def env_action(self, choices: np.ndarray) -> Any:
        """Indices from 0, then any Gaussians, as a member of the action space."""
        if self.box:
            return self.box(choices)
        if self.gaussians:
            return self._member(choices[: -self.gaussians]), choices[-self.gaussians :]
        return self._member(choices)

    def uniform(self, mask: np.ndarray | None, random: np.random.Generator) -> np.ndarray:
        """Random choices among those allowed."""
        if self.box:
            return random.uniform(-1, 1, self.gaussians)
        choices = self._best(random.random(self.width), mask)
        return np.array([*choices, *random.standard_normal(self.gaussians)])

    def outermost(self, mask: np.ndarray | None, *, last: bool) -> np.ndarray:
        """The first or the last of the allowed choices."""
        if self.box:
            return np.full(self.gaussians, 1.0 if last else -1.0)
        choices = self._best(np.arange(self.width) * last / self.width, mask)
        return np.array([*choices, *np.zeros(self.gaussians)])

    def _is_wrapped(self, observation: Any) -> bool:
        has_inner = not self._declares_inner and _has(observation, _INNER_KEY)
        return has_inner and observation.keys() <= {_INNER_KEY, MASK_KEY}

    def _best(self, scores: np.ndarray, mask: np.ndarray | None) -> list[Any]:
        """The allowed choices with the highest scores, which lie in [0, 1)."""
        scores = scores if mask is None else scores + mask
        return [scores[part].argmax() for part in self.parts]

    def _member(self, choices: np.ndarray) -> Any:
        if isinstance(self.action, spaces.Discrete):
            return int(choices[0]) + int(self.action.start)
        return (choices.reshape(self.action.shape) + self.action.start).astype(self.action.dtype)

    def _flat_mask(self, mask: Any, *, may_be_empty: bool = False) -> np.ndarray | None:
        if mask is None:
            return None
        flat = _ravel(mask) != 0
        if flat.size != self.width:
            raise InputError(
                f"{self.agent}'s action mask has {flat.size} entries, "
                f"but {self.action} needs {self.width}."
            )
        if 0 in (allows := np.logical_or.reduceat(flat, self.mask_starts)).tobytes():
            if not may_be_empty:
                raise InputError(
                    f"{self.agent}'s action mask allows no action in a running episode."
                )
            # PettingZoo's tutorial corners its guard so, and relies on Gymnasium's `sample`,
            # which then gives the first action.
            flat[self.mask_starts[~allows]] = self.was_cornered = True
        return flat


def _has(observation: Any, key: str) -> bool:
    # Ruling out arrays first is much faster than the test for a Mapping.
    is_array = type(observation) is np.ndarray
    return not is_array and isinstance(observation, (dict, Mapping)) and key in observation


def _ravel(mask: Any) -> np.ndarray:
    """Gymnasium nests a MultiDiscrete mask in tuples, one level per axis."""
    if isinstance(mask, tuple | list):
        return np.concatenate([_ravel(part) for part in mask])
    return np.ravel(mask)
