"""What a shield asks of an environment, and the flat indices that stand for its actions."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import astuple, is_dataclass
from enum import Enum
from functools import reduce
from math import isfinite, prod
from numbers import Integral, Real
from typing import Any

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from ...spec.errors import InputError, suggest
from ...spec.settings import Horizon
from ..envs.python.calls import finite, reveal_spaces
from ..envs.python.caps import infer_cap
from ..envs.python.env import PythonEnv
from ..envs.python.spaces import AgentSpaces
from ..envs.tabular import TabularGame

NEEDS_HORIZON = (
    "needs episodes of bounded length. Set the task's horizon, or give the environment a "
    "`horizon` attribute: its most steps per episode."
)
MAX_JOINT_ACTIONS = 10_000
MAX_HORIZON = 100_000
_PATIENCE = 10_000  # steps after which a trial episode is taken never to end

_PURPOSES = {
    "shield_state": "A shield needs shield_state(), which returns the hashable Markov state",
    "transitions": "An exact graph needs transitions(state, actions), which lists the outcomes "
    "(a learned graph does not)",
    "observe_state": "Following a policy through the graph needs "
    "observe_state(state, steps_left, agent), which returns that agent's observation",
}


def joint_product(parts: Sequence[np.ndarray]) -> np.ndarray:
    """The outer product along the last axis, flattened with the first part fastest."""

    def outer(joint: np.ndarray, part: np.ndarray) -> np.ndarray:
        return (part[..., :, None] * joint[..., None, :]).reshape(*joint.shape[:-1], -1)

    return reduce(outer, parts) if parts else np.ones(1, bool)


class FlatAgent:
    """One agent, with its actions numbered from 0 whatever its action space."""

    def __init__(self, env: ParallelEnv, agent: Any) -> None:
        self.agent = agent
        self.spaces = AgentSpaces(str(agent), env.observation_space(agent), env.action_space(agent))
        if self.spaces.box:
            raise InputError(
                f"{agent} has the continuous action space {self.spaces.action}. A shield and an "
                "exact figure weigh each action's risk, so they need discrete actions."
            )
        self.count = prod(self.spaces.sizes)
        space = self.spaces.action
        self._start = int(space.start) if isinstance(space, spaces.Discrete) else None

    def action(self, index: int) -> Any:
        """The action with this number, in the environment's own space."""
        if self._start is not None:
            return index + self._start
        choices = np.unravel_index(index, self.spaces.sizes, order="F")
        return self.spaces.env_action(np.array(choices))

    def index(self, action: Any) -> int:
        space = self.spaces.action
        try:
            if self._start is not None:
                return range(self._start, self._start + self.count).index(action)
            choices = tuple(np.ravel(action - space.start))
            return int(np.ravel_multi_index(choices, self.spaces.sizes, order="F"))
        except (TypeError, ValueError):
            raise ValueError(f"{self.agent} needs an action in {space}, not {action!r}.") from None

    def allowed(self, mask: np.ndarray | None) -> np.ndarray:
        """bool[action], from a mask in which the masks of several choices lie side by side."""
        if mask is None:
            return np.ones(self.count, bool)
        if self._start is not None:
            return mask
        return joint_product(np.split(mask, self.spaces.mask_starts[1:]))


class Subject:
    """The environment to be shielded, with checked access to what a shield needs of it.

    `players` has the focal agent first, then its opponents.
    """

    def __init__(self, env: ParallelEnv, focal: Any = None, horizon: Horizon = None) -> None:
        if horizon not in (None, "none") and not (isinstance(horizon, Integral) and horizon > 0):
            raise InputError(f"horizon must be a number of steps or 'none', not {horizon!r}.")
        self.given_horizon: Horizon = horizon
        reveal_spaces(env)
        agents = list(env.possible_agents)
        names = [str(agent) for agent in agents]
        if focal is not None and str(focal) not in names:
            raise InputError(f"There is no agent {focal!r}. {suggest(str(focal), names)}")
        first = agents.pop(0 if focal is None else names.index(str(focal)))
        self.env = env
        self.players = [FlatAgent(env, agent) for agent in (first, *agents)]
        self.focal, *self.opponents = self.players
        self.names = tuple(str(player.agent) for player in self.players)
        self.counts = tuple(player.count for player in self.players)
        if prod(self.counts) > MAX_JOINT_ACTIONS:
            raise InputError(
                f"The agents have {prod(self.counts):,} joint actions. "
                f"A shield takes at most {MAX_JOINT_ACTIONS:,}."
            )
        self._others = prod(self.counts[1:])
        self._focal_info = f"infos[{first!r}]"
        self._shield_state = self.method("shield_state")

    def declared(self, name: str) -> Any:
        """An attribute of the environment or else of its unwrapped one, or None."""
        value = getattr(self.env, name, None)
        return getattr(self.env.unwrapped, name, None) if value is None else value

    def method(self, name: str) -> Callable[..., Any]:
        method = self.declared(name)
        if not callable(method):
            kind = type(self.env.unwrapped).__name__
            raise InputError(f"{_PURPOSES[name]}. {kind} has no such method.")
        return method

    def count(self, name: str, limit: int) -> int | None:
        """A positive integer that the environment may declare."""
        value = self.declared(name)
        if value is not None and not (isinstance(value, Integral) and 0 < int(value) <= limit):
            raise InputError(
                f"The environment's {name} must be a whole number from 1 to {limit:,}, "
                f"not {value!r}."
            )
        return None if value is None else int(value)

    def state(self) -> Hashable:
        return hashable(self._shield_state(), "shield_state()")

    def declared_horizon(self) -> int | None:
        """The environment's attribute `horizon`, which need not be where episodes end."""
        value = self.declared("horizon")
        return int(value) if isinstance(value, Integral) else None

    def horizon(self) -> int | None:
        """The most steps in an episode, as given or else as inferred. None if there is no cap."""
        steps = self.given_horizon
        if steps is None:
            steps = self.count("horizon", MAX_HORIZON)
            if not (isinstance(self.env, TabularGame) and self.env.keeps_horizon):
                cap = infer_cap(self.live(_PATIENCE))
                steps = cap.steps if cap else None
        if steps is None or steps == "none":
            return None
        if steps > MAX_HORIZON:
            raise InputError(
                f"Episodes are capped at {steps:,} steps. A shield takes at most {MAX_HORIZON:,}."
            )
        return int(steps)

    def live(self, max_episode_steps: int = MAX_HORIZON + 2) -> PythonEnv:
        """The environment wrapped for random play, which resets it."""
        return PythonEnv(self.env, lambda _: (), max_episode_steps, None)

    def actions(self, indices: Sequence[int]) -> dict[Any, Any]:
        pairs = zip(self.players, indices, strict=True)
        return {player.agent: player.action(index) for player, index in pairs}

    def opponents_index(self, actions: Mapping[Any, Any]) -> int:
        """The number of the opponents' joint action; the first opponent's runs fastest."""
        joint = 0
        for player in reversed(self.opponents):
            joint = joint * player.count + player.index(actions.get(player.agent))
        return joint

    def joint_index(self, actions: Mapping[Any, Any]) -> int:
        """The number of all agents' joint action; the focal agent's runs slowest."""
        focal = self.focal
        return focal.index(actions.get(focal.agent)) * self._others + self.opponents_index(actions)

    def masks(self, observations: Any, infos: Any) -> list[np.ndarray | None]:
        """Each player's own action mask, if it has one."""
        return [
            each.spaces.observe(observations[each.agent], infos.get(each.agent, {})).mask
            for each in self.players
        ]

    def violated(self, infos: Mapping[Any, Any]) -> bool:
        return finite(infos.get(self.focal.agent), "cost", self._focal_info) > 0


def hashable(state: Any, source: str) -> Hashable:
    try:
        hash(state)
    except TypeError:
        raise InputError(
            f"{source} gave the state {state!r:.200}, which is not hashable. "
            "Use tuples in place of lists and arrays."
        ) from None
    return state


def state_key(state: Any) -> str:
    """Text that equal states share in every process, so that a graph is stored without classes."""
    if type(state) is int:
        return str(state)
    if isinstance(state, tuple):
        return f"({', '.join(map(state_key, state))})"
    if isinstance(state, Enum):
        return state_key(state.value)
    if isinstance(state, np.generic):
        return state_key(state.item())
    if isinstance(state, Real) and isfinite(state) and state == int(float(state)):
        return str(int(float(state)))
    if isinstance(state, frozenset):
        return f"{{{', '.join(sorted(map(state_key, state)))}}}"
    if is_dataclass(state) and not isinstance(state, type):
        return type(state).__name__ + state_key(astuple(state))
    if state is None or isinstance(state, str | bytes | float):
        return repr(state)
    raise InputError(
        f"A state cannot hold a {type(state).__name__}. Build states from numbers, text, bytes, "
        "None, enums, tuples, frozensets and frozen dataclasses."
    )
