"""Whether an attribute that looks like an episode cap is one, judged by playing past it."""

from collections.abc import Iterable, Iterator
from numbers import Integral
from typing import Any, Literal, NamedTuple

import numpy as np

from ....spec.errors import InputError
from ...seeding import seeded_globals
from ..protocol import TimeStep
from .calls import call_step
from .env import PythonEnv

_ATTRIBUTES = ("horizon", "max_cycles", "max_episode_steps", "_max_episode_steps", "max_steps")
_FIRST_TRIALS = 3  # tell whether the environment keeps its cap by itself
_RANDOM_TRIALS, _RANDOM_STEPS = 12, 2000  # further ones look for an episode that outlives the cap
_SAME_LENGTH = 3  # terminations at the same last step, which then is a time limit
# Where terminations after the cap are allowed, it takes more to tell a time limit from chance.
_PROTOCOL_TRIALS, _PROTOCOL_SAME_LENGTH = 100, 8
_ENDS = ("terminated", "truncated")

Style = Literal["random", "first", "last"]  # which of its allowed actions each agent takes


class Cap(NamedTuple):
    attribute: str
    declared: int  # its value
    steps: int | None  # the most in an episode, or None if the attribute is no cap
    hidden: bool = False  # the environment was not seen to end episodes there by itself
    untested: bool = False  # nor to go on for ever, so an episode that gets there is a surprise
    own_limit: int | None = None  # the later step at which it ends episodes, if there is no cap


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
def infer_cap(live: PythonEnv) -> Cap | None:
    """What the declared cap turns out to be, or None if none is declared.

    An episode that outlasts `max_episode_steps` is taken never to end.
    Raises InputError if in doubt.
    """
    if hasattr(live.env, "own_time_limit") and not _is_defined(live, "horizon"):
        # An adapted environment ends its own episodes, whatever its attributes are called.
        limit = live.env.own_time_limit  # pyright: ignore[reportAttributeAccessIssue]
        return Cap("max_episode_steps", limit, limit) if limit else None
    declared = declared_caps(live.env)
    if not declared:
        return None
    name, steps = next(iter(declared.items()))
    if steps > live.max_episode_steps:
        return Cap(name, steps, steps)
    latest, defined = _latest(name, steps), _is_defined(live, name)
    count = _PROTOCOL_TRIALS if defined else _RANDOM_TRIALS
    trials = list(_trials(live, steps, latest, count))
    late = [trial for trial in trials if _is_late(trial, latest)]
    if not late:
        longest = max(trial.length for trial in trials[:_FIRST_TRIALS])
        is_kept = longest >= steps or _Trial(steps, "truncated") in trials
        return Cap(name, steps, max(steps, longest), hidden=not is_kept, untested=True)
    is_left = _leaves_cap_to_caller(late[-1], steps)
    if is_left and len(set(declared.values())) > 1:
        raise _unclear(declared, "its episodes do not end by themselves")
    if _cap_stands(late, steps, defined):
        return Cap(name, steps, steps, hidden=True, untested=not is_left)
    ends = [trial.length for trial in late if trial.ending in _ENDS]
    # One step past the attribute is as likely a cap that is counted from 0.
    if len(ends) == len(late) and max(ends) > steps + 1 and _has_time_limit(late, defined):
        return Cap(name, steps, None, own_limit=max(ends))
    raise _unclear(declared, _went_on("episodes", late, steps))


def confirm_cap(live: PythonEnv, episodes: Iterable[Iterator[TimeStep]]) -> None:
    """Judge the cap again, by `episodes` that it had cut and that `live` now plays uncapped."""
    if not (declared := declared_caps(live.env)):
        return
    name, steps = next(iter(declared.items()))
    latest, late = _latest(name, steps), []
    patience = _patience(live, latest)
    live.max_episode_steps = patience + 1
    for episode in episodes:
        if _is_late(trial := _follow(episode, steps, patience), latest):
            late.append(trial)
        is_enough = len(late) >= _SAME_LENGTH and sum(t.length for t in late) > _RANDOM_STEPS
        if trial.ending not in _ENDS or is_enough:
            break
    if late and not _cap_stands(late, steps, _is_defined(live, name)):
        raise _unclear(declared, _went_on("the trained agents' episodes", late, steps))


def _latest(name: str, steps: int) -> int:
    """Some environments count from 0, and so end one step past their cap. A horizon is exact."""
    return steps + (name != "horizon")


def _patience(live: PythonEnv, latest: int) -> int:
    return max(live.max_episode_steps, latest + 2)


def _is_defined(live: PythonEnv, name: str) -> bool:
    """The shields' protocol defines `horizon`, so there a termination after it is no surprise."""
    return name == "horizon" and hasattr(live.env.unwrapped, "shield_state")


def _is_late(trial: _Trial, latest: int) -> bool:
    return trial.length > latest or trial.ending == "failed"


def _cap_stands(late: list[_Trial], steps: int, defined: bool) -> bool:
    """Whether the cap stands, given the trials that went past it."""
    *earlier, last = late
    if _leaves_cap_to_caller(last, steps):
        return all(defined and trial.ending == "terminated" for trial in earlier)
    return defined and last.ending != "failed" and not _has_time_limit(late, defined)


def _leaves_cap_to_caller(trial: _Trial, steps: int) -> bool:
    """The environment never stops, or cannot take a step beyond its cap."""
    return trial.ending == "never" or (trial.ending == "failed" and trial.length <= steps + 1)


def _has_time_limit(late: list[_Trial], defined: bool) -> bool:
    lengths = [trial.length for trial in late]
    # Long episodes are played fewer times, and seldom have one length by chance.
    are_long = min(lengths) * _PROTOCOL_SAME_LENGTH > _RANDOM_STEPS
    needed = _PROTOCOL_SAME_LENGTH if defined and not are_long else _SAME_LENGTH
    truncates = any(trial.ending == "truncated" for trial in late)
    return truncates or lengths.count(max(lengths)) >= needed


def _went_on(episodes: str, late: list[_Trial], steps: int) -> str:
    if (last := late[-1]).ending == "failed" and not _leaves_cap_to_caller(last, steps):
        return f"{episodes} went on and failed at step {last.length + 1} ({last.error})"
    ends = sorted(trial.length for trial in late if trial.ending in _ENDS)
    when = " to ".join(f"{end:,}" for end in dict.fromkeys((ends[0], ends[-1])))
    return f"{episodes} went on and ended by themselves at step {when}"


def _unclear(declared: dict[str, int], seen: str) -> InputError:
    name, steps = next(iter(declared.items()))
    values = " and ".join(f"{key} = {value:,}" for key, value in declared.items())
    return InputError(
        f"Is {name} the most steps in an episode? The environment has {values}, but {seen}. "
        f"Set the task's `horizon: {steps}` to cut episodes there, or `horizon: none` to let them "
        "run. From Python, pass the same as the argument horizon."
    )


def _trials(live: PythonEnv, steps: int, latest: int, count: int) -> Iterator[_Trial]:
    """Random play, then constant actions, which often outlast it. Stops once the case is clear."""
    styles: list[Style] = ["random"] * count
    lengths: list[int] = []
    for seed, style in enumerate((*styles, "first", "last")):
        if seed >= _FIRST_TRIALS and style == "random" and sum(lengths) > _RANDOM_STEPS:
            continue
        yield (trial := _follow(_play(live, seed, style), steps, _patience(live, latest)))
        lengths.append(trial.length)
        is_kept = len(lengths) == _FIRST_TRIALS and all(steps <= n <= latest for n in lengths)
        if is_kept or trial.ending not in _ENDS:
            return


def _follow(episode: Iterator[TimeStep], cap: int, patience: int) -> _Trial:
    for length in range(patience):
        try:
            step = next(episode)
        except Exception as error:
            if length < cap:
                raise
            return _Trial(length, "failed", f"{type(error).__name__}: {error}")
        if step.terminated or step.truncated:
            return _Trial(length + 1, "terminated" if step.terminated else "truncated")
    return _Trial(patience, "never")


def _play(live: PythonEnv, seed: int, style: Style) -> Iterator[TimeStep]:
    """Only masks are read, since past a true cap observations and costs need not make sense."""
    random = np.random.default_rng(seed)
    live.reset(seed)
    observations, infos = live.shown
    while True:
        actions = live.fixed_actions(observations, infos, live.random)
        for agent, space in zip(live.ids, live.spaces, strict=True):
            mask = space.mask(observations[agent], infos.get(agent, {}))
            if style == "random":
                choices = space.uniform(mask, random)
            else:
                choices = space.outermost(mask, last=style == "last")
            actions[agent] = space.env_action(choices)
        observations, _, terminations, truncations, infos = call_step(live.env, actions)
        is_over = bool(live.finished(terminations, truncations))
        terminated = is_over and any(terminations.values())
        yield TimeStep([], None, terminated, is_over and not terminated, {}, {})
