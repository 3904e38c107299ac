"""The collector for pure-JAX games: rollouts and updates run as one compiled loop."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import compress
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ...spec.errors import InputError
from ..envs.game import Game
from ..envs.wrappers.monitor import lookup
from ..learners.arena import Arena, World
from ..networks.folded.network import Networks
from .collector import CHUNK_STEPS, Collector, Evaluation, Frame, Program
from .keys import Purpose, derive, root_key
from .team import Schedule, Team, Trace, TrainState, UpdateLog, View, action_noise, actors_of, learn

_EVALUATION_BATCH = 50


def collect(
    arena: Arena, state: TrainState, root: jax.Array
) -> tuple[World, Trace, tuple[View, ...]]:
    training = arena.team[0].training
    shape = (training.rollout_steps, training.num_envs)
    actors = actors_of(arena.team, state)
    keys = jax.random.split(derive(root, Purpose.TRAINING_ENV, state.update), (2, *shape))
    noise = action_noise(arena.team, derive(root, Purpose.TRAINING_ACTIONS, state.update), shape)
    chance = jax.vmap(jax.vmap(arena.game.draw))(keys[0])

    def step(world: World, draws: Any) -> tuple[World, Trace]:
        noise, chance, reset_keys = draws
        world, trace, _ = jax.vmap(arena.play, (0, None, 0, 0))(world, actors, noise, chance)
        done = trace.terminated | trace.truncated

        def restart() -> World:
            return jax.vmap(_choose)(done, jax.vmap(arena.begin)(reset_keys), world)

        return jax.lax.cond(done.any(), restart, lambda: world), trace

    world, trace = jax.lax.scan(step, state.world, (noise, chance, keys[1]))
    return world, trace, jax.vmap(arena.views)(world)


def _choose(condition: jax.Array, chosen: Any, otherwise: Any) -> Any:
    return jax.tree.map(partial(jnp.where, condition), chosen, otherwise)


def _stuck(trace: Trace) -> jax.Array:
    """Whether some agent had to act with every action masked."""
    masks = [view.mask for view in trace.views if view.mask is not None]
    return jnp.array([~mask.any(-1).all() for mask in masks], bool).any()


def refuse_if_stuck(stuck: Any) -> None:
    if np.any(stuck):
        raise InputError("The game's action mask allows no action in a running episode.")


def _evaluate(
    arena: Arena, actors: Sequence[Networks], root: jax.Array, episode: jax.Array
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Play until the episode ends or no monitor can change any more."""
    monitors = [agent.monitor for agent in arena.team]

    def step(carry: Any) -> Any:
        world, trace, _ = arena.play_evaluation(carry[0], actors, root, episode)
        settled = [lookup(m.absorbing, q) for m, q in zip(monitors, world.monitors, strict=True)]
        running = ~(trace.terminated | trace.truncated | jnp.stack(settled).all())
        return world, carry[1] | jnp.stack(trace.letters), running, carry[3] | _stuck(trace)

    start = (arena.begin_evaluation(root, episode), jnp.zeros(len(monitors), int), True, False)
    world, seen, _, stuck = jax.lax.while_loop(lambda carry: carry[2], step, start)
    success = [m.accepts(q) for m, q in zip(monitors, world.monitors, strict=True)]
    return jnp.stack(success), seen, stuck


class CompiledCollector(Collector):
    def __init__(self, game: Game, team: Team) -> None:
        self.team, self.arena = team, Arena(game, team)
        self.facts = {"collector": "compiled", "horizon": game.horizon}
        training = team[0].training
        self.chunk = max(1, CHUNK_STEPS // (training.num_envs * training.rollout_steps))
        self._begin = Program(self._first_world)
        self._iterate = Program(self._updates, donate=True)
        self._evaluate = Program(jax.vmap(partial(_evaluate, self.arena), (None, None, 0)))

    def start(self, seed: int) -> World:
        return self._begin(root_key(seed))

    def with_team(self, team: Team) -> "CompiledCollector":
        return CompiledCollector(self.arena.game, team)

    def advance(
        self, state: TrainState, schedule: Schedule, count: int
    ) -> tuple[TrainState, UpdateLog]:
        state, (logs, stuck) = self._iterate(state, schedule, count)
        refuse_if_stuck(stuck)
        return state, jax.tree.map(lambda leaf: np.asarray(leaf)[:count], logs)

    def evaluate(self, actors: Sequence[Networks], seed: int, episodes: int) -> Evaluation:
        batches = [
            self._evaluate(actors, root_key(seed), np.arange(first, first + _EVALUATION_BATCH))
            for first in range(0, episodes, _EVALUATION_BATCH)
        ]
        success, seen, stuck = (
            np.concatenate(part)[:episodes] for part in zip(*batches, strict=True)
        )
        refuse_if_stuck(stuck)
        return Evaluation(success, np.bitwise_or.reduce(seen))

    def replay(
        self, actors: Sequence[Networks], seed: int, episode: int, *, render: bool
    ) -> Iterator[Frame]:
        game, root, play = self.arena.game, root_key(seed), jax.jit(self.arena.play_evaluation)

        def frame(world: World, actions: dict[str, Any], labels: Any) -> Frame:
            picture = game.render(world.state) if render else None
            names = list(compress(game.propositions, labels))
            return Frame(actions, names, [int(state) for state in world.monitors], picture)

        world, done = jax.jit(self.arena.begin_evaluation)(root, episode), False
        yield frame(jax.device_get(world), {}, ())
        while not done:
            world, trace, labels = jax.device_get(play(world, actors, root, episode))
            actions = {agent.name: int(trace.actions[agent.index][0]) for agent in self.team}
            yield frame(world, actions, labels)
            done = trace.terminated or trace.truncated

    def _first_world(self, root: jax.Array) -> World:
        keys = jax.random.split(derive(root, Purpose.FIRST_RESET), self.team[0].training.num_envs)
        return jax.vmap(self.arena.begin)(keys)

    def _updates(
        self, state: TrainState, schedule: Schedule, count: jax.Array
    ) -> tuple[TrainState, Any]:
        """The count is data, so pilots and runs of every budget share this program."""

        @jax.jit  # so that finding the log's shape and the loop share one trace
        def iterate(state: TrainState, schedule: Schedule) -> tuple[TrainState, Any]:
            world, trace, last = collect(self.arena, state, schedule.root)
            state, log = learn(self.team, state._replace(world=world), trace, last, schedule)
            return state, (log, _stuck(trace))

        def body(index: jax.Array, carry: Any) -> Any:
            state, log = iterate(carry[0], schedule)
            store = partial(jax.lax.dynamic_update_index_in_dim, index=index, axis=0)
            return state, jax.tree.map(store, carry[1], log)

        _, log = iterate.eval_shape(state, schedule)
        logs = jax.tree.map(lambda leaf: jnp.zeros((self.chunk, *leaf.shape), leaf.dtype), log)
        return jax.lax.fori_loop(0, count, body, (state, logs))
