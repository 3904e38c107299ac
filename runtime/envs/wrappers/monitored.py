"""Any environment, with the agents' monitors and the running totals of its episode."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..monitor import Monitor
from ..protocol import Env, Observation, TimeStep

_ZERO = np.int32(0)


class EnvState(NamedTuple):
    """One episode in progress."""

    inner: Any  # the environment's own state
    monitors: tuple[Any, ...]  # each agent's monitor state
    length: Any  # the steps so far
    totals: dict[str, Any]  # "return" if there are rewards, and each of the extras


class TeamInput(NamedTuple):
    """What all agents act on."""

    observations: Sequence[Observation]
    monitors: tuple[Any, ...]
    length: Any


class MonitoredEnv:
    """The same code runs on traced arrays and on Python's numbers."""

    def __init__(self, env: Env, monitors: Sequence[Monitor], ends_when_settled: bool) -> None:
        self.env, self.monitors, self.ends_when_settled = env, monitors, ends_when_settled

    def reset(self, seed: Any) -> EnvState:
        starts = (_ZERO,) * len(self.monitors)
        return EnvState(self.env.reset(seed), starts, _ZERO, self.env.initial_totals)

    def observe(self, state: EnvState) -> TeamInput:
        return TeamInput(self.env.observe(state.inner), state.monitors, state.length)

    def step(
        self, state: EnvState, actions: Any, chance: Any = None
    ) -> tuple[EnvState, TimeStep, list[Any]]:
        """Also returns the letter that each monitor read."""
        inner, step = self.env.step(state.inner, actions, chance)
        letters = [monitor.letter(step.labels) for monitor in self.monitors]
        monitors = tuple(map(Monitor.step, self.monitors, state.monitors, letters))
        length = state.length + 1
        if horizon := self.env.horizon:
            step = step._replace(truncated=step.truncated | (length >= horizon) & ~step.terminated)
        signals = step.extras if step.reward is None else {"return": step.reward, **step.extras}
        if "truncated" in self.env.initial_totals:  # known only here, where the horizon is kept
            signals = signals | {"truncated": step.truncated}
        totals = {name: state.totals.get(name, 0) + value for name, value in signals.items()}
        state = EnvState(inner, monitors, length, totals)
        if self.ends_when_settled:
            early = self.is_settled(state) > (step.terminated | step.truncated)
            step = step._replace(terminated=step.terminated | early, ended_early=early)
        return state, step, letters

    def is_settled(self, state: EnvState) -> Any:
        """Whether no monitor can change any more."""
        settled = True
        for monitor, monitor_state in zip(self.monitors, state.monitors, strict=True):
            settled &= monitor.is_settled(monitor_state)
        return settled
