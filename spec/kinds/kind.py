"""What planning, validation and running ask of a kind of study."""

from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from ..execution import Resources
from ..inputs import Input
from ..manifest import Manifest
from ..parsing.findings import Findings, KeyPath
from ..planning.activity import Gates, Setting, Values
from ..planning.shared import Need
from ..settings import Comparator

if TYPE_CHECKING:
    from ..study import Study

ConfigOf = Callable[[str], Mapping[str, Any]]  # a model's config.json, by its input's key


class Threshold(NamedTuple):
    agent: str
    comparator: Comparator
    value: float
    path: KeyPath


class Roles(NamedTuple):
    """What a kind's settings are for. Those not named here decide training."""

    evaluation: Collection[str]
    neither: Callable[[Any], dict[str, Any]]  # of these settings, as pydantic's `exclude`
    code: Sequence[str]  # settings that may hold `module:name`
    # Dotted settings of the evaluation that act during training, so that no checkpoint serves.
    in_training: tuple[str, ...] = ()
    thresholds: Sequence[str] = ()  # patterns of the dotted settings that decide a verdict
    modules: tuple[str, ...] = ()  # how the names of the modules that only this kind needs start
    ordered: Sequence[str] = ()  # dotted settings in which the order of the keys affects training


class PlanTable(NamedTuple):
    """A kind's own part of a plan."""

    key: str  # in the plan's record
    title: str
    columns: Mapping[str, str]  # the heading for each key of a row
    rows: Sequence[Mapping[str, Any]]


@dataclass(frozen=True, kw_only=True)
class Kind:
    """The functions take this kind's manifest or this kind's settings, as their names say."""

    # Reading a manifest
    manifest: type[Manifest]
    learners: Sequence[str]  # the first is the default
    gates: Gates
    matched_keys: Sequence[str]  # a variant changes these only if they are under `varies`
    # Keys that users may look for, and that have no place: the cause and the fix for each.
    refused_keys: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    check_tasks: Callable[[Any, Findings], None]
    base_settings: Callable[[Any, str, str], Iterable[Setting]]  # of a task and a learner
    check_arm: Callable[[Any, Mapping[str, KeyPath], Findings], None]  # with each key's origin
    # Rules on the whole plan and its files. The flag says that no error has kept an arm out.
    check_study: Callable[["Study", Findings, bool], None] = lambda *_: None
    starter_folders: Sequence[str] = ()  # in manifests/, which `init` copies

    # Planning
    build_settings: Callable[[Any, str, Values], Any]  # of a task, from an arm's values
    restore_settings: Callable[[dict[str, Any], str], Any]  # from a record and a learner's name
    pilot_settings: Callable[[Any, Any], Any]  # from an arm's, and the manifest's pilot
    round_budget: Callable[[Any, int], int]
    rough_seconds: Callable[[Any, int], float]  # of a profile with these settings and steps
    thresholds: Callable[[Any, str], Sequence[Threshold]] = lambda *_: ()  # of a task, on counts
    counted: tuple[str, str] = ("successes", "needed")  # how a plan names what decides a verdict
    plan_tables: Callable[["Study"], Sequence[PlanTable]] = lambda _: ()
    needs: Callable[[Any], Sequence[Need]] = lambda _: ()  # the shared stages of these settings
    # The learner and variant of each profile, of the same task and seed, that these settings read.
    earlier_arms: Callable[[Any], Mapping[str, tuple[str, str]]] = lambda _: {}

    # Running
    roles: Roles
    inputs: Callable[[Any], Iterable[Input]] = lambda _: ()
    is_outcome: Callable[[Any, dict[str, Any]], bool]  # may raise on a wrong shape
    resources: Callable[[Any, ConfigOf], Resources] = lambda *_: Resources()
    modules: Sequence[str] = ()  # that the extra of the kind's name installs
    # A deep check takes one of a task's arms for each value that this gives for their settings.
    deep_case: Callable[[Any], Hashable] = lambda _: None
    as_pinned: Callable[[Any, Mapping[str, str]], Any] = lambda settings, _: settings
    checked_before_run: bool = False  # whether `run` starts with the deep check
    no_policy: str | None = None  # what `load_policy` says, if this kind trains no agents
    replayable: bool = False
    verifiable: bool = False
