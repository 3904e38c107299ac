"""Whether an attribute that looks like an episode cap is one, judged by playing past it."""

from collections.abc import Iterator
from numbers import Integral
from typing import Any, Literal, NamedTuple

import numpy as np

from ....spec.errors import InputError
from ...seeding import seeded_globals
from .calls import call_step
from .env import LiveEnv

_ATTRIBUTES = ("horizon", "max_cycles", "max_episode_steps", "_max_episode_steps", "max_steps")
_FIRST_TRIALS = 3  # tell whether the environment keeps its cap by itself
_RANDOM_TRIALS, _RANDOM_STEPS = 12, 2000  # further ones look for an episode that outlives the cap
_SAME_LENGTH = 3  # terminations at the same last step, which then is a time limit

Style = Literal["random", "first", "last"]  # which of its allowed actions each agent takes


class Cap(NamedTuple):
    steps: int  # the most in an episode
    hidden: bool  # the environment was not seen to end episodes there by itself
    attribute: str


class _Trial(NamedTuple):
    length: int  # the steps that were completed
    ending: Literal["terminated", "truncated", "failed", "never"]
    error: str = ""


def declared_caps(env: Any) -> dict[str, int]:
    """The attributes that may be caps, the likeliest first. A wrapper's value counts."""
    found = {}
    for name in _ATTRIBUTES:
        for owner in (env, env.unwrapped):
            value = getattr(owner, name, None)
            if isinstance(value, Integral) and int(value) > 0:
                found.setdefault(name, int(value))
    return found


@seeded_globals()
def infer_cap(live: LiveEnv) -> Cap | None:
    """The declared cap, or None if there is none or episodes end by themselves at a later step.

    An episode that outlasts `max_episode_steps` is taken never to end.
    Raises InputError if in doubt.
    """
    declared = declared_caps(live.env)
    if not declared:
        return None
    name, steps = next(iter(declared.items()))
    # Some environments count from 0, and so end one step past their cap. A horizon is exact.
    latest = steps + (name != "horizon")
    if steps > live.max_episode_steps:
        return Cap(steps, False, name)
    trials = list(_trials(live, steps, latest, max(live.max_episode_steps, latest + 2)))
    late = [trial for trial in trials if trial.length > latest or trial.ending == "failed"]
    if not late:
        longest = max(trial.length for trial in trials[:_FIRST_TRIALS])
        is_kept = longest >= steps or _Trial(steps, "truncated") in trials
        return Cap(max(steps, longest), not is_kept, name)

    *earlier, last = late
    if _leaves_cap_to_caller(last, steps):
        # The shields' protocol defines `horizon`, so there a termination after it is no surprise.
        defined = name == "horizon" and hasattr(live.env.unwrapped, "shield_state")
        if len(set(declared.values())) > 1:
            raise _unclear(declared, "its episodes do not end by themselves")
        if all(defined and trial.ending == "terminated" for trial in earlier):
            return Cap(steps, True, name)
    elif last.ending == "failed":
        raise _unclear(
            declared, f"it played on and failed at step {last.length + 1} ({last.error})"
        )
    elif _has_time_limit(late, steps):
        return None
    ends = sorted({trial.length for trial in late if trial.ending in ("terminated", "truncated")})
    when = " to ".join(f"{end:,}" for end in dict.fromkeys((ends[0], ends[-1])))
    raise _unclear(declared, f"episodes went on and ended by themselves at step {when}")


def _leaves_cap_to_caller(trial: _Trial, steps: int) -> bool:
    """The environment never stops, or cannot take a step beyond its cap."""
    return trial.ending == "never" or (trial.ending == "failed" and trial.length <= steps + 1)


def _has_time_limit(late: list[_Trial], steps: int) -> bool:
    lengths = [trial.length for trial in late]
    if max(lengths) == steps + 1:  # as likely a cap that is counted from 0
        return False
    truncates = any(trial.ending == "truncated" for trial in late)
    return truncates or lengths.count(max(lengths)) >= _SAME_LENGTH


def _unclear(declared: dict[str, int], seen: str) -> InputError:
    name, steps = next(iter(declared.items()))
    values = " and ".join(f"{key} = {value:,}" for key, value in declared.items())
    return InputError(
        f"Is {name} the most steps in an episode? The environment has {values}, but {seen}. "
        f"Set the task's `horizon: {steps}` to cut episodes there, or `horizon: none` to let them "
        "run. From Python, pass the same as the argument horizon."
    )


def _trials(live: LiveEnv, steps: int, latest: int, patience: int) -> Iterator[_Trial]:
    """Random play, then constant actions, which often outlast it. Stops once the case is clear."""
    styles: list[Style] = ["random"] * _RANDOM_TRIALS
    lengths: list[int] = []
    for seed, style in enumerate((*styles, "first", "last")):
        if seed >= _FIRST_TRIALS and style == "random" and sum(lengths) > _RANDOM_STEPS:
            continue
        yield (trial := _play(live, seed, style, steps, patience))
        lengths.append(trial.length)
        is_kept = len(lengths) == _FIRST_TRIALS and all(steps <= n <= latest for n in lengths)
        if is_kept or trial.ending in ("failed", "never"):
            return


def _play(live: LiveEnv, seed: int, style: Style, cap: int, patience: int) -> _Trial:
    """Only masks are read, since past a true cap observations and costs need not make sense."""
    random = np.random.default_rng(seed)
    live.reset(seed)
    observations, infos = live.shown
    for length in range(patience):
        try:
            actions = live.fixed_actions(observations, infos, live.random)
            for agent, space in zip(live.ids, live.spaces, strict=True):
                mask = space.mask(observations[agent], infos.get(agent, {}))
                if style == "random":
                    choices = space.uniform(mask, random)
                else:
                    choices = space.outermost(mask, last=style == "last")
                actions[agent] = space.env_action(choices)
            observations, _, terminations, truncations, infos = call_step(live.env, actions)
        except Exception as error:
            if length < cap:
                raise
            return _Trial(length, "failed", f"{type(error).__name__}: {error}")
        if live.finished(terminations, truncations):
            return _Trial(length + 1, "terminated" if any(terminations.values()) else "truncated")
    return _Trial(patience, "never")
