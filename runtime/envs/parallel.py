"""Any pure-JAX game as a PettingZoo parallel environment."""

from functools import cache
from itertools import compress
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from gymnasium.utils import EzPickle, seeding

from ..jax_options import default_options
from ..keys import as_key
from . import make_game
from .features import Features
from .fixed_spaces import FixedSpacesEnv
from .game import Game, Step


class _Engine:
    """A game's reset and step, each compiled together with what the agents then see."""

    def __init__(self, game: Game) -> None:
        self.game = game
        self.reset, self.step = jax.jit(self._reset), jax.jit(self._step)

    def _reset(self, seed: jax.Array) -> tuple[Any, Any]:
        state = self.game.reset(as_key(seed))
        return state, self._views(state)

    def _step(self, state: Any, actions: jax.Array, seed: jax.Array) -> tuple[Step, Any]:
        chance = self.game.draw(as_key(seed))
        step = self.game.step(state, actions, chance)
        return step, self._views(step.state)

    def _views(self, state: Any) -> list[tuple[jax.Array, jax.Array | None]]:
        agents = range(len(self.game.agents))
        return [(self._vector(state, i), self.game.action_mask(state, i)) for i in agents]

    def _vector(self, state: Any, agent: int) -> jax.Array:
        seen = self.game.observe(state, agent)
        if not isinstance(seen, Features):
            return jnp.asarray(seen, jnp.float32)
        if self.game.layout is None:
            raise ValueError("A game whose `observe` returns Features must set `layout`.")
        return self.game.layout.expand(seen)


@cache
def _built_in(name: str) -> _Engine:
    return _Engine(make_game(name))


class GameEnv(FixedSpacesEnv, EzPickle):
    """Each agent's info holds `labels`, the true propositions, and any `cost`.

    A game with no rewards gives 0.
    """

    @default_options()
    def __init__(self, game: str | Game, render_mode: str | None = None) -> None:
        EzPickle.__init__(self, game, render_mode)
        if render_mode not in (None, "rgb_array"):
            raise ValueError(f"render_mode must be 'rgb_array' or None, not {render_mode!r}.")
        if isinstance(game, str):
            self._engine, name, bounds = _built_in(game), game, (0, 1)
        elif isinstance(game, Game):
            self._engine, name, bounds = _Engine(game), type(game).__name__, (-np.inf, np.inf)
        else:
            raise TypeError(f"Expected a built-in game's name or a Game object, not {game!r}.")
        self.game = self._engine.game
        self.metadata = {"name": name, "render_modes": ["rgb_array"], "render_fps": 8}
        self.render_mode = render_mode
        self.possible_agents, self.agents = list(self.game.agents), []
        self._random, self._state, self._steps = seeding.np_random()[0], None, 0
        _, views = self._engine.reset.eval_shape(self._next_seed())
        self.observation_spaces = {
            agent: spaces.Box(*bounds, vector.shape, np.float32)
            for agent, (vector, _) in zip(self.game.agents, views, strict=True)
        }
        actions = self.game.action_boxes or map(spaces.Discrete, self.game.num_actions)
        self.action_spaces = dict(zip(self.game.agents, actions, strict=True))

    @default_options(brief=True)
    def reset(self, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        if seed is not None:
            self._random, _ = seeding.np_random(int(seed))
        self.agents, self._steps = list(self.possible_agents), 0
        self._state, views = self._engine.reset(self._next_seed())
        return self._deal(views, labels=())

    @default_options(brief=True)
    def step(self, actions: dict[str, Any]) -> tuple[dict, dict, dict, dict, dict]:
        joint = self._joint_action(actions)
        step, views = self._engine.step(self._state, joint, self._next_seed())
        self._state, self._steps = step.state, self._steps + 1
        terminated = bool(step.terminated)
        truncated = bool(step.truncated) or self._steps >= self.game.horizon
        if terminated or truncated:
            self.agents = []
        observations, infos = self._deal(views, np.asarray(step.labels))
        if step.costs is not None:
            for info, cost in zip(infos.values(), np.asarray(step.costs).tolist(), strict=True):
                info["cost"] = cost
        given = np.zeros(len(joint)) if step.rewards is None else np.asarray(step.rewards, float)
        rewards = dict(zip(self.possible_agents, given.tolist(), strict=True))
        terminations, truncations = (
            dict.fromkeys(self.possible_agents, flag) for flag in (terminated, truncated)
        )
        return observations, rewards, terminations, truncations, infos

    @default_options(brief=True)
    def render(self) -> np.ndarray | None:
        if self.render_mode is None:
            return None
        if self._state is None:
            raise RuntimeError("Call reset() before render().")
        return self.game.render(self._state)

    @default_options(brief=True)
    def state(self) -> np.ndarray:
        if (found := self.game.global_state(self._state)) is None:
            raise NotImplementedError(f"{self.metadata['name']} has no global state.")
        return np.asarray(found, np.float32)

    def _next_seed(self) -> np.ndarray:
        return self._random.integers(2**32, size=2, dtype=np.uint32)

    def _joint_action(self, actions: dict[str, Any]) -> Any:
        """Checked here because JAX would clamp an action that is out of range."""
        if not self.agents:
            raise RuntimeError("No episode is running. Call reset() before step().")
        for agent, space in self.action_spaces.items():
            if agent not in actions:
                raise ValueError(f"There is no action for {agent}.")
            if not space.contains(np.asarray(actions[agent])):
                raise ValueError(f"The action {actions[agent]!r} of {agent} is not in {space}.")
        joint = tuple(np.asarray(actions[agent]) for agent in self.agents)
        return joint if self.game.action_boxes else np.array(joint, np.int32)

    def _deal(self, views: Any, labels: Any) -> tuple[dict, dict]:
        observations, infos = {}, {}
        for agent, (vector, mask) in zip(self.possible_agents, views, strict=True):
            observations[agent] = np.array(vector)
            infos[agent] = {"labels": set(compress(self.game.propositions, labels))}
            if mask is not None:
                infos[agent]["action_mask"] = np.array(mask, np.int8)
        return observations, infos
