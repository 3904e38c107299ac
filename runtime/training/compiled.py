"""The collector for pure-JAX games, whose rollouts are compiled together with the update."""

from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..envs.compiled import CompiledEnv
from ..envs.protocol import TimeStep
from ..envs.wrappers.monitored import EnvState, MonitoredEnv
from ..keys import Purpose, derive, root_key
from ..trees import choose
from .collector import Collector, Episodes, Frame, Rollout, training_draws
from .program import Program, on_cpu
from .team.team import Behaviour, Decision, Draws, Team

# Episodes that are played side by side. A GPU takes as long for many as for one.
_EPISODES_ON_CPU, _EPISODES_ON_GPU = 50, 1000


class CompiledCollector(Collector):
    compiled = True
    chunk_steps = 16_384

    def __init__(self, env: CompiledEnv, team: Team) -> None:
        """`env` may be an `EnvWrapper` around one."""
        super().__init__(team)
        env.compact = {agent.index for agent in team if agent.layout}
        monitors = [agent.monitor for agent in team]
        self.game, self.env = env.game, MonitoredEnv(env, monitors, team[0].ends_when_settled)
        self._env = env
        self.facts = {"collector": "compiled", "horizon": env.horizon}
        self.has_rewards = env.has_rewards
        self._episodes = np.arange(_EPISODES_ON_CPU if on_cpu() else _EPISODES_ON_GPU)
        self._start = Program(self.first_states)
        self._play = Program(jax.vmap(self._episode, (None, None, 0, None)))

    def start(self, seed: int) -> EnvState:
        return self._start(root_key(seed))

    def collect(
        self, behaviour: Behaviour, envs: EnvState, memory: Any, root: Any, update: Any
    ) -> tuple[EnvState, Any, Rollout]:
        return self.roll_out(behaviour, envs, memory, root, update)[:3]

    def roll_out(
        self,
        behaviour: Behaviour,
        envs: EnvState,
        memory: Any,
        root: Any,
        update: Any,
        *,
        keeps_states: bool = False,
    ) -> tuple[EnvState, Any, Rollout, Any]:
        """`collect`, and if it `keeps_states`, the environments' own after each step."""
        shape = self.team.rollout_shape
        keys = jax.random.split(derive(root, Purpose.TRAINING_ENV, update), (2, *shape))
        chance = jax.vmap(jax.vmap(self._env.draw))(keys[0])

        def advance(carry: Any, randomness: Any) -> tuple[Any, Any]:
            (envs, memory), (draws, chance, reset_keys) = carry, randomness
            seen, before = jax.vmap(self.env.observe)(envs), self._global_states(envs)
            step_all = jax.vmap(self._step, (None, 0, 0, 0, 0, 0))
            envs, memory, decision, step, letters = step_all(
                behaviour, envs, memory, seen, draws, chance
            )
            done = step.terminated | step.truncated

            def restart() -> EnvState:
                fresh = jax.vmap(self.env.reset)(reset_keys)
                inner = jax.vmap(self._env.carry_over)(envs.inner, fresh.inner)
                return jax.vmap(choose)(done, fresh._replace(inner=inner), envs)

            record = seen, decision, step._replace(labels={}), letters, envs.totals
            around = before, self._global_states(envs)
            kept = record, around, envs.inner if keeps_states else None
            return (jax.lax.cond(done.any(), restart, lambda: envs), memory), kept

        randomness = training_draws(self.team, root, update), chance, keys[1]
        (envs, memory), (record, around, inner) = jax.lax.scan(advance, (envs, memory), randomness)
        states = (*around, self._global_states(envs)) if self.team.uses_global_state else None
        rollout = Rollout(*record, last=jax.vmap(self.env.observe)(envs), global_states=states)
        return envs, memory, rollout, inner

    def play(
        self, policies: Sequence[Any], seed: int, episodes: int, *, until_settled: bool
    ) -> Episodes:
        batches = [
            self._play(policies, root_key(seed), first + self._episodes, until_settled)
            for first in range(0, episodes, len(self._episodes))
        ]
        ends, faults = jax.tree.map(lambda *parts: np.concatenate(parts)[:episodes], *batches)
        self.team.refuse_faults(faults)
        return Episodes(*ends)

    def prepare_play(self, policies: Sequence[Any]) -> None:
        self._play.compile_ahead(policies, root_key(0), self._episodes, False)

    def replay(
        self, policies: Sequence[Any], seed: int, episode: int, *, render: bool
    ) -> Iterator[Frame]:
        root, advance = root_key(seed), jax.jit(self._evaluation_step)

        def frame(state: EnvState, actions: dict[str, Any], labels: Any) -> Frame:
            picture = self.game.render(state.inner) if render else None
            names = [name for name in self.game.propositions if labels.get(name)]
            returns = list(map(float, state.totals.get("return", ()) if actions else ()))
            return Frame(actions, names, list(map(int, state.monitors)), returns, picture)

        state, memory = jax.jit(self._evaluation_start)(root, episode)
        yield frame(jax.device_get(state), {}, {})
        done = False
        while not done:
            played = advance(policies, root, episode, state, memory)
            state, memory, decision, step, _ = jax.device_get(played)
            played = self._env.game_actions(np.concatenate(decision.actions))
            actions = {agent.name: played[agent.index].tolist() for agent in self.team}
            yield frame(state, actions, step.labels)
            done = step.terminated or step.truncated

    def first_states(self, root: jax.Array) -> EnvState:
        """`start`, for a root key that may be traced."""
        keys = jax.random.split(derive(root, Purpose.FIRST_RESET), self.team.rollout_shape[1])
        return jax.vmap(self.env.reset)(keys)

    def _global_states(self, envs: EnvState) -> jax.Array | None:
        return jax.vmap(self._env.global_state)(envs.inner) if self.team.uses_global_state else None

    def _step(
        self,
        behaviour: Behaviour,
        state: EnvState,
        memory: Any,
        seen: Any,
        draws: Draws,
        chance: Any,
    ) -> tuple[EnvState, Any, Decision, TimeStep, jax.Array]:
        actions, memory, decision = self.team.act(behaviour, memory, seen, draws)
        state, step, letters = self.env.step(state, actions, chance)
        return state, memory, decision, step, jnp.array(letters, jnp.int32)

    def _evaluation_start(self, root: Any, episode: jax.Array) -> tuple[EnvState, Any]:
        state = self.env.reset(derive(root, Purpose.EVALUATION_ENV, episode, 0))
        return state, self.team.initial_memory()

    def _evaluation_step(
        self, policies: Sequence[Any], root: Any, episode: jax.Array, state: EnvState, memory: Any
    ) -> Any:
        """The randomness depends on the episode and the step alone, so all arms share it."""
        number = state.length + 1
        draws = self.team.draw(derive(root, Purpose.EVALUATION_ACTIONS, episode, number), ())
        chance = self._env.draw(derive(root, Purpose.EVALUATION_ENV, episode, number))
        seen = self.env.observe(state)
        return self._step(Behaviour(policies), state, memory, seen, draws, chance)

    def _episode(
        self, policies: Sequence[Any], root: Any, episode: jax.Array, until_settled: Any
    ) -> Any:
        def advance(carry: Any) -> Any:
            _, state, memory, union, faults = carry
            state, memory, decision, step, letters = self._evaluation_step(
                policies, root, episode, state, memory
            )
            over = step.terminated | step.truncated | until_settled & self.env.is_settled(state)
            found = jnp.array([0 if fault is None else fault for fault in decision.faults])
            return ~over, state, memory, union | letters, faults | found

        zeros = jnp.zeros(len(self.team), int)
        start = (True, *self._evaluation_start(root, episode), zeros, zeros)
        _, state, _, union, faults = jax.lax.while_loop(lambda carry: carry[0], advance, start)
        return (jnp.stack(state.monitors), union, state.totals), tuple(faults)
