"""What planning and validation ask of a kind of study."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..activity import Gates, Setting, Values
from ..findings import Findings, KeyPath
from ..manifest import Manifest
from ..settings import Comparator
from ..shared import Need


class Threshold(NamedTuple):
    agent: str
    comparator: Comparator
    value: float
    path: KeyPath


@dataclass(frozen=True)
class Kind:
    """The functions take this kind's manifest or this kind's settings, as their names say."""

    manifest: type[Manifest]
    learners: Sequence[str]  # the first is the default
    gates: Gates
    matched_keys: Sequence[str]  # a variant changes these only if they are under `varies`
    check_tasks: Callable[[Any, Findings], None]
    base_settings: Callable[[Any, str, str], Iterable[Setting]]  # of a task and a learner
    check_arm: Callable[[Any, Mapping[str, KeyPath], Findings], None]  # with each key's origin
    build_settings: Callable[[Any, str, Values], Any]  # of a task, from an arm's values
    restore_settings: Callable[[dict[str, Any], str], Any]  # from a record and a learner's name
    round_budget: Callable[[Any, int], int]
    thresholds: Callable[[Any, str], Sequence[Threshold]]  # of a task
    rough_seconds: Callable[[Any, int], float]  # of a profile with these settings and steps
    counted: tuple[str, str] = ("successes", "needed")  # how a plan names what decides a verdict
    needs: Callable[[Any], Sequence[Need]] = lambda _: ()  # the shared stages of these settings
    # A deep check takes one of a task's arms for each value that this gives for their settings.
    deep_case: Callable[[Any], Hashable] = lambda _: None
