"""MiniGrid's text missions as numbers, with nothing lost."""

from itertools import product
from typing import Any

import numpy as np
from gymnasium import Env, ObservationWrapper, spaces
from minigrid.core.mission import MissionSpace
from minigrid.envs.babyai.core.roomgrid_level import BabyAIMissionSpace
from minigrid.wrappers import DictObservationSpaceWrapper

from ....spec.errors import InputError

# All of BabyAI's grammar. Its longest mission joins four instructions of 17 words by 4 more.
_BABYAI_LENGTH = 72
_BABYAI_WORDS = (
    *("go", "to", "pick", "up", "open", "put", "next", ",", "then", "after", "and", "a", "the"),
    *("red", "green", "blue", "purple", "yellow", "grey", "ball", "box", "door", "key", "object"),
    *("in", "front", "of", "you", "behind", "on", "your", "left", "right"),
)


def with_numeric_missions(env: Env) -> Env:
    """`env`, wrapped if its observation has a mission."""
    space = env.observation_space
    missions = space.spaces.get("mission") if isinstance(space, spaces.Dict) else None
    if isinstance(missions, BabyAIMissionSpace):  # which does not list its missions
        numbers = {word: number for number, word in enumerate(_BABYAI_WORDS)}
        return DictObservationSpaceWrapper(env, _BABYAI_LENGTH, numbers)
    return _Placeholders(env) if isinstance(missions, MissionSpace) else env


class _Placeholders(ObservationWrapper):
    """A mission as the choice that fills each of its placeholders, such as a colour and a shape.

    One with no placeholders never changes, and is left out.
    """

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        parts = dict(env.observation_space.spaces)
        missions = parts.pop("mission")
        words = missions.ordered_placeholders or []
        counts = [len(choices) for choices in words]
        self._choices = {
            missions.mission_func(*filled): np.array(indices)
            for filled, indices in zip(product(*words), np.ndindex(*counts), strict=True)
        }
        if counts:
            parts["mission"] = spaces.MultiDiscrete(counts)
        self.observation_space = spaces.Dict(parts)

    def observation(self, observation: dict[str, Any]) -> dict[str, Any]:
        parts = dict(observation)
        mission = parts.pop("mission")
        if mission not in self._choices:
            raise InputError(
                f"The mission {mission!r} is not one of those in the environment's MissionSpace, "
                "so the agent could not be told it. Declare it there, or wrap the environment in "
                "minigrid.wrappers.FlatObsWrapper."
            )
        choices = self._choices[mission]
        return parts | {"mission": choices} if choices.size else parts
