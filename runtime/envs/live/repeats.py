"""Whether an environment's episodes follow from the seed that `reset` is given."""

import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from random import Random
from typing import Any
from zlib import crc32

import numpy as np

from ....spec.errors import InputError
from ...seeding import global_states, seeded_globals
from .env import LiveEnv
from .spaces import Sight

_STEPS = 256  # of one episode, and of all that a copy plays once it has played two
_EPISODES = 64
_CONFIRMATIONS = 2  # so that a chance agreement of two copies refuses nothing
_GENERATORS = (Random, np.random.Generator, np.random.RandomState)


def digest_of(sights: Sequence[Sight], *facts: Any, before: int = 0) -> int:
    """A checksum of what agents see and of some builtin values, which continues `before`."""
    for vector, mask in sights:
        before = crc32(vector.data if mask is None else vector.tobytes() + mask.tobytes(), before)
    return crc32(repr(facts).encode(), before)


@seeded_globals()
def episodes_repeat(open_env: Callable[[], LiveEnv]) -> bool:
    """Whether a seed gives the same episode on any copy, whatever that has played before.

    Raises InputError if episodes are random, but the same for every seed.
    """
    with closing(open_env()) as env:
        first, steps = [], 0
        while len(first) < 2 or (len(first) < _EPISODES and steps < _STEPS):
            first.append(_play(env, len(first)))
            steps += env.length
        if len(set(first)) == 1 and _restarts_a_generator(env):
            raise _ignores_seed("reset starts its generator from the same state each time")
        # What an episode leaves behind clashes most surely with the same start.
        starts_alike = digest_of(env.reset(0)) == digest_of(env.reset(0))

    def on_a_new_copy(seeds: Iterable[int]) -> list[int]:
        with closing(open_env()) as env:
            return [_play(env, seed) for seed in seeds]

    count = len(first)
    backwards = on_a_new_copy(reversed(range(count)))
    if backwards[::-1] == first:
        return starts_alike
    others = (range(n * count, (n + 1) * count) for n in range(1, _CONFIRMATIONS + 1))
    if backwards == first and all(on_a_new_copy(seeds) == first for seeds in others):
        raise _ignores_seed("every new copy plays the same sequence of episodes")
    return False


def _play(env: LiveEnv, seed: int) -> int:
    """The digest of an episode in which the actions do not depend on the seed."""
    digest = digest_of(env.reset(seed))
    for step in _steps(env):
        facts = sorted(step.labels), step.signals, step.terminated, step.truncated
        digest = digest_of(step.sights, *facts, before=digest)
    return digest


def _steps(env: LiveEnv) -> Iterator[Any]:
    env.random = np.random.default_rng(1)
    return env.random_steps(np.random.default_rng(0), _STEPS)


def _restarts_a_generator(env: LiveEnv) -> bool:
    """Whether steps draw the same numbers under two seeds. In play, that looks deterministic."""

    def states() -> list[bytes]:
        own = [each for each in vars(env.env.unwrapped).values() if isinstance(each, _GENERATORS)]
        return [pickle.dumps(each) for each in (*global_states(), *own)]

    def before_and_after(seed: int) -> Iterator[tuple[bytes, bytes]]:
        env.reset(seed)
        before = states()
        list(_steps(env))
        return zip(before, states(), strict=False)

    pairs = zip(before_and_after(0), before_and_after(1), strict=False)
    return any(one == other and one[0] != one[1] for one, other in pairs)


def _ignores_seed(cause: str) -> InputError:
    return InputError(
        f"The environment's episodes ignore the seed: {cause}, so all seeds of the study would "
        "meet the same luck. Seed its randomness in reset, as in "
        "`self.rng = np.random.default_rng(seed)`."
    )
