"""The one check that every setting a manifest writes has an effect.

A kind lists the settings of each arm, in two layers, and the conditions under which each key acts.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from pydantic import BaseModel

from ..parsing.findings import Findings, KeyPath

Values = Mapping[str, Any]  # an arm's written settings by dotted key, and its "learner"


class Setting(NamedTuple):
    key: str
    value: Any
    path: KeyPath
    is_default: bool


class Condition(NamedTuple):
    key: str
    holds: Callable[..., bool]  # of the values of `key` and `also`; one not written is None
    text: str  # completes "acts only ..."
    also: tuple[str, ...] = ()

    def is_met(self, values: Values) -> bool:
        return self.holds(*map(values.get, (self.key, *self.also)))


Gates = Mapping[str, Sequence[Condition]]


def equals(key: str, wanted: Any) -> Condition:
    """For a value other than the key's default."""
    return Condition(key, lambda value: value == wanted, f"with {key}: {str(wanted).lower()}")


def learner_gates(acts_on: Mapping[str, Sequence[str]], gates: Gates) -> Gates:
    """Add to `gates` that a key which some learners list acts for those alone."""
    combined = dict(gates)
    for key in dict.fromkeys(key for keys in acts_on.values() for key in keys):
        names = [name for name, keys in acts_on.items() if key in keys]
        condition = Condition("learner", names.__contains__, f"for {' and '.join(names)}")
        combined[key] = (*gates.get(key, ()), condition)
    return combined


def written(model: BaseModel, path: KeyPath, prefix: str = "") -> Iterator[Setting]:
    """The settings that the manifest spells out in a model and in those within it."""
    for name, field in type(model).model_fields.items():
        if name in model.model_fields_set:
            value = getattr(model, name)
            if isinstance(value, BaseModel) and field.annotation is type(value):  # not in a union
                yield from written(value, (*path, name), f"{prefix}{name}.")
            else:
                yield Setting(prefix + name, value, (*path, name), value == field.default)


class Activity:
    """Is shown every arm, and then reports the settings and variants that did nothing."""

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
            unmet = self._unmet(setting.key, values)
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
                (key, repr(active.get(key)))
                for key in {*active, *unvaried}
                if active.get(key) != unvaried.get(key)
            )
            twin = first_with.setdefault(effect, variant)
            if variant is None or twin == variant:
                continue
            other = arms[twin][0]
            keys = sorted(key for key in {*given, *other} if given.get(key) != other.get(key))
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

    def _unmet(self, key: str, values: Values) -> Condition | None:
        gate = self.gates.get(key, ())
        return next((need for need in gate if not need.is_met(values)), None)

    def _non_default(self, settings: Sequence[Setting], learner: str) -> tuple[Values, Values]:
        """An arm's non-default values: all of them, and those that act."""
        values = _values(settings, learner)
        final = {setting.key: setting for setting in settings}
        given = {key: setting.value for key, setting in final.items() if not setting.is_default}
        return given, {key: given[key] for key in given if self._unmet(key, values) is None}


def _values(settings: Sequence[Setting], learner: str) -> Values:
    return {setting.key: setting.value for setting in settings} | {"learner": learner}
