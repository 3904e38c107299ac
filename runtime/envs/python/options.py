"""A user's environment under the JAX options that its own code has set."""

from typing import Any

from pettingzoo import ParallelEnv
from pettingzoo.utils.wrappers import BaseParallelWrapper

from ...jax_options import Options, under
from .calls import call_reset


class WithOptions(BaseParallelWrapper):
    def __init__(self, env: ParallelEnv, options: Options) -> None:
        super().__init__(env)
        self.jax_options = options

    def __getattr__(self, name: str) -> Any:
        """Other methods too, such as those that a shield calls."""
        value = super().__getattr__(name)
        return under(self.jax_options, value) if callable(value) else value

    def reset(self, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        return under(self.jax_options, call_reset)(self.env, seed, options)

    def step(self, actions: dict) -> Any:
        return under(self.jax_options, self.env.step)(actions)

    def render(self) -> Any:
        return under(self.jax_options, self.env.render)()


def with_options(env: ParallelEnv, options: Options) -> ParallelEnv:
    return WithOptions(env, options) if options else env
