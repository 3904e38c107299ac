"""Whether an environment's episodes follow from the seed that `reset` is given."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np

from ....spec.errors import InputError
from ...seeding import Constructors, seeded_globals
from ..protocol import Observation
from .env import PythonEnv
from .generators import Place, generator_states, is_constant_on_import, rewinder

_STEPS = 256  # of one episode, and of all that a copy plays once it has played two
_EPISODES = 64
_WATCHED = 8  # episodes in which generators are watched
_COPIES = 12  # that must start a generator alike, so that a chance agreement refuses nothing

States = dict[Place, bytes]


class Luck(NamedTuple):
    repeats: bool  # a seed gives the same episode on any copy, whatever that has played before
    same_episodes: bool  # for every seed, although reset draws from a generator
    cornered: bool  # in that play, an undeclared mask allowed nothing
    one_layout: bool  # episodes differ by seed, but share what the constructor drew


def digest_of(observations: Sequence[Observation], *facts: Any, before: int = 0) -> int:
    """A checksum of what agents see and of some builtin values, which continues `before`."""
    for vector, mask in observations:
        before = crc32(vector.data if mask is None else vector.tobytes() + mask.tobytes(), before)
    return crc32(repr(facts).encode(), before)


@seeded_globals()
def try_seeds(open_env: Callable[[], PythonEnv]) -> Luck:
    """Raises InputError if episodes draw numbers that are the same for every seed."""
    draws = Constructors.draws
    with closing(open_env()) as env:
        draws_when_built = Constructors.draws > draws
        rewind, unused = rewinder(env.env), generator_states(env.env)
        first, steps, watched = [], 0, []
        while len(first) < 2 or (len(first) < _EPISODES and steps < _STEPS):
            first.append(_play(env, len(first), watched if len(first) < _WATCHED else None))
            steps += env.length
        # What an episode leaves behind clashes most surely with the same start.
        starts_alike = digest_of(env.reset(0)) == digest_of(env.reset(0))
        cornered = any(space.was_cornered for space in env.spaces)
    with closing(open_env()) as env:
        backwards = [_play(env, seed) for seed in reversed(range(len(first)))]

    starts = [start for start, _ in watched]
    constant = {place for place in starts[0] if len({s.get(place) for s in starts}) == 1}
    moved = [{p for p in start if end.get(p, start[p]) != start[p]} for start, end in watched]
    repeats = backwards[::-1] == first and starts_alike
    # A generator that only reset draws from shows in the episodes, if it matters at all.
    drawn = set().union(*moved, () if repeats else starts[0].keys() - constant)
    restarted = constant & set().union(*moved[:-1])
    _require_seeded(open_env, drawn, starts[0], restarted, rewind)
    is_drawn = any(unused.get(place) != starts[0][place] for place in constant)
    is_alike = len({*first, *backwards}) == 1
    one_layout = draws_when_built and repeats and _depends_on_constructor(open_env, first)
    if one_layout and is_alike:
        raise _ignores_seed("all that is random is drawn in the constructor")
    return Luck(repeats, is_drawn and is_alike, cornered, one_layout)


def _depends_on_constructor(open_env: Callable[[], PythonEnv], digests: Sequence[int]) -> bool:
    """Whether the first seeds play otherwise once the constructor has drawn other numbers."""
    for constant in range(1, _COPIES):
        with Constructors.reseeded(constant), closing(open_env()) as env:
            if any(_play(env, seed) != known for seed, known in enumerate(digests[:_WATCHED])):
                return True
    return False


def _play(env: PythonEnv, seed: int, watched: list[tuple[States, States]] | None = None) -> int:
    """The digest of an episode in which the actions do not depend on the seed.

    `watched` gains the generators' states after the reset, and at the end.
    """
    digest = digest_of(env.reset(seed))
    start = {} if watched is None else generator_states(env.env)
    for step in _steps(env):
        numbers = [np.asarray(each).tolist() for each in (step.reward, *step.extras.values())]
        facts = sorted(step.labels), numbers, step.terminated, step.truncated
        digest = digest_of(step.observations, *facts, before=digest)
    if watched is not None:
        watched.append((start, generator_states(env.env)))
    return digest


def _steps(env: PythonEnv) -> Iterator[Any]:
    env.random = np.random.default_rng(1)
    return env.random_steps(np.random.default_rng(0), _STEPS)


def _require_seeded(
    open_env: Callable[[], PythonEnv],
    drawn: set[Place],
    start: States,
    restarted: set[Place],
    rewind: Callable[[], None],
) -> None:
    """Refuse a generator that a new process would `start` alike, whatever its first seed."""
    stepped: list[States] = []
    for seed in range(1, _COPIES):
        if not drawn:
            return
        rewind()
        with closing(open_env()) as env:
            env.reset(seed)
            states = generator_states(env.env)
            drawn = {place for place in drawn if states.get(place) == start.get(place)}
            next(_steps(env))
            stepped.append(generator_states(env.env))
    for place in sorted(drawn & start.keys()):
        if len({states.get(place) for states in stepped}) == len(stepped):
            continue  # the first step seeds it
        if place in restarted:
            raise _ignores_seed(f"reset starts {place} from the same state each time")
        if not place.module or is_constant_on_import(place):
            raise _ignores_seed(
                f"{place} starts from the same state in every process and reset does not seed it",
                " Seeding it from the global generators in a constructor or on import is not "
                "enough: there studyctl seeds those with a constant, so that all copies are alike.",
            )


def _ignores_seed(cause: str, note: str = "") -> InputError:
    return InputError(
        f"The environment's episodes ignore the seed: {cause}, so all seeds of the study would "
        "meet the same luck. Seed its randomness in reset, as in "
        f"`self.rng = np.random.default_rng(seed)`.{note}"
    )
