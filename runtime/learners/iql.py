"""Independent Q-learning (Tan, 1993) with double targets (van Hasselt et al., 2016) and CER.

An update stores the rollout in the replay buffer. Each optimiser step then draws a batch from it
and fits Q(input, action) to the reward plus the target network's value of the next best action.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from ...spec.settings import Iql
from ..networks.choice import make_networks
from ..networks.plain import Optimised, Weights
from .hyperparameters import traced
from .ops.replay import ReplayBuffer
from .ops.returns import running_totals
from .protocol import Agent, AgentInput, Metrics, StochasticLearner, Trajectory


class Transition(NamedTuple):
    """One step in one environment, as the buffer keeps it."""

    inputs: AgentInput
    memory: Any  # of a recurrent network, before the step
    action: Any
    reward: Any
    terminated: Any
    next_inputs: AgentInput
    letter: Any
    first: Any  # of its episode
    # For CER: whether the episode ends here in any monitor state, and whether in a settled one.
    always_ends: Any
    may_end: Any


class IqlState(NamedTuple):
    networks: Optimised
    target: Weights
    buffer: ReplayBuffer
    epsilon: Any
    returns: Any  # [environment]: the episode's rewards so far, the earlier ones discounted
    largest_return: Any  # of those, in magnitude


class EpsilonGreedy(NamedTuple):
    weights: Weights
    epsilon: Any


class IQL(StochasticLearner):
    """Its one network, "actor", gives Q. With several choices, Q is the sum of one per choice."""

    Settings = Iql
    takes_recurrent = True
    takes_cer = True
    takes_continuous = False
    replays = True

    def __init__(self, settings: Iql, agent: Agent) -> None:
        super().__init__(settings, agent)
        self.networks = make_networks(agent, {"actor": agent.actions.width})

    def init(self, key: jax.Array) -> IqlState:
        return self._state_with(self.networks.start(self.networks.initial_weights(key)))

    def policy(self, state: IqlState) -> EpsilonGreedy:
        return EpsilonGreedy(state.networks.params, state.epsilon)

    def evaluation_policy(self, state: IqlState) -> EpsilonGreedy:
        return EpsilonGreedy(state.networks.params, np.float32(0))

    def initial_memory(self) -> Any:
        return self.networks.initial_memory()

    def actor(self, policy: EpsilonGreedy, inputs: AgentInput) -> jax.Array:
        return self.actor_step(policy, self.initial_memory(), inputs)[0]

    def actor_step(
        self, policy: EpsilonGreedy, memory: Any, inputs: AgentInput
    ) -> tuple[jax.Array, Any]:
        q, memory = self.networks.act(policy.weights, memory, inputs)
        return self.agent.actions.epsilon_greedy(q, inputs.allowed, policy.epsilon), memory

    def update(
        self, state: IqlState, trajectory: Trajectory, key: jax.Array
    ) -> tuple[IqlState, Metrics]:
        settings, training = traced(self.settings), traced(self.agent.training)
        buffer = state.buffer.add(self.transitions(trajectory))
        returns = running_totals(
            state.returns, trajectory.reward, trajectory.length, training.gamma
        )
        largest = jnp.maximum(state.largest_return, jnp.abs(returns).max())
        # CER's rewards are 0 or 1, whatever really happened.
        rescales = training.normalise_values and not self.agent.cer.enabled
        unit = jnp.where(rescales & (largest > 0), largest, 1)
        optimiser = self.networks.optimiser(
            training.lr * (1 - training.anneal_lr * trajectory.progress)
        )

        def step(carry: tuple[Optimised, Weights], key: jax.Array) -> tuple[Any, Metrics]:
            (params, opt_state), target = carry
            batch = self.sample(buffer, key)
            batch = batch._replace(
                inputs=trajectory.normalise(batch.inputs),
                next_inputs=trajectory.normalise(batch.next_inputs),
                reward=batch.reward / unit,
            )
            grads, (loss, q) = jax.grad(self.loss, has_aux=True)(params, target, batch)
            updates, opt_state = optimiser.update(grads, opt_state, params)
            params = optax.apply_updates(params, updates)
            target = optax.incremental_update(params, target, settings.target_rate)
            return (Optimised(params, opt_state), target), {"td_loss": loss, "q_value": q * unit}

        steps = -(-training.num_envs * training.rollout_steps // settings.train_every)
        start, keys = (state.networks, state.target), jax.random.split(key, steps)
        (networks, target), logs = jax.lax.scan(step, start, keys)
        left = jnp.maximum(1 - trajectory.progress / settings.exploration_share, 0)
        epsilon = settings.final_epsilon + left * (
            settings.initial_epsilon - settings.final_epsilon
        )
        metrics = {name: values.mean() for name, values in logs.items()} | {
            "epsilon": state.epsilon
        }
        return IqlState(
            networks, target, buffer, jnp.float32(epsilon), returns[-1], largest
        ), metrics

    def transitions(self, trajectory: Trajectory) -> Transition:
        """What the buffer keeps of a rollout, [step, environment]."""
        now, after = trajectory.inputs, trajectory.next_inputs
        always_ends = may_end = trajectory.terminated
        if trajectory.ended_early is not None:
            others = (other.next_inputs for other in trajectory.others)
            settled = [each.agent.monitor.is_settled(each.monitor_state) for each in others]
            always_ends = trajectory.terminated & ~trajectory.ended_early
            may_end = jnp.stack([jnp.ones_like(may_end), *settled]).all(0)
        return Transition(
            inputs=self.agent.input(now.observation, now.monitor_state, None),
            memory=trajectory.extras["memory"],
            action=trajectory.action,
            reward=trajectory.reward,
            terminated=trajectory.terminated,
            next_inputs=self.agent.input(after.observation, after.monitor_state, after.allowed),
            letter=trajectory.letter,
            first=trajectory.length == 1,
            always_ends=always_ends,
            may_end=may_end,
        )

    def sample(self, buffer: ReplayBuffer, key: jax.Array) -> Transition:
        """A batch [step, sample]: single steps, or sequences for a recurrent network.

        With CER each is replayed from a random monitor state. That equals drawing from a buffer
        that holds it once for every state, and Q-learning needs no correction for that.
        """
        agent, (batch_key, state_key) = self.agent, jax.random.split(key)
        length = agent.training.rollout_steps if self.networks.is_recurrent else 1
        batch = buffer.sample(batch_key, length, -(-self.settings.batch_size // length))
        if not agent.cer.enabled:
            return batch
        state = jax.random.randint(state_key, batch.reward.shape, 0, agent.monitor.num_states)
        after = agent.monitor.step(state, batch.letter)
        ends = batch.always_ends | batch.may_end & agent.monitor.is_settled(after)
        return batch._replace(
            inputs=agent.input(batch.inputs.observation, state, None),
            next_inputs=agent.input(batch.next_inputs.observation, after, batch.next_inputs.mask),
            reward=agent.monitor.reward(after, ends),
            terminated=ends,
        )

    def loss(self, params: Weights, target: Weights, batch: Transition) -> tuple[jax.Array, Any]:
        """Half the mean squared error, and for the log that and the mean Q."""
        actions = self.agent.actions

        def q_now_and_next(weights: Weights) -> tuple[jax.Array, jax.Array]:
            start = {"actor": jax.tree.map(lambda leaf: leaf[0], batch.memory)}
            now, after, _ = self.networks.unroll(
                weights, start, batch.inputs, batch.next_inputs, batch.first
            )
            return now["actor"], jax.lax.stop_gradient(after["actor"])

        q, next_q = q_now_and_next(params)
        best = actions.greedy(actions.mask_logits(next_q, batch.next_inputs.mask))
        next_value = actions.total(q_now_and_next(target)[1], best)
        goal = batch.reward + traced(self.agent.training).gamma * ~batch.terminated * next_value
        taken = actions.total(q, batch.action)
        loss = 0.5 * ((taken - goal) ** 2).mean()
        return loss, (loss, taken.mean())

    def export(self, state: IqlState, key: jax.Array) -> dict[str, Any]:
        """The network and its optimiser. Only periodic checkpoints hold the buffer."""
        return self.networks.export(state.networks, key)

    def restore(self, exported: dict[str, Any], key: jax.Array) -> IqlState:
        return self._state_with(self.networks.restore(exported))

    def _state_with(self, networks: Optimised) -> IqlState:
        agent, number = self.agent, np.int32(0)
        seen, allowed = (
            np.zeros(agent.observation_size, np.float32),
            np.ones(agent.actions.width, bool),
        )
        example = Transition(
            inputs=agent.input(seen, number, None),
            memory=self.initial_memory(),
            action=np.zeros(agent.actions.length, np.int32),
            reward=np.float32(0),
            terminated=np.False_,
            next_inputs=agent.input(seen, number, allowed),
            letter=number,
            first=np.False_,
            always_ends=np.False_,
            may_end=np.False_,
        )
        buffer = ReplayBuffer.empty(example, agent.rollout_shape, self.settings.buffer_size)
        epsilon = np.float32(self.settings.initial_epsilon)
        returns = np.zeros(agent.rollout_shape[1], np.float32)
        return IqlState(networks, networks.params, buffer, epsilon, returns, np.float32(0))
