"""A pure-JAX game played by a team, with its monitors and its step count."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from ..envs.features import Features
from ..envs.game import Game, Step
from ..networks.folded.network import Networks
from ..training.keys import Purpose, derive
from ..training.team import Team, Trace, View, act, action_noise


class World(NamedTuple):
    """One episode in progress."""

    state: Any
    monitors: tuple[jax.Array, ...]
    length: jax.Array


class Arena:
    """A game, with the team's monitors, for one episode. Callers vmap it."""

    def __init__(self, game: Game, team: Team) -> None:
        self.game, self.team = game, team

    def begin(self, key: jax.Array) -> World:
        zero = jnp.int32(0)
        return World(self.game.reset(key), (zero,) * len(self.team), zero)

    def observe(self, state: Any, agent: int) -> Features:
        seen = self.game.observe(state, agent)
        return seen if isinstance(seen, Features) else Features.plain(seen.astype(jnp.float32))

    def views(self, world: World) -> tuple[View, ...]:
        return tuple(
            View(self.observe(world.state, i), monitor, self.game.action_mask(world.state, i))
            for i, monitor in enumerate(world.monitors)
        )

    def move(
        self, world: World, actions: jax.Array, chance: Any
    ) -> tuple[World, Step, tuple[jax.Array, ...]]:
        """Step the game and the monitors. Also returns each monitor's letter."""
        step = self.game.step(world.state, actions, chance)
        bits = [agent.monitor.bits(self.game.propositions) for agent in self.team]
        letters = tuple((step.labels * values).sum() for values in bits)
        monitors = [a.monitor.step(world.monitors[a.index], letters[a.index]) for a in self.team]
        return World(step.state, tuple(monitors), world.length + 1), step, letters

    def play(
        self, world: World, actors: Sequence[Networks], noise: Any, chance: Any
    ) -> tuple[World, Trace, jax.Array]:
        """One step, without a reset. Also returns the labels."""
        views = self.views(world)
        logits, actions = act(self.team, actors, views, noise)
        world, step, letters = self.move(world, jnp.concatenate(actions), chance)
        finals = tuple(
            self.observe(step.state, a.index) if a.bootstrap_truncation else None for a in self.team
        )
        ended = jnp.asarray(step.terminated, bool), world.length >= self.game.horizon
        trace = Trace(views, logits, actions, letters, *ended, world.length, finals)
        return world, trace, step.labels

    def begin_evaluation(self, root: Any, episode: jax.Array) -> World:
        return self.begin(derive(root, Purpose.EVALUATION_ENV, episode, 0))

    def play_evaluation(
        self, world: World, actors: Sequence[Networks], root: Any, episode: jax.Array
    ) -> tuple[World, Trace, jax.Array]:
        """The randomness depends on the episode and the step alone, so all arms share it."""
        step = world.length + 1
        noise = action_noise(self.team, derive(root, Purpose.EVALUATION_ACTIONS, episode, step), ())
        chance = self.game.draw(derive(root, Purpose.EVALUATION_ENV, episode, step))
        return self.play(world, actors, noise, chance)
