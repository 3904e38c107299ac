"""The planned comparisons: each arm with its control, and those that the manifest adds."""

from collections.abc import Sequence

from ..manifest import ContrastEntry, Manifest, Selector
from ..parsing.findings import Findings, KeyPath
from ..phrases import listed
from ..profile import Arm
from ..study import ArmId, Contrast
from .blocks import is_known

SeedsByArm = dict[tuple[str, ArmId], dict[int, None]]  # ordered sets
Pair = tuple[str, ArmId, ArmId]  # task, arm, against


def plan_contrasts(
    manifest: Manifest, arms: Sequence[Arm], findings: Findings, *, complete: bool
) -> list[Contrast]:
    if not _names_are_known(manifest, findings) or not complete:
        return []
    seeds: SeedsByArm = {}
    steps, stopping, blocks = {}, set(), manifest.stopping_blocks
    for arm in arms:
        if arm.stage == "full":
            key = (arm.task, ArmId(arm.learner, arm.variant))
            seeds.setdefault(key, {}).update(dict.fromkeys(arm.seeds))
            steps[key] = arm.steps
            if arm.block in blocks:
                stopping.add(key)
    pairs = _with_control(manifest, seeds, findings)
    for index, comparison in enumerate(manifest.contrasts):
        _add_comparison(comparison, ("contrasts", index), seeds, pairs, findings)
    for task, arm, against in pairs:
        if steps[task, arm] != steps[task, against]:
            text = f"rounds to different numbers of steps for {_name(arm)} and {_name(against)}."
            findings.warn(("tasks", task, "budget"), text)
    return [
        Contrast(
            *(manifest.families.name_for(task), task, arm, against, shared),
            sequential=(task, arm) in stopping or (task, against) in stopping,
        )
        for (task, arm, against), shared in pairs.items()
    ]


def _names_are_known(manifest: Manifest, findings: Findings) -> bool:
    selectors: dict[KeyPath, Selector] = {}
    known = []
    if manifest.control:
        selectors["control",] = manifest.control
    for index, comparison in enumerate(manifest.contrasts):
        path = ("contrasts", index)
        selectors |= {(*path, "arm"): comparison.arm, (*path, "against"): comparison.against}
        if comparison.task is not None:
            place = (*path, "task")
            known.append(is_known(comparison.task, manifest.tasks, "task", place, findings))
    for path, selector in selectors.items():
        if (name := selector.variant) in manifest.all_learners and name not in manifest.variants:
            cause = f"{name} is a learner, not a variant"
            findings.error((*path, "variant"), cause, f"Write {{learner: {name}}}.")
            known.append(False)
            continue
        for noun, choices in (("variant", manifest.variants), ("learner", manifest.all_learners)):
            if (name := getattr(selector, noun)) is not None:
                known.append(is_known(name, choices, noun, (*path, noun), findings))
        if selector.variant is None and selector.learner is None:
            findings.error(path, "this names no arm", "Give a variant, a learner or both.")
            known.append(False)
    return all(known)


def _with_control(
    manifest: Manifest, seeds: SeedsByArm, findings: Findings
) -> dict[Pair, tuple[int, ...]]:
    pairs: dict[Pair, tuple[int, ...]] = {}
    if manifest.control is None:
        cases = {(task, arm.learner) for task, arm in seeds}
        if len(cases) < len(seeds) and not manifest.contrasts:
            fix = f"Add one, as in `control: {{variant: {next(iter(manifest.variants))}}}`."
            findings.error(("variants",), "there are several variants but no control", fix)
        return pairs
    for task, arm in seeds:
        control = select(manifest.control, arm)
        if control == arm:
            continue
        shared = _shared_seeds(seeds, (task, arm, control))
        if missing := sorted(set(seeds[task, arm]).difference(shared)):
            cause = f"missing control: no block runs {task}/{_name(control)}"
            cause += f" on seeds {listed(missing)}"
            findings.error(("control",), cause, "Add it to the block of the arms that need it.")
        else:
            pairs[task, arm, control] = shared
    return pairs


def _add_comparison(
    comparison: ContrastEntry,
    path: KeyPath,
    seeds: SeedsByArm,
    pairs: dict[Pair, tuple[int, ...]],
    findings: Findings,
) -> None:
    candidates = [
        (task, arm, select(comparison.against, arm))
        for task, arm in seeds
        if comparison.task in (None, task) and select(comparison.arm, arm) == arm
    ]
    found = {
        pair: shared
        for pair in candidates
        if pair[1] != pair[2] and (shared := _shared_seeds(seeds, pair))
    }
    planned = len(pairs)
    for (task, arm, against), shared in found.items():
        if (task, against, arm) not in pairs:  # the test is two-sided
            pairs.setdefault((task, arm, against), shared)
    if not found:
        cause = "no task runs these as two different arms on a common seed"
        findings.error(path, cause, "Add the arms to a block, or remove the contrast.")
    elif len(pairs) == planned:
        findings.warn(path, "this comparison is already planned, and counts once.")


def select(selector: Selector, other: ArmId) -> ArmId:
    """The arm that a selector names, with what it leaves open taken from `other`."""
    return ArmId(selector.learner or other.learner, selector.variant or other.variant)


def _shared_seeds(seeds: SeedsByArm, pair: Pair) -> tuple[int, ...]:
    task, arm, against = pair
    available = seeds.get((task, against), {})
    return tuple(seed for seed in seeds[task, arm] if seed in available)


def _name(arm: ArmId) -> str:
    return f"{arm.learner}/{arm.variant}"
