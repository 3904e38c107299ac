"""A gymnax environment as a Game."""

from typing import Any

import jax

from .functional import (
    NEVER,
    NO_LIMIT,
    FunctionalGame,
    LibraryStep,
    State,
    require_plain_step,
    shown,
)


class GymnaxGame(FunctionalGame):
    """Its one agent is player_0."""

    agents = ("player_0",)

    def __init__(self, env: Any, params: Any = None) -> None:
        require_plain_step(env, "gymnax")
        self.env, self.params = env, env.default_params if params is None else params
        self._set_actions([env.action_space(self.params)])
        self._space = env.observation_space(self.params)
        # In gymnax 1.1, `step` applies the time limit. In 0.0.9, `step_env` does, if it chooses to.
        self._tells_truncation = hasattr(env, "is_truncated")
        self._limit = int(getattr(self.params, "max_steps_in_episode", 0))
        # A limit of 1 may be the base class's default, unused. If it is used, it ends episodes.
        self.horizon = self._limit if self._limit > 1 else NO_LIMIT
        super().__init__()

    def _start(self, key: jax.Array) -> State:
        observation, inner = self.env.reset(key, self.params)
        return State(inner, (shown(self._space, observation),))

    def _play(self, state: State, actions: Any, key: jax.Array) -> LibraryStep:
        def play(params: Any) -> Any:
            return self.env.step_env(key, state.inner, actions[0], params)

        observation, inner, reward, done, _ = play(self.params)
        without_limit = done
        if self._tells_truncation:
            done = done | self.env.is_truncated(inner, self.params)
        elif self._limit:  # the compiler shares the work of the two steps
            without_limit = play(self.params.replace(max_steps_in_episode=NEVER))[3]
        state = State(inner, (shown(self._space, observation),))
        return LibraryStep(state, [reward], done, without_limit)
