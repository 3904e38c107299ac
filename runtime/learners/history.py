"""The record of a training run: metrics per update, and the raw outcome of every episode."""

from collections import defaultdict
from typing import Any

import numpy as np

from .diagnostics import PROBES
from .ppo import LOSSES
from .team import Team, UpdateLog

_CURVE_BINS = 50


class History:
    """Named arrays that grow along their first axis. A metric's second axis is the agent."""

    def __init__(self, team: Team, stored: dict[str, np.ndarray] | None = None) -> None:
        self.team = team
        self.learners = [agent for agent in team if not agent.frozen]
        self.parts: dict[str, list[np.ndarray]] = defaultdict(list)
        for name, values in (stored or {}).items():
            self.parts[name].append(values)

    def add(self, logs: UpdateLog, first_update: int) -> dict[str, Any]:
        """Take in a chunk of updates, and describe it for the progress log."""
        _, steps, envs = logs.length.shape
        update, step, _ = np.nonzero(logs.length)
        ended, metrics = logs.length > 0, [logs.metrics[agent.index] for agent in self.learners]
        chunk = {name: np.stack([each[name] for each in metrics], 1) for name in metrics[0]}
        chunk |= {
            "episode_step": ((first_update + update) * steps + step + 1) * envs,
            "episode_length": logs.length[ended],
            "episode_success": logs.success[ended],
            "letters_seen": np.bitwise_or.reduce(logs.seen, keepdims=True),
        }
        for name in LOSSES:
            if len(broken := np.argwhere(~np.isfinite(chunk[name]))):
                when, who = first_update + broken[0, 0], self.learners[broken[0, 1]].name
                raise FloatingPointError(f"{who}'s {name} is not finite at update {when}")
        for name, values in chunk.items():
            self.parts[name].append(values)
        successes = self._per_agent(chunk["episode_success"].sum(0))
        return {"episodes": len(update), "successes": successes, "metrics": self.means(chunk)}

    def arrays(self) -> dict[str, np.ndarray]:
        for parts in self.parts.values():
            parts[:] = [np.concatenate(parts)]
        return {name: parts[0] for name, parts in self.parts.items()}

    def means(self, arrays: dict[str, np.ndarray]) -> dict[str, dict[str, float | None]]:
        """Each agent's metrics, averaged over the updates at which they are defined."""
        defined = {f"{probe}_norm": arrays["probed"] for probe in PROBES}
        defined |= {name: arrays[f"{name}_valid"] for name in arrays if name.endswith("_cosine")}
        means: dict[str, dict[str, float | None]] = {agent.name: {} for agent in self.learners}
        for name, values in arrays.items():
            if values.dtype.kind != "f" or (name in defined and not arrays["probed"].any()):
                continue
            for column, agent in enumerate(self.learners):
                kept = values[defined[name][:, column] if name in defined else slice(None), column]
                means[agent.name][name] = float(kept.mean(dtype=float)) if kept.size else None
        return means

    def curve(self) -> dict[str, Any]:
        """Episodes and raw successes in equal bins of whole updates."""
        arrays, training = self.arrays(), self.team[0].training
        updates = len(arrays["probed"])
        ends = np.unique(np.ceil(np.linspace(0, updates, _CURVE_BINS + 1)[1:])).astype(int)
        ends *= training.num_envs * training.rollout_steps
        bins = np.searchsorted(ends, arrays["episode_step"])
        wins = [np.bincount(bins[won], minlength=len(ends)) for won in arrays["episode_success"].T]
        return {
            "steps": ends.tolist(),
            "episodes": np.bincount(bins, minlength=len(ends)).tolist(),
            "successes": self._per_agent(np.stack(wins)),
        }

    def _per_agent(self, values: np.ndarray) -> dict[str, Any]:
        return {agent.name: values[agent.index].tolist() for agent in self.team}
