"""Standardises what a learner is shown by the running moments of all that it has seen."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ...envs.boxes import Image
from ...envs.features import Features
from ...learners import Agent, AgentInput
from ...learners.ops.moments import Moments

_LIMIT = 10  # on a standardised entry, in either direction


class InputStatistics(NamedTuple):
    """Per entry of an agent's observation, and then of its context."""

    moments: Moments
    is_flag: Any  # it has only ever been 0 or 1

    @classmethod
    def empty(cls, agent: Agent) -> "InputStatistics":
        size = (
            agent.layout.dense_size if agent.layout else agent.observation_size
        ) + agent.context_size
        return cls(Moments.empty((size,)), np.ones(size, bool))

    def add(self, inputs: AgentInput) -> "InputStatistics":
        parts = jax.tree.leaves((_dense(inputs.observation), inputs.context))
        entries = jnp.concatenate(parts, -1).reshape(inputs.monitor_state.size, len(self.is_flag))
        is_flag = self.is_flag & ((entries == 0) | (entries == 1)).all(0)
        return InputStatistics(self.moments.add(entries), is_flag)

    def scale(self, image: Image | None) -> jax.Array:
        """What to subtract from each entry and what to divide it by, [2, entry].

        Flags and one-hot codes stay as they are, since a rare one would become huge.
        """
        moments, is_flag = self.moments, jnp.asarray(self.is_flag)
        if image:  # a channel's pixels share their statistics, as they share a convolution
            entries = image.pixels(np.arange(len(is_flag))[None]).reshape(-1, image.channels)
            mean, variance = jnp.asarray(moments.mean), jnp.asarray(moments.variance)
            pooled = variance[entries].mean(0) + mean[entries].var(0)
            mean = mean.at[entries].set(mean[entries].mean(0))
            moments = moments._replace(mean=mean, variance=variance.at[entries].set(pooled))
            is_flag = is_flag.at[entries].set(is_flag[entries].all(0))
        scale = jnp.stack([moments.mean, moments.deviation])
        return jnp.where(is_flag, np.array([[0], [1]], np.float32), scale)


def normalised(scale: jax.Array | None, inputs: AgentInput) -> AgentInput:
    """A Layout's sparse features stay as they are, or they would no longer be sparse."""
    if scale is None:
        return inputs

    def standardise(values: jax.Array, scale: jax.Array) -> jax.Array:
        return ((values - scale[0]) / scale[1]).clip(-_LIMIT, _LIMIT)

    seen, context = inputs.observation, inputs.context
    size = _dense(seen).shape[-1]
    dense = standardise(_dense(seen), scale[:, :size])
    return replace(
        inputs,
        observation=seen._replace(dense=dense) if isinstance(seen, Features) else dense,
        context=None if context is None else standardise(context, scale[:, size:]),
    )


def _dense(observation: Any) -> jax.Array:
    return observation.dense if isinstance(observation, Features) else observation
