"""Advantage actor-critic (Mnih et al., 2016): one gradient step on each rollout."""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from pydantic import BaseModel, Field
from studyctl.runtime.learners import Agent, AgentInput, StochasticLearner, Trajectory
from studyctl.runtime.learners.ops.returns import gae


class A2C(StochasticLearner):
    class Settings(BaseModel):
        beta: float = Field(default=0.01, ge=0)  # the weight of the entropy bonus

    def __init__(self, settings: Settings, agent: Agent) -> None:
        super().__init__(settings, agent)
        self.pi, self.v = agent.network(agent.actions.width, gain=0.01), agent.network(1)
        self.optimiser = optax.adam(agent.training.lr)

    def init(self, key: jax.Array) -> dict[str, Any]:
        keys, example = jax.random.split(key), jnp.zeros(self.agent.input_size)
        params = {"pi": self.pi.init(keys[0], example), "v": self.v.init(keys[1], example)}
        return {"params": params, "adam": self.optimiser.init(params)}

    def actor(self, state: Any, inputs: AgentInput) -> jax.Array:
        return self.pi.apply(state["params"]["pi"], inputs.vector)

    def update(self, state: Any, trajectory: Trajectory, key: jax.Array) -> tuple[Any, dict]:
        actions, training = self.agent.actions, self.agent.training

        def value(params: Any, inputs: AgentInput) -> jax.Array:
            return self.v.apply(params["v"], inputs.vector)[..., 0]

        now = value(state["params"], trajectory.inputs)
        after = value(state["params"], trajectory.next_inputs)
        advantage = gae(trajectory, now, after, training.gamma, training.gae_lambda)

        def loss(params: Any) -> jax.Array:
            logits = self.logits({"params": params}, trajectory.inputs)
            gain = advantage * actions.log_prob(logits, trajectory.action)
            error = now + advantage - value(params, trajectory.inputs)
            return (0.5 * error**2 - gain - self.settings.beta * actions.entropy(logits)).mean()

        total, gradient = jax.value_and_grad(loss)(state["params"])
        steps, adam = self.optimiser.update(gradient, state["adam"])
        params = optax.apply_updates(state["params"], steps)
        return {"params": params, "adam": adam}, {"total_loss": total}
