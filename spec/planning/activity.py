"""The one check that every setting a manifest writes has an effect.

A kind lists the settings of each arm, in two layers, and the conditions under which each key acts.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from pydantic import BaseModel

from ..parsing.findings import Findings, KeyPath

Values = Mapping[str, Any]  # an arm's written settings by dotted key, and its "learner"
M = TypeVar("M", bound=BaseModel)

USER_SETTINGS = "learner.settings"
OPEN_KEYS = (USER_SETTINGS, "params")  # the mappings whose keys are each a setting


class Setting(NamedTuple):
    """One value of an arm, with its dotted key and its place in the manifest."""

    key: str
    value: Any
    path: KeyPath
    is_default: bool


class Condition(NamedTuple):
    """What must hold of an arm's values for some other setting to have an effect."""

    key: str
    holds: Callable[..., bool]  # of the values of `key` and `also`; one not written is None
    text: str  # completes "acts only ..."
    also: tuple[str, ...] = ()

    def is_met(self, values: Values) -> bool:
        return self.holds(*map(values.get, (self.key, *self.also)))


Gates = Mapping[str, Sequence[Condition]]  # by dotted key, all that must hold for it to act


def equals(key: str, wanted: Any) -> Condition:
    """The condition that a key has a value, which must not be its default."""
    return Condition(key, lambda value: value == wanted, f"with {key}: {str(wanted).lower()}")


def only_in(kinds: str) -> Condition:
    """A condition that never holds, for a key that acts in other kinds of study."""
    return Condition("kind", lambda _: False, f"in a {kinds} study")


def for_learners(*names: str, users: bool = False) -> Condition:
    """The condition that the learner is one of these or, with `users`, a user's class."""
    *others, last = (*names, "your own learner") if users else names
    return Condition(
        "learner",
        lambda name, reference: name in names or (users and reference is not None),
        f"for {', '.join(others)}{' and ' * bool(others)}{last}",
        also=("learner.reference",),
    )


def declared_key(key: str) -> str:
    """The key as the models know it: `learner.settings.beta` is `learner.settings`."""
    return next((group for group in OPEN_KEYS if key.startswith(f"{group}.")), key)


def written(model: BaseModel, path: KeyPath, prefix: str = "") -> Iterator[Setting]:
    """The settings that the manifest spells out in a model and in those within it."""
    for name, field in type(model).model_fields.items():
        if name in model.model_fields_set:
            value = getattr(model, name)
            if isinstance(value, BaseModel) and field.annotation is type(value):  # not in a union
                yield from written(value, (*path, name), f"{prefix}{name}.")
            elif prefix + name in OPEN_KEYS:
                for key, each in value.items():  # pyright: ignore[reportAttributeAccessIssue]
                    yield Setting(f"{prefix}{name}.{key}", each, (*path, name, key), False)
            else:
                yield Setting(prefix + name, value, (*path, name), value == field.default)


def overlaid(model: M, values: Values, prefix: str = "") -> M:
    """A copy of a model, and of those within it, with `values` in place. It is not validated."""
    changes = {}
    for name, value in vars(model).items():
        key = prefix + name
        if key in OPEN_KEYS:
            own = (each for each in values if each.startswith(f"{key}."))
            changes[name] = value | {each.removeprefix(f"{key}."): values[each] for each in own}
        elif key in values:
            changes[name] = values[key]
        elif isinstance(value, BaseModel):
            changes[name] = overlaid(value, values, f"{key}.")
    return model.model_copy(update=changes) if changes else model


class Activity:
    """Resolves each arm's values, and then reports the settings and variants that did nothing."""

    def __init__(self, gates: Gates, findings: Findings) -> None:
        self.gates = gates
        self.findings = findings
        self.acted: set[KeyPath] = set()
        self.idle: dict[KeyPath, Condition | None] = {}  # None: overridden
        self.arms: dict[tuple[str, str], dict[str | None, tuple[Values, Values]]] = {}

    def resolve(
        self,
        case: tuple[str, str],
        variant: str,
        base: Sequence[Setting],
        changes: Sequence[Setting],
    ) -> Values:
        """Lay a variant's changes over the settings of a task and learner."""
        if case not in self.arms:
            self.arms[case] = {None: self._non_default(base, case[1])}
        settings = [*base, *changes]
        self.arms[case][variant] = self._non_default(settings, case[1])
        values = _values(settings, case[1])
        for setting in settings:
            unmet = self.unmet(setting.key, values)
            if setting.is_default or (unmet is None and values[setting.key] == setting.value):
                self.acted.add(setting.path)
            else:
                self.idle.setdefault(setting.path, unmet)
        return values

    def report(self, *, all_arms_seen: bool) -> None:
        idle = {path: unmet for path, unmet in self.idle.items() if path not in self.acted}
        for path, unmet in idle.items():
            if unmet is None:
                cause, fix = "every variant overrides this setting", "Remove it."
            else:
                cause = f"no profile would act on this setting, which acts only {unmet.text}"
                fix = f"Remove it, or use it {unmet.text}."
            # An arm that is missing from the plan might have had another learner.
            if all_arms_seen or (unmet and unmet.key != "learner"):
                premises = unmet.key.split(".") if unmet else ()
                self.findings.error(path, cause, fix, premises=premises)
        reported = {path[1] for path in idle if path[0] == "variants"}
        if not any(path[0] == "variants" for path in self.findings.replaced):
            for case, arms in self.arms.items():
                self._report_twins(case, {k: arm for k, arm in arms.items() if k not in reported})

    def _report_twins(
        self, case: tuple[str, str], arms: Mapping[str | None, tuple[Values, Values]]
    ) -> None:
        """Find the variants that would train alike. The key None stands for no variant."""
        task, learner = case
        first_with: dict[frozenset[tuple[str, Any]], str | None] = {}
        unvaried = arms[None][1]
        for variant, (given, active) in arms.items():
            effect = frozenset(
                (key, repr(active.get(key, ...)))
                for key in {*active, *unvaried}
                if active.get(key, ...) != unvaried.get(key, ...)
            )
            twin = first_with.setdefault(effect, variant)
            if variant is None or twin == variant:
                continue
            other = arms[twin][0]
            keys = sorted(
                key for key in {*given, *other} if given.get(key, ...) != other.get(key, ...)
            )
            if keys:
                beyond = f" beyond '{twin}'" if twin and other != arms[None][0] else ""
                self.findings.error(
                    ("variants", variant),
                    f"this variant does nothing{beyond} for the learner {learner}, which does not "
                    f"act on {', '.join(keys)} here",
                    "Use blocks to keep it from that learner, or remove it.",
                )
            elif twin is None:
                first_with[effect] = variant
            else:
                text = f"has the same settings as '{twin}' on {task}, and will give its results."
                self.findings.warn(("variants", variant), text)

    def unmet(self, key: str, values: Values) -> Condition | None:
        """The first condition that keeps a key from acting on an arm with these values."""
        gate = self.gates.get(declared_key(key), ())
        return next((need for need in gate if not need.is_met(values)), None)

    def _non_default(self, settings: Sequence[Setting], learner: str) -> tuple[Values, Values]:
        """An arm's non-default values: all of them, and those that act."""
        values = _values(settings, learner)
        final = {setting.key: setting for setting in settings}
        given = {key: setting.value for key, setting in final.items() if not setting.is_default}
        return given, {key: given[key] for key in given if self.unmet(key, values) is None}


def _values(settings: Sequence[Setting], learner: str) -> Values:
    return {setting.key: setting.value for setting in settings} | {"learner": learner}
