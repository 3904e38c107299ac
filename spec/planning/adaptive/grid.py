"""Checks the tuning grid, and gives each arm its points."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import count, product
from typing import Any, NamedTuple

from pydantic import ValidationError

from ...errors import suggest
from ...kinds import Kind
from ...manifest import TUNING_START, Manifest, SeedRange, Tuning, seed_values
from ...parsing.findings import Findings, KeyPath
from ...parsing.reading import explain
from ...phrases import joined, listed, quoted
from ...profile import Arm
from ..activity import OPEN_KEYS, Activity, Condition, Setting, Values, declared_key
from ..blocks import MAX_ARMS, MAX_PROFILES, distinct_seeds

MAX_POINTS = 256
_GRID = ("tuning", "grid")


class Level(NamedTuple):
    """One of a key's values in the grid."""

    setting: Setting  # with the value as its model holds it
    written: Any


class Grid:
    """The manifest's grid, which is empty if there is none or if it has an error."""

    def __init__(
        self, manifest: Manifest, kind: Kind, activity: Activity, findings: Findings, arms: int
    ) -> None:
        self._manifest, self._kind = manifest, kind
        self._activity, self._findings = activity, findings
        self._levels: dict[str, list[Level]] = {}
        self._seeds: tuple[int, ...] = ()
        self._arms: dict[tuple[str, str, str], list[Arm]] = {}
        self._idle: dict[str, dict[str, Condition]] = {}  # by key and arm, why it does not act
        self._acting: set[str] = set()
        tuning = manifest.tuning
        if tuning and not any(path[0] == "tuning" for path in findings.replaced):
            self._check_size(tuning, arms)
            self._seeds = distinct_seeds(tuning.seeds, ("tuning", "seeds"), findings)
            levels = {key: self._read(key, values) for key, values in tuning.grid.items()}
            self._levels = levels if all(levels.values()) else {}

    def stand_ins(self, values: Values) -> list[Setting]:
        """For a pilot, the first value of each key that has neither another value nor a default."""
        return [
            levels[0].setting
            for key, levels in self._levels.items()
            if declared_key(key) in OPEN_KEYS
            and key not in values
            and not self._activity.unmet(key, values)
        ]

    def add(
        self,
        arm: Arm,
        values: Values,
        written: Sequence[Setting],
        build: Callable[[Sequence[Setting]], Arm],
    ) -> None:
        """Plan an arm's tuning runs. `build` gives the arm with further settings laid over it."""
        if not self._levels or (name := (arm.task, arm.learner, arm.variant)) in self._arms:
            return
        self._arms[name] = arms = []
        for point in self._points(arm, values):
            built = build([level.setting for level in point])
            if point and self._reads(built) != self._reads(arm):
                cause = "tuning cannot change which files, models or arms a profile reads"
                self._findings.error(_GRID, cause, "Compare those as variants.")
            shown = {level.setting.key: level.written for level in point}
            arms.append(replace(built, stage="tuning", seeds=self._seeds, point=shown))
        tuned = {key for each in arms for key in each.point or ()}
        for setting in (each for each in written if each.key in tuned):
            if setting.path[0] == "variants":
                cause = f"tuning.grid chooses {setting.key} for every arm, so no variant may set it"
                self._findings.error(setting.path, cause, "Remove it here or there.")
            elif not setting.is_default:
                use = "only pilots use" if self._manifest.pilot else "no profile uses"
                self._findings.warn(setting.path, f"tuning.grid replaces this, so {use} it.")

    def arms(self, planned: Sequence[Arm], *, complete: bool) -> list[Arm]:
        """An arm for each point, once all the `planned` arms have been added."""
        if not self._levels:
            return []
        self._check_seeds(planned)
        if complete:
            self._report_idle()
        # An arm with nothing to tune runs on the tuning seeds only if another learns from it.
        kept, read = [], set()
        for name, arms in reversed(self._arms.items()):
            if len(arms) > 1 or name in read:
                kept[:0] = arms
                earlier = self._kind.earlier_arms(arms[0].settings).values()
                read |= {(name[0], *other) for other in earlier}
        return kept

    def _points(self, arm: Arm, values: Values) -> Iterator[list[Level]]:
        """The points in the grid's order, each with the keys that act there, and each once."""
        seen, acting, idle = set(), set(), {}
        for point in product(*self._levels.values()):
            at_point = {**values, **{each.setting.key: each.setting.value for each in point}}
            unmet = {key: self._activity.unmet(key, at_point) for key in self._levels}
            kept = [level for level in point if not unmet[level.setting.key]]
            acting.update(level.setting.key for level in kept)
            idle |= {key: condition for key, condition in unmet.items() if condition}
            if (paths := tuple(level.setting.path for level in kept)) not in seen:
                seen.add(paths)
                yield kept
        self._acting |= acting
        for key in idle.keys() - acting:
            self._idle.setdefault(key, {})[f"{arm.learner}/{arm.variant}"] = idle[key]

    def _reads(self, arm: Arm) -> tuple[Any, ...]:
        return [*self._kind.inputs(arm.settings)], self._kind.earlier_arms(arm.settings)

    def _report_idle(self) -> None:
        for key in filter(self._idle.__contains__, self._levels):
            text, path = next(iter(self._idle[key].values())).text, (*_GRID, key)
            if key in self._acting:
                arms = joined(self._idle[key])
                self._findings.warn(path, f"acts only {text}, so it is not tuned for {arms}.")
            else:
                cause = f"no profile would act on this setting, which acts only {text}"
                self._findings.error(path, cause, f"Remove it, or use it {text}.")

    def _check_size(self, tuning: Tuning, arms: int) -> None:
        """Refuse a grid that is too large, before any of it is built."""
        points = math.prod(map(len, tuning.grid.values()))
        for size, limit, noun in (
            (points, MAX_POINTS, "points"),
            (points * arms, MAX_ARMS, "points over all arms"),
            (points * arms * len(seed_values(tuning.seeds)), MAX_PROFILES, "runs"),
        ):
            if size > limit:
                cause = f"tuning has {size:,} {noun}, and the limit is {limit:,}"
                self._findings.error(_GRID, cause, "Use fewer values, keys or tuning seeds.")
                self._findings.stop()

    def _check_seeds(self, planned: Sequence[Arm]) -> None:
        manifest, path, own = self._manifest, ("tuning", "seeds"), set(self._seeds)
        assert manifest.tuning
        if isinstance(manifest.tuning.seeds, SeedRange) and manifest.tuning.seeds.until:
            cause = "every point runs on all the tuning seeds"
            self._findings.error((*path, "until"), cause, "Remove it.")
        used = {seed for arm in planned for seed in arm.seeds}
        if common := sorted(own & used):
            near = {seed - seed % TUNING_START for seed in used}
            start = next(each for each in count(TUNING_START, TUNING_START) if each not in near)
            self._findings.error(
                path,
                f"the study also runs on seeds {listed(common)}, and a choice that is made on them "
                "would flatter its results",
                f"Use others, as in `seeds: {{start: {start}, count: {len(own)}}}`. Once the "
                "study has results, that makes every comparison exploratory: to keep them "
                "confirmed, keep the study's seeds clear of these instead.",
                premises=("seeds", "count", "start"),
            )
        if manifest.pilot and manifest.pilot.seed in own:
            cause = f"the pilots' seed, {manifest.pilot.seed}, is also a tuning seed"
            self._findings.error(path, cause, "Set pilot.seed to another number.")

    def _read(self, key: str, values: Sequence[Any]) -> list[Level]:
        """A key's values, each checked as a variant's would be. Empty if any has an error."""
        path, known = (*_GRID, key), self._kind.variant_keys
        if key in OPEN_KEYS:
            self._findings.error(path, "this names no one setting", f"Write it as in `{key}.beta`.")
            return []
        if declared_key(key) not in known:
            fuller = [each for each in known if each.endswith(f".{key}")]
            fuller += [f"{group}.{key}" for group in OPEN_KEYS if group == known[0]]
            fix = f"Did you mean '{fuller[0]}'?" if fuller else suggest(key, known)
            self._findings.error(path, f"{quoted(key)} is not a key that a variant could set", fix)
            return []
        levels = [self._level(key, value, (*path, index)) for index, value in enumerate(values)]
        valid = [level for level in levels if level]
        for index, level in enumerate(valid):
            if any(_same(level.setting.value, other.setting.value) for other in valid[:index]):
                cause = f"repeated value {quoted(level.written)}"
                self._findings.error(level.setting.path, cause, "List each once.")
        return valid if len(valid) == len(levels) else []

    def _level(self, key: str, written: Any, path: KeyPath) -> Level | None:
        group = declared_key(key)
        parts = [*group.split("."), *[key.removeprefix(f"{group}.")] * (group != key)]
        data = written
        for part in reversed(parts):
            data = {part: data}
        try:
            value: Any = self._kind.variant.model_validate(data)
        except ValidationError as failure:
            error = failure.errors(include_url=False)[0]
            cause, _ = explain(error, self._kind.variant, tuple(parts))
            self._findings.error(path, cause, "Correct it, or remove it.")
            return None
        for part in parts:
            value = value[part] if isinstance(value, Mapping) else getattr(value, part)
        if parts[0] in self._kind.unmatched and type(value) not in (int, float):
            cause = f"{key} says which method an arm uses, and only its numbers can be tuned"
            self._findings.error(path[:-1], cause, "Compare its values as variants.")
            return None
        return Level(Setting(key, value, path, is_default=False), written)


def _same(one: Any, other: Any) -> bool:
    return one == other and isinstance(one, bool) == isinstance(other, bool)
