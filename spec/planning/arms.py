"""Resolves the settings of every arm and pilot, and checks that the arms are matched."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, partial

from ..errors import suggest
from ..kinds import Kind
from ..manifest import BasePilot, Manifest
from ..parsing.findings import Findings
from ..phrases import quoted
from ..profile import Arm
from ..settings import Model
from .activity import OPEN_KEYS, Activity, Setting, Values, declared_key, overlaid, written
from .adaptive.grid import Grid
from .blocks import Combination, is_known


def resolve_arms(
    manifest: Manifest,
    kind: Kind,
    cells: Sequence[Combination],
    findings: Findings,
    *,
    complete: bool,
) -> list[Arm]:
    """The arms of pilots and tuning, then one for each cell.

    `complete` says that no error kept a cell out.
    """
    changes = {
        name: list(written(variant, ("variants", name)))
        for name, variant in manifest.variants.items()
    }
    base_of = cache(lambda task, learner: list(kind.base_settings(manifest, task, learner)))
    activity = Activity(kind.gates, findings)
    grid = Grid(manifest, kind, activity, findings, len({cell[1:4] for cell in cells}))

    def build(
        cell: Combination, values: Values, given: Sequence[Setting], further: Sequence[Setting]
    ) -> Arm:
        values = {**values, **{setting.key: setting.value for setting in further}}
        settings = kind.build_settings(manifest, cell.task, values)
        kind.check_arm(settings, {s.key: s.path for s in (*given, *further)}, findings)
        return Arm("full", *cell, _steps(kind, settings, manifest.tasks[cell.task]), settings)

    changed: list[Setting] = []
    arms = []
    for cell in cells:
        base = base_of(cell.task, cell.learner)
        own = kind.on_task(manifest, cell.task, changes[cell.variant])
        values = activity.resolve((cell.task, cell.learner), cell.variant, base, own)
        changed += _changed(base, own, kind)
        build_with = partial(build, cell, values, [*base, *own])
        arms.append(build_with(grid.stand_ins(values)))
        grid.add(arms[-1], values, [*base, *own], build_with)
    activity.report(all_arms_seen=complete)
    _check_varies(manifest, kind, changed, findings, complete=complete)
    if complete:
        _check_unused(manifest, cells, changes, findings)
    return [*_pilots(manifest, kind, arms, findings), *grid.arms(arms, complete=complete), *arms]


def _steps(kind: Kind, settings: Model, owner: Model) -> int:
    """The rounded budget of a task or pilot, or 0 in a kind that has no budgets."""
    return kind.round_budget(settings, vars(owner).get("budget", 0))


def _changed(base: Sequence[Setting], changes: Sequence[Setting], kind: Kind) -> list[Setting]:
    before: Values = {setting.key: setting.value for setting in base}
    return [
        change
        for change in changes
        if declared_key(change.key) in kind.matched_keys
        and (change.value != before[change.key] if change.key in before else not change.is_default)
    ]


def _check_varies(
    manifest: Manifest,
    kind: Kind,
    changed: Sequence[Setting],
    findings: Findings,
    *,
    complete: bool,
) -> None:
    changed_keys = {change.key for change in changed}
    short = {key.partition(".")[2]: key for key in kind.matched_keys if "." in key}
    full_key = short | {key: key for key in (*kind.matched_keys, *changed_keys)}
    full_key |= {name: name for name in manifest.varies if declared_key(name) != name}
    for key in changed_keys:  # `lr` is short for `params.lr`
        full_key.setdefault(key.removeprefix("params."), key)
    allowed = {full_key.get(name) for name in manifest.varies}
    for index, name in enumerate(manifest.varies):
        if name not in full_key:
            cause = f"{quoted(name)} is not a training or learner key"
            findings.error(("varies", index), cause, suggest(name, full_key))
        elif full_key[name] in OPEN_KEYS:
            cause, fix = "this names no one setting", f"List each, as in `{full_key[name]}.beta`."
            findings.error(("varies", index), cause, fix)
        elif complete and full_key[name] not in changed_keys:
            cause, premises = f"no variant changes {name}", name.split(".")
            findings.error(("varies", index), cause, "Remove it.", premises=premises)
    for change in changed:
        if change.key not in allowed:
            findings.error(
                change.path,
                f"this variant changes {change.key}, so its arms would not match the others",
                f"If that is the point, list it: `varies: [{change.key}]`.",
                premises=["varies"],
            )


def _check_unused(
    manifest: Manifest,
    cells: Sequence[Combination],
    changes: Mapping[str, Sequence[Setting]],
    findings: Findings,
) -> None:
    used = {("tasks", cell.task) for cell in cells}
    used |= {("learners", cell.learner) for cell in cells}
    used |= {("variants", cell.variant) for cell in cells}
    declared: dict[tuple[str, str], Sequence[Setting] | None] = {
        **{("tasks", name): None for name in manifest.tasks},
        **{("variants", name): settings for name, settings in changes.items()},
        **{
            ("learners", name): list(written(manifest.all_learners[name], ()))
            for name in manifest.listed_learners
        },
    }
    for path, settings in declared.items():
        if path in used:
            continue
        cause = f"no block uses this {path[0].removesuffix('s')}"
        if settings is None or not all(setting.is_default for setting in settings):
            cause += ", so no profile would act on its settings"
            findings.error(path, cause, "Add it to a block, or remove it.")
        else:
            findings.warn(path, f"{cause}.")


def _pilots(manifest: Manifest, kind: Kind, arms: Sequence[Arm], findings: Findings) -> list[Arm]:
    pilot = manifest.pilot
    if pilot is None:
        return []
    blocks = [block.name for block in manifest.blocks]
    block = blocks[0] if pilot.block is None else pilot.block
    if not findings.doubts(["name"]):
        is_known(block, blocks, "block", ("pilot", "block"), findings)
    if any(pilot.seed in arm.seeds for arm in arms):
        cause = f"the pilots' seed, {pilot.seed}, is also a seed of the study"
        findings.error(("pilot", "seed"), cause, "Set pilot.seed to another number.")
    return [
        replace(
            arm,
            stage="pilot",
            seeds=(pilot.seed,),
            steps=_steps(kind, arm.settings, pilot),
            settings=_shortened(arm.settings, pilot),
        )
        for arm in _piloted(block, kind, arms)
    ]


def _shortened(settings: Model, pilot: Model) -> Model:
    """What a kind's pilot adds, such as `episodes`, replaces the setting of that name, if any."""
    values = {}
    for key, value in pilot:
        if key in OPEN_KEYS:
            values |= {
                f"{key}.{name}": value[name] for name in vars(settings)[key] if name in value
            }
        elif key not in BasePilot.model_fields:
            values[key] = value
    return overlaid(settings, values)


def _piloted(block: str, kind: Kind, arms: Sequence[Arm]) -> list[Arm]:
    """The arms of the block, after one of each earlier arm whose results they read."""
    wanted: set[tuple[str, str, str]] = set()
    chosen: dict[tuple[str, str, str], Arm] = {}
    for arm in reversed(arms):
        key = (arm.task, arm.learner, arm.variant)
        if arm.block == block or key in wanted:
            chosen.pop(key, None)  # the earliest stands for it
            chosen[key] = arm
            wanted |= {(arm.task, *other) for other in kind.earlier_arms(arm.settings).values()}
    return list(reversed(chosen.values()))
