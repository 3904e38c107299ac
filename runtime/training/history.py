"""The record of a training run: metrics per update, and the raw outcome of every episode."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from ..learners.ops.diagnostics import PROBES
from .team.protocol_checks import OWN_ARRAYS
from .team.team import Team

_CURVE_BINS = 50


class UpdateLog(NamedTuple):
    metrics: tuple[dict[str, Any], ...]  # by agent
    length: Any  # [step, environment]: of the episode that ended here, else 0
    outcomes: dict[str, Any]  # [step, environment, ...], read where an episode ended
    letters: Any  # [agent]: the union of all that its monitor read
    faults: tuple[Any, ...]  # by agent, as in a Decision


def stack_logs(logs: Sequence[UpdateLog]) -> UpdateLog:
    """One log with a first axis of updates. A metric is masked at updates that left it out."""

    def column(updates: Sequence[dict[str, Any]], name: str) -> np.ndarray:
        values = [each.get(name, np.nan) for each in updates]
        return np.ma.masked_array(np.stack(values), [name not in each for each in updates])

    metrics = tuple(
        {name: column(own, name) for name in dict.fromkeys(name for each in own for name in each)}
        for own in zip(*(log.metrics for log in logs), strict=True)
    )
    rest = jax.tree.map(lambda *x: np.stack(x), *(log._replace(metrics=()) for log in logs))
    return rest._replace(metrics=metrics)


class TrainingHistory:
    """Named arrays that grow along their first axis: by episode, by evaluation or by update.

    The first two have names `episode_*` and `evaluation_*`. A second axis runs over the agents.
    """

    def __init__(
        self, team: Team, stored: dict[str, np.ndarray] | None = None, frozen: Sequence[int] = ()
    ) -> None:
        self.team = team
        self.learners = [agent for agent in team if agent.index not in frozen]
        self.parts: dict[str, list[np.ndarray]] = defaultdict(list)
        for name, values in (stored or {}).items():
            self.parts[name].append(values)

    def add(self, logs: UpdateLog, first_update: int) -> dict[str, Any]:
        """Take in a chunk of updates, and describe it for the progress log."""
        _, steps, envs = logs.length.shape
        update, step, _ = ended = np.nonzero(logs.length)
        metrics = [logs.metrics[agent.index] for agent in self.learners]
        missing = np.full(len(logs.length), np.nan, np.float32)
        names = dict.fromkeys(name for each in (self.parts, *metrics) for name in each)
        chunk = {
            name: np.stack([np.asarray(each.get(name, missing)) for each in metrics], 1)
            for name in names
            if not name.startswith(OWN_ARRAYS)
        }
        for name in chunk.keys() - self.parts.keys() if first_update else ():
            self.parts[name].append(np.full((first_update, len(metrics)), np.nan, np.float32))
        for agent, own in zip(self.learners, metrics, strict=True):
            for name in (name for name in own if name.endswith("_loss")):
                if len(broken := np.flatnonzero(np.ma.filled(~np.isfinite(own[name]), False))):
                    when = first_update + broken[0]
                    raise FloatingPointError(
                        f"{agent.name}'s {name} is not finite at update {when}"
                    )
        outcomes = {name: values[ended] for name, values in logs.outcomes.items()}
        chunk |= {f"episode_{name}": values for name, values in outcomes.items()}
        chunk["episode_step"] = ((first_update + update) * steps + step + 1) * envs
        chunk["episode_length"] = logs.length[ended]
        chunk["letters_seen"] = logs.letters
        # A run that an earlier release began may lack an array, which then could not be whole.
        for name in [name for name in chunk if name in self.parts or not first_update]:
            self.parts[name].append(chunk[name])
        totals = {k: x.sum(0).tolist() for k, x in outcomes.items() if np.isfinite(x).all()}
        return {"episodes": len(update), "totals": totals, "metrics": self.means(chunk)}

    def add_evaluation(self, steps: int, means: dict[str, np.ndarray]) -> dict[str, Any]:
        """Take in an evaluation during training, and describe it for the progress log."""
        for name, values in (means | {"step": np.array(steps)}).items():
            self.parts[f"evaluation_{name}"].append(values[None])
        return self._by_agent(means)

    def evaluations(self) -> dict[str, Any]:
        """The steps of all those evaluations, and by agent each measure's curve."""
        arrays, prefix = self.arrays(), "evaluation_"
        curves = {k.removeprefix(prefix): v for k, v in arrays.items() if k.startswith(prefix)}
        return {"steps": curves.pop("step", np.zeros(0)).tolist(), "agents": self._by_agent(curves)}

    def arrays(self) -> dict[str, np.ndarray]:
        for parts in self.parts.values():
            parts[:] = [np.concatenate(parts)]
        return {name: parts[0] for name, parts in self.parts.items()}

    def means(self, arrays: dict[str, np.ndarray]) -> dict[str, dict[str, float | None]]:
        """Each agent's metrics, averaged over the updates at which they are defined."""
        flags = {f"{probe}_norm": "probed" for probe in PROBES if "probed" in arrays}
        flags |= {name: f"{name}_valid" for name in arrays if flags and f"{name}_valid" in arrays}
        means: dict[str, dict[str, float | None]] = {agent.name: {} for agent in self.learners}
        for name, values in arrays.items():
            unprobed = name in flags and not arrays["probed"].any()
            if values.dtype.kind == "b" or name.startswith(OWN_ARRAYS) or unprobed:
                continue
            for column, agent in enumerate(self.learners):
                defined = arrays[flags[name]] if name in flags else np.isfinite(values)
                kept = values[defined[:, column], column]
                means[agent.name][name] = float(kept.mean(dtype=float)) if kept.size else None
        return means

    def curve(self) -> dict[str, list[int]]:
        """Where equal bins of whole updates end, and how many episodes ended in each."""
        return {"steps": self._ends().tolist(), "episodes": self.binned(None)}

    def binned(self, values: np.ndarray | None) -> list[Any]:
        """Sums over the curve's bins of one number per episode."""
        ends = self._ends()
        sums = np.bincount(np.searchsorted(ends, self.arrays()["episode_step"]), values, len(ends))
        return (sums.astype(int) if values is None or values.dtype == bool else sums).tolist()

    def _by_agent(self, arrays: dict[str, np.ndarray]) -> dict[str, Any]:
        """Arrays whose last axis is the agent's as builtins, with None for what is unknown."""
        known = {name: np.ma.masked_invalid(values) for name, values in arrays.items()}
        return {a.name: {k: v[..., a.index].tolist() for k, v in known.items()} for a in self.team}

    def _ends(self) -> np.ndarray:
        updates, training = len(self.arrays()["letters_seen"]), self.team[0].training
        ends = np.unique(-(-np.arange(1, _CURVE_BINS + 1) * updates // _CURVE_BINS))
        return ends * training.num_envs * training.rollout_steps
