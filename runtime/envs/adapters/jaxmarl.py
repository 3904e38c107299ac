"""A JaxMARL environment as a Game."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxmarl.environments import JaxNav, MultiAgentEnv

from ....spec.errors import InputError
from .functional import (
    NEVER,
    NO_LIMIT,
    FunctionalGame,
    LibraryStep,
    State,
    flatten,
    require_plain_step,
    shown,
)


class JaxMarlGame(FunctionalGame):
    """An episode lasts until `__all__` is done.

    An agent that is done earlier, such as a dead unit in SMAX, stays for the rewards that it is
    still given, with a mask that allows one action.
    """

    def __init__(self, env: Any) -> None:
        require_plain_step(env, "jaxmarl")
        self.env, self._unlimited = env, None
        # STORM numbers its agents, and takes and gives arrays in place of dictionaries.
        self._is_numbered = not isinstance(env.agents[0], str)
        self.agents = tuple(f"agent_{a}" if self._is_numbered else a for a in env.agents)
        self._set_actions([env.action_space(agent) for agent in env.agents])
        self._spaces = [env.observation_space(agent) for agent in env.agents]
        if hasattr(env, "num_outer_steps"):  # a repeated game, which only time ends
            self.horizon = int(env.num_inner_steps * env.num_outer_steps)
        elif getattr(env, "max_steps", None):
            # MPE and SMAX play one step more than max_steps. The others end by themselves before.
            self.horizon, self._unlimited = int(env.max_steps) + 1, _without_limit(env)
        else:
            self.horizon, self._unlimited = NO_LIMIT, env
        super().__init__()

    def _start(self, key: jax.Array) -> State:
        observations, inner = self.env.reset(key)
        if isinstance(observations, dict) and not observations.keys() >= set(self.env.agents):
            raise InputError(
                f"{type(self.env).__name__}'s observations are keyed by {list(observations)}, "
                f"not by its agents {self.env.agents} as JaxMARL's API asks."
            )
        return self._state(inner, observations, {})

    def _play(self, state: State, actions: Any, key: jax.Array) -> LibraryStep:
        joint = actions if self._is_numbered else dict(zip(self.agents, actions, strict=True))
        observations, inner, rewards, dones, _ = self.env.step_env(key, state.inner, joint)
        without_limit = False
        if self._unlimited is not None:  # the compiler shares the work of the two steps
            without_limit = self._unlimited.step_env(key, state.inner, joint)[3]["__all__"]
        rewards = [rewards[agent] for agent in self.env.agents]
        state = self._state(inner, observations, dones)
        return LibraryStep(state, rewards, dones["__all__"], without_limit)

    def _state(self, inner: Any, observations: Any, dones: dict[str, Any]) -> State:
        pairs = zip(self._spaces, self.env.agents, strict=True)
        seen = tuple(shown(space, observations[agent]) for space, agent in pairs)
        whole = None if self._is_numbered else observations.get("world_state")  # as in SMAX
        masks = None if self.action_boxes else self._masks(inner, dones)
        return State(inner, seen, masks, None if whole is None else flatten(None, whole))

    def _masks(self, inner: Any, dones: dict[str, Any]) -> tuple[jax.Array, ...]:
        offered, masks = self._offered_masks(inner), []
        for agent, name, count in zip(self.env.agents, self.agents, self.num_actions, strict=True):
            mask = jnp.ones(count, bool) if offered is None else jnp.ravel(offered[agent]) != 0
            if mask.size != count:
                raise InputError(f"{name}'s action mask has {mask.size} entries, not {count}.")
            first = jnp.arange(count) == mask.argmax()
            masks.append(jnp.where(dones.get(name, False), first, mask))
        return tuple(masks)

    def _offered_masks(self, inner: Any) -> Any:
        """The environment's masks by agent, or None if it has none."""
        if isinstance(self.env, JaxNav):  # its method returns two ones, whatever the actions
            return None
        try:
            return self.env.get_avail_actions(inner)
        except NotImplementedError:
            return self.env.get_legal_moves(inner) if hasattr(self.env, "get_legal_moves") else None


def _without_limit(env: Any) -> Any:
    """A copy with no time limit. SMAX with scripted enemies keeps its limit in an inner `_env`."""
    twin = object.__new__(type(env))  # `copy` would recurse in a forwarding __getattr__
    vars(twin).update(vars(env), max_steps=NEVER)
    if isinstance(vars(env).get("_env"), MultiAgentEnv):
        twin._env = _without_limit(env._env)
    return twin
