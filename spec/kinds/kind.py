"""What planning, validation and running ask of a kind of study."""

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from ..execution import Resources
from ..inputs import Input
from ..manifest import Manifest
from ..parsing.findings import Findings, KeyPath
from ..parsing.shapes import Shape
from ..planning.activity import (
    USER_SETTINGS,
    Gates,
    Setting,
    Values,
    for_learners,
    overlaid,
    written,
)
from ..planning.shared import Need
from ..profile import Arm
from ..settings import Comparator, Model, UserCode

ConfigOf = Callable[[str], Mapping[str, Any]]  # a model's config.json, by its input's key


class Threshold(NamedTuple):
    """A bound on a probability that an agent's evaluation is to certify."""

    agent: str
    comparator: Comparator
    value: float
    path: KeyPath  # where the manifest sets it


class Measure(NamedTuple):
    """What is known of a metric before any run: its direction, and the values that it can have."""

    lower_is_better: bool = False
    range: tuple[float, ...] | None = None  # the lowest and the highest


class Roles(NamedTuple):
    """What a kind's settings are for. Those not named here decide training."""

    evaluation: Collection[str] = ("episodes", "evaluation")
    # Those of an arm's settings that decide neither, as pydantic's `exclude`.
    neither: Callable[[Any], dict[str, Any]] = lambda _: {}
    code: Sequence[str] = ()  # settings whose text may be `module:name`
    # Of a profile's dotted evaluation settings, those that act during training, so that no
    # checkpoint serves when they change.
    in_training: Callable[[Mapping[str, Any]], Collection[str]] = lambda _: ()
    thresholds: Sequence[str] = ()  # patterns of the dotted settings that decide a verdict
    modules: tuple[str, ...] = ()  # how the names of the modules that only this kind needs start
    # Dotted settings whose default differs between releases, so that digests must spell them out.
    moved_defaults: Collection[str] = ()
    ordered: Sequence[str] = ()  # dotted settings in which the order of the keys affects training


class PlanTable(NamedTuple):
    """A table that a kind adds to the output of `plan`."""

    key: str  # in the plan's record
    title: str
    columns: Mapping[str, str]  # the heading for each key of a row
    rows: Sequence[Mapping[str, Any]]


@dataclass(frozen=True, kw_only=True)
class Kind:
    """A kind of study. Only `manifest` and `settings` are required.

    An arm's settings are filled by name: from the keys of its task and of `evaluation`, from
    `task_values`, with its learner's settings as `learner`, and then with its variant's changes.
    Each function takes this kind's manifest, or else an arm's settings, as its first argument.
    """

    manifest: type[Manifest]
    settings: type[Model]  # of one arm, as its worker gets them
    runtime: str | None = None  # the module that has `run`; by default studyctl.runtime.kinds.NAME

    # Reading a manifest
    conditions: Gates = field(default_factory=dict)  # under which each dotted key acts
    unmatched: Collection[str] = ()  # keys of a variant that need no entry under `varies`
    # Keys that users may look for, and that have no place: the cause and the fix for each.
    refused_keys: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    check_tasks: Callable[[Any, Findings], None] = lambda *_: None
    # Is given the place in the manifest that each of the arm's dotted settings comes from.
    check_arm: Callable[[Any, Mapping[str, KeyPath], Findings], None] = lambda *_: None
    # Is given all arms, the manifest's folder, and whether no error has kept an arm out.
    check_plan: Callable[[Any, Sequence[Arm], Path, Findings, bool], None] = lambda *_: None
    starter_folders: Sequence[str] = ()  # in manifests/, which `init` copies

    # Planning
    task_values: Callable[[Any, str], Values] = lambda *_: {}  # settings derived for a task
    # The defaults that depend on the task, by dotted key, in place of the models' own.
    task_defaults: Callable[[Any, str], Values] = lambda *_: {}
    # An arm's settings, with what its learner fixes whatever the manifest says.
    completed: Callable[[Any], Any] = lambda settings: settings
    round_budget: Callable[[Any, int], int] = lambda _, budget: budget
    # The order of magnitude of a profile's duration, from its steps.
    rough_seconds: Callable[[Any, int], float] = lambda _, steps: 15 + steps / 2_000
    thresholds: Callable[[Any, str], Sequence[Threshold]] = lambda *_: ()  # of a task
    # Every metric of a task, by name. By default only the one that `families.metric` names.
    measures: Callable[[Any, str], Mapping[str, Measure]] = lambda manifest, _: {
        manifest.families.metric or "score": Measure()
    }
    counted: tuple[str, str] = ("successes", "needed")  # how a plan names what decides a verdict
    # Is given the number of profiles in each family, and the manifest's folder.
    plan_tables: Callable[[Any, Mapping[str, int], Path], Sequence[PlanTable]] = lambda *_: ()
    needs: Callable[[Any], Sequence[Need]] = lambda _: ()  # the shared stages that must run first
    # The learner and variant of each profile, of the same task and seed, that an arm reads.
    earlier_arms: Callable[[Any], Mapping[str, tuple[str, str]]] = lambda _: {}

    # Running
    roles: Roles = field(default_factory=Roles)
    inputs: Callable[[Any], Iterable[Input]] = lambda _: ()  # the files and models that it reads
    is_outcome: Callable[[Any, dict[str, Any]], bool] = lambda *_: True  # may raise if it is not
    resources: Callable[[Any, ConfigOf], Resources] = lambda *_: Resources()
    # Whether it trains with JAX, so that JAX_PLATFORMS or `slurm.gpus` chooses its device.
    trains_with_jax: bool = False
    is_cpu_only: Callable[[Any], bool] = lambda _: False  # such an arm would leave a GPU idle
    modules: Sequence[str] = ()  # that the extra of the kind's name installs
    # A deep check takes one of a task's arms for each value that this gives for their settings.
    deep_case: Callable[[Any], Hashable] = lambda _: None
    as_pinned: Callable[[Any, Mapping[str, str]], Any] = lambda settings, _: settings
    checked_before_run: bool = False  # whether `run` starts with the deep check
    # The error of `load_policy`, or None if the runtime module has that function.
    no_policy: str | None = "This kind of study stores no policies."
    replayable: bool = False
    verifiable: bool = False

    @cached_property
    def learners(self) -> dict[str, Any]:
        """The model of each built-in learner's settings, by name. The first is the default."""
        fields = _model_under(self.manifest, "learners").model_fields
        return {name: field.annotation for name, field in fields.items()}

    @cached_property
    def gates(self) -> Gates:
        """`conditions`, and that a learner's setting acts only for the learners that have it."""
        gates = dict(self.conditions)
        for key in (key for own in self.learners.values() for key in own.model_fields):
            names = [name for name, own in self.learners.items() if key in own.model_fields]
            dotted = f"learner.{key}"
            gates[dotted] = (for_learners(*names), *self.conditions.get(dotted, ()))
        if USER_SETTINGS in self.matched_keys:
            gates[USER_SETTINGS] = (for_learners(users=True),)
        return gates

    @cached_property
    def variant(self) -> type[Model]:
        """The model of a variant."""
        return _model_under(self.manifest, "variants")

    @cached_property
    def variant_keys(self) -> list[str]:
        """The dotted keys that a variant may set."""
        return list(_dotted_keys(self.variant))

    @cached_property
    def matched_keys(self) -> list[str]:
        """The dotted keys that a variant may change only if `varies` lists them."""
        return [key for key in self.variant_keys if key.partition(".")[0] not in self.unmatched]

    def compared(self, manifest: Manifest, task: str) -> str:
        """The name of the metric on which a task's arms are compared."""
        return manifest.families.metric or next(iter(self.measures(manifest, task)))

    def measure(self, manifest: Manifest, task: str) -> Measure:
        """The direction and the range of that metric."""
        return self.measures(manifest, task)[self.compared(manifest, task)]

    def base_settings(self, manifest: Manifest, task: str, learner: str) -> Iterator[Setting]:
        """What a task and a learner set, before a variant changes it."""
        for key, value in self.task_defaults(manifest, task).items():
            yield Setting(key, value, ("tasks", task, *key.split(".")), is_default=True)
        yield from self.on_task(manifest, task, written(manifest.tasks[task], ("tasks", task)))
        for key, value in self.task_values(manifest, task).items():
            yield Setting(key, value, ("tasks", task, key), is_default=True)
        own = manifest.all_learners[learner]
        # Learners may differ in a default, so a variant's value is compared with the arm's own.
        for key, value in own:
            if key not in own.model_fields_set:
                yield Setting(f"learner.{key}", value, ("learners", learner), is_default=True)
        yield from written(own, ("learners", learner), "learner.")
        yield from (setting for setting in written(manifest, ()) if setting.key in self.gates)

    def on_task(self, manifest: Manifest, task: str, settings: Iterable[Setting]) -> list[Setting]:
        """Written settings, each marked as a default only if it is one on this task."""
        defaults = self.task_defaults(manifest, task)
        return [
            each._replace(is_default=each.value == defaults[each.key])
            if each.key in defaults
            else each
            for each in settings
        ]

    def build_settings(self, manifest: Manifest, task: str, values: Values) -> Any:
        """An arm's settings, from its values. Each is valid already; `check_arm` combines them."""
        own = overlaid(manifest.all_learners[values["learner"]], values, "learner.")
        given = {"evaluation": manifest.evaluation, **vars(manifest.evaluation)}
        given |= vars(manifest.tasks[task]) | values | {"learner": own}
        start = {key: given[key] for key in self.settings.model_fields if key in given}
        settings = self.settings.model_construct(**start)
        return self.completed(overlaid(settings, {**values, "learner": own}))

    def restore_settings(self, record: dict[str, Any], learner: str) -> Any:
        """An arm's settings, from their dump. Only the learner's name says which class it has."""
        if "learner" in self.settings.model_fields:
            own = self.learners.get(learner, UserCode).model_validate(record.get("learner", {}))
            record = record | {"learner": own}
        return self.settings.model_validate(record)


def _model_under(manifest: type[Manifest], key: str) -> Any:
    """The model of a manifest's key, or that of each of its entries."""
    shape = Shape(manifest.model_fields[key].annotation)
    return shape.model or shape.values


def _dotted_keys(model: type[Model], prefix: str = "") -> Iterator[str]:
    for name, each in model.model_fields.items():
        if (inner := Shape(each.annotation).model) and inner is each.annotation:
            yield from _dotted_keys(inner, f"{prefix}{name}.")  # pyright: ignore[reportArgumentType]
        else:
            yield prefix + name
