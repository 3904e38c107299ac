"""The collector of a user's JAX game with costs, which is evaluated in compiled code too."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ....spec.errors import InputError
from ...envs.compiled import CompiledEnv
from ...envs.game import Game
from ...shields.scalars import library
from ...training.collector import Episodes, Rollout
from ..env import SafetyEnvs
from .collector import CompiledRollouts

_RULES = {
    "return": "rewards must be finite",
    "cost": "costs must be finite and not negative, or one could hide a violation",
}


class GameCollector(CompiledRollouts):
    summary_width = len(_RULES)

    def __init__(self, task: SafetyEnvs, base: Path, game: Game) -> None:
        self._env = CompiledEnv(game, task.settings.env, with_costs=True)
        super().__init__(task, None, base)
        self._evaluator = self.compiled_collector(self.data())

    def data(self) -> Any:
        return ()

    def build_env(self, data: Any) -> CompiledEnv:
        return self._env

    def summarise(self, rollout: Rollout, states: Any) -> jax.Array:
        return _broken(rollout.totals).reshape(-1, len(_RULES)).astype(jnp.int32)

    def take_in(self, summary: Any) -> None:
        for broken, rule in zip(np.asarray(summary).T, _RULES.values(), strict=True):
            if broken.any():
                raise InputError(f"{self.task.settings.env}: a step's {rule}.")

    def play(
        self, policies: Sequence[Any], seed: int, episodes: int, *, until_settled: bool
    ) -> Episodes:
        ends = self._evaluator.play(policies, seed, episodes, until_settled=until_settled)
        self.take_in(_broken(ends.totals))
        return ends


def _broken(totals: Mapping[str, Any]) -> Any:
    """bool[..., rule], from totals [..., agent]."""
    xp = library(totals["cost"])
    return xp.stack([~xp.isfinite(totals[name]).all(-1) for name in _RULES], -1)
