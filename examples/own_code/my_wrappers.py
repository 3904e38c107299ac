"""A bonus for rarely seen observations, counted by SimHash (Tang et al., 2017)."""

from typing import Any

import jax
import jax.numpy as jnp
from pydantic import BaseModel, Field
from studyctl.runtime.envs.wrappers import Wrapper
from studyctl.runtime.learners import Trajectory


class CountBonus(Wrapper):
    class Settings(BaseModel):
        scale: float = Field(default=0.1, gt=0)
        bits: int = Field(default=10, ge=1, le=20)

    def init(self, key: jax.Array) -> dict[str, jax.Array]:
        planes = jax.random.normal(key, (self.agent.input_size, self.settings.bits))
        return {"planes": planes, "counts": jnp.zeros(2**self.settings.bits)}

    def rewrite(self, state: Any, trajectory: Trajectory, key: jax.Array) -> tuple[Any, Trajectory]:
        sides = trajectory.next_inputs.vector @ state["planes"] > 0
        cell = sides @ 2 ** jnp.arange(self.settings.bits)  # [step, environment]
        counts = state["counts"].at[cell].add(1)
        bonus = self.settings.scale / jnp.sqrt(counts[cell])
        return state | {"counts": counts}, trajectory._replace(reward=trajectory.reward + bonus)
