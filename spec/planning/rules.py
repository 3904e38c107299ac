"""Rules on names, execution and statistics, the same for every kind of study."""

import re
from bisect import bisect_left
from collections.abc import Iterable

from ..errors import suggest
from ..execution import GPU_REQUEST, MEMORY_OPTION
from ..kinds.kind import Kind
from ..manifest import MAX_EPISODES, Manifest
from ..parsing.findings import Findings, KeyPath
from ..phrases import joined, quoted
from ..study import Study
from .activity import written
from .bounds import successes_to_certify
from .designs import designs
from .power import Requirement, requirements

SAFE_NAME = re.compile(r"\w([\w.-]{0,62}[\w-])?", re.ASCII)
WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)
GPU_OPTION = re.compile(r"--([a-z-]*gpu|(gres|tres-[a-z-]+)=.*\bgpu\b)")


def check_names(manifest: Manifest, findings: Findings) -> None:
    if manifest.name is not None:
        _check_folder_names([(manifest.name, ("name",))], findings)
    named = {"tasks": manifest.tasks, "learners": manifest.all_learners}
    for group, names in (named | {"variants": manifest.variants}).items():
        _check_folder_names([(name, (group, name)) for name in names], findings)
    for index, block in enumerate(manifest.blocks):
        _check_folder_names([(block.name, ("blocks", index, "name"))], findings)
    output = manifest.output
    if output is not None and not (output.strip() and output.isprintable()):
        cause = f"{quoted(output)} is not a usable path"
        findings.error(("output",), cause, "Write one line, as in `output: exports/study`.")


def check_execution(manifest: Manifest, kind: Kind, findings: Findings) -> None:
    execution = manifest.execution
    if execution.executor == "slurm" and execution.jobs is not None:
        cause = "this setting counts local workers, and the executor is slurm"
        findings.error(("execution", "jobs"), cause, "Remove it, or set slurm.max_active.")
    if execution.worker_memory_mib and (execution.executor == "slurm" or execution.jobs):
        cause = "this setting acts only where studyctl chooses the number of local workers"
        findings.error(("execution", "worker_memory_mib"), cause, "Remove it.")
    if execution.batch_size and not kind.trains_with_jax:
        cause = f"the seeds of a {manifest.kind} study are never batched"
        findings.error(("execution", "batch_size"), cause, "Remove it.")
    if (slurm := execution.slurm) is None:
        return
    gives_memory = "memory_mib" in slurm.model_fields_set and slurm.memory_mib != "none"
    for index, option in enumerate(slurm.options):
        if gives_memory and MEMORY_OPTION.match(option):
            cause = f"{quoted(option)} and `memory_mib` both say how much memory a job has"
            findings.error(("execution", "slurm", "options", index), cause, "Remove one.")
        elif isinstance(slurm.gpus, str) and GPU_REQUEST.match(option):
            cause = f"{quoted(option)} replaces --gpus, so the type in `gpus` would be ignored"
            fix = "Name the type in this option, and give `gpus` the number alone."
            findings.error(("execution", "slurm", "options", index), cause, fix)
        elif GPU_OPTION.match(option) and not slurm.gpus:
            findings.error(
                ("execution", "slurm", "options", index),
                f"{quoted(option)} is for a GPU, but JAX is held to the CPU while `gpus` is 0",
                "Set `gpus`, or remove the option.",
                premises=("gpus",),
            )


def check_statistics(study: Study, findings: Findings, *, complete: bool) -> None:
    for requirement in requirements(study):
        if requirement.corrected is None:
            _report_uncertifiable(study, requirement, findings)
    if not complete:
        return
    _check_sizes(study, findings)
    manifest = study.manifest
    if not (study.contrasts or manifest.contrasts or (manifest.control and findings.errors)):
        for setting in written(manifest.families, ("families",)):
            if setting.key in ("metric", "correction", "margin") and not setting.is_default:
                cause = "this setting acts only on comparisons, and the study plans none"
                findings.error(setting.path, cause, "Remove it, or add an arm and a control.")
    elif study.contrasts and not findings.doubts(["range", "metric", "metrics"]):
        _check_margin(study, findings)
    if not findings.errors:  # any of which may have kept a comparison out
        _check_stopping(study, findings)


def _check_stopping(study: Study, findings: Findings) -> None:
    """Refuse an `until` that could stop no arm, and warn of each arm that it cannot stop."""
    if not (places := study.manifest.stopping_blocks):
        return
    fewest: dict[str, int] = {}  # by arm, the seeds before which it cannot stop
    for design in designs(study):
        contrast = design.contrast
        for arm in ("/".join((contrast.task, *side)) for side in (contrast.arm, contrast.against)):
            fewest[arm] = max(fewest.get(arm, 0), design.seeds_to_settle)
    for path in dict.fromkeys(places.values()):
        arms = [arm for arm in study.stopping_arms if places[arm.block] == path]
        count, compared = len(arms[0].seeds), [fewest[a.name] for a in arms if a.name in fewest]
        if not compared:
            cause = "this setting acts only on comparisons, and none has an arm with these seeds"
            findings.error(path, cause, "Remove it, or add an arm and a control.")
        elif count <= min(compared):
            cause = f"no arm could stop before its {count} seeds, since settling takes "
            cause += f"{min(compared)} or more"
            findings.error(path, cause, "Raise count, which is only the most, or remove this key.")
        elif alone := joined(arm.name for arm in arms if arm.name not in fewest):
            findings.warn(path, f"no comparison can stop {alone}, so all {count:,} seeds will run.")


def _check_margin(study: Study, findings: Findings) -> None:
    if (margin := study.manifest.families.margin) is None:
        return
    path, by_task = ("families", "margin"), isinstance(margin, dict)
    ranged = {each.contrast.task: each for each in designs(study) if each.width}
    if isinstance(margin, dict):
        for task in (task for task in margin if task not in ranged):
            cause = "a margin acts only on a compared task whose metric has a range"
            fix = "Give the task a range and a comparison, or remove its margin."
            if task not in study.manifest.tasks:
                cause, fix = f"there is no task {quoted(task)}", suggest(task, study.manifest.tasks)
            findings.error((*path, task), cause, fix)
    elif not ranged:
        cause = "this setting acts only on a metric with a range, and no compared task has one"
        findings.error(path, cause, "Give a task one, as in `range: [0, 500]`, or remove it.")
    for task, design in ranged.items():
        if design.margin and design.width and design.margin >= design.width:
            cause = f"on {task}, no two means can differ by more than {design.width:g}, the width "
            cause += "of the range"
            fix = "Give the largest difference that would not matter"
            if len(ranged) > 1 and not by_task:
                each = (f"{name}: {(d.width or 0) / 20:g}" for name, d in [*ranged.items()][:6])
                fix += f" on each task, as in `margin: {{{', '.join(each)}}}`"
            findings.error((*path, task) if by_task else path, cause, f"{fix}.")


def _check_folder_names(names: Iterable[tuple[str, KeyPath]], findings: Findings) -> None:
    seen: dict[str, str] = {}
    for name, path in names:
        if WINDOWS_DEVICE.fullmatch(name):
            cause = f"{quoted(name)} is unsafe as a folder name: Windows reserves it"
            findings.error(path, cause, "Choose another name.")
        elif not SAFE_NAME.fullmatch(name):
            fix = "Use up to 64 of A-Z a-z 0-9 _ - . with no . or - first, and no . last."
            findings.error(path, f"{quoted(name)} is unsafe as a folder name", fix)
        elif (other := seen.setdefault(name.lower(), name)) != name:
            cause = f"'{name}' and '{other}' are one folder where case is ignored"
            findings.error(path, cause, "Rename one of them.")


def _check_sizes(study: Study, findings: Findings) -> None:
    sizes, path = study.manifest.families.sizes, ("families", "sizes")
    if sizes is None or findings.doubts(["by"]):
        return
    for name, size in sizes.items():
        if name not in study.families:
            cause = f"the plan has no family {quoted(name)}"
            findings.error((*path, name), cause, suggest(name, study.families))
        elif size != study.families[name]:
            cause = f"the plan has {study.families[name]} profiles in this family, not {size}"
            findings.error((*path, name), cause, "Correct the size, or the seeds and blocks.")
    for name, size in study.families.items():
        if name not in sizes:
            findings.error(path, f"the family '{name}' has no size", f"Add `{name}: {size}`.")


def _report_uncertifiable(study: Study, requirement: Requirement, findings: Findings) -> None:
    threshold, bound = requirement.threshold, study.manifest.families.bound
    episodes = study.manifest.evaluation.episodes

    def suffices(count: int) -> bool:
        delta = requirement.corrected_delta
        needed = successes_to_certify(bound, count, delta, threshold.value, threshold.comparator)
        return needed is not None

    enough = bisect_left(range(MAX_EPISODES + 1), True, lo=episodes, key=suffices)
    fix = "Relax the threshold."
    if enough <= MAX_EPISODES:
        fix = f"Relax it, or raise evaluation.episodes: a perfect policy needs {enough:,}."
    findings.error(
        threshold.path,
        f"{episodes:,} episodes could never certify {threshold.comparator} {threshold.value:g} "
        f"under the corrected {bound} bound",
        fix,
        premises=("episodes", "evaluation", "families", "delta", "bound", "by", "comparator"),
    )
