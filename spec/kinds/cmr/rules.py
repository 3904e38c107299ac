"""Rules for the models, arms and teachers of a CMR study."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from ...errors import closest, suggest
from ...inputs import model_folder
from ...parsing.findings import Findings, KeyPath
from ...phrases import listed, quoted
from ...profile import Arm
from ...settings import is_import_path
from .files import check_files
from .manifest import LEARNERS, CmrManifest, CmrTask
from .method import Cmr
from .method_rules import BARE_PREFILL, method_problems, thinking_problems
from .settings import BUILT_IN_REWARD, CmrSettings, Grpo, Opd

_ONE_PROCESS = "a CMR profile trains in one process, on the CPU or one GPU, never with FSDP"
_SEVERAL_PROCESSES = dict.fromkeys(
    (
        *("fsdp", "fsdp_config", "deepspeed", "ddp", "distributed", "distributed_type"),
        *("device_map", "devices", "num_gpus", "tensor_parallel", "tp_size", "world_size"),
        *("num_processes", "nproc_per_node", "nodes", "nnodes", "num_nodes", "num_machines"),
        *("ntasks", "ntasks_per_node"),
    ),
    (_ONE_PROCESS, "Remove this key. To save memory, set training.layers or training.lora_rank."),
)

REFUSED_KEYS = _SEVERAL_PROCESSES | {
    "teacher": ("only opd has a teacher", "Put it under learners.opd, or a variant's learner.")
}

_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?", re.ASCII)
_SEVERAL_OPTION = re.compile(
    r"--(gpus-per-[a-z]*=(.*:)?|ntasks-per-[a-z]*=|(gres|tres-[a-z-]+)=.*\bgpu[:=](.*[:=])?)"
    r"([2-9]|[1-9][0-9]+)(,|$)"
)


def check_tasks(manifest: CmrManifest, findings: Findings) -> None:
    for name, task in manifest.tasks.items():
        path = ("tasks", name)
        if task.reward != BUILT_IN_REWARD and not is_import_path(task.reward):
            cause = f"{quoted(task.reward)} is not {BUILT_IN_REWARD} or of the form module:function"
            match = closest(task.reward, [BUILT_IN_REWARD])
            fix = f"Did you mean '{match}'?" if match else "Write it as in `my_rewards:score`."
            findings.error((*path, "reward"), cause, fix)
        for family, twins in task.twins.items():
            if twins.prefill is not None and twins.decision_token is None:
                findings.error((*path, "twins", family, "prefill"), *BARE_PREFILL)
        for keys, cause, fix in thinking_problems(task.chat_template_kwargs):
            findings.error((*path, *keys), cause, fix)
        if "enable_thinking" not in task.chat_template_kwargs:
            cause = "these replace the default, and some templates think unless told not to"
            findings.error((*path, "chat_template_kwargs"), cause, "Add `enable_thinking: false`.")
    for name, variant in manifest.variants.items():
        for keys, cause, fix in method_problems(variant.cmr):
            findings.error(
                ("variants", name, "cmr", *keys), cause, fix, premises=("families", "target")
            )
    if manifest.families.bound != "clopper_pearson":
        cause = "no profile would act on this setting: drift gets a paired t interval"
        findings.error(("families", "bound"), cause, "Remove it.")
    _check_slurm(manifest, findings)


def check_arm(settings: CmrSettings, origins: Mapping[str, KeyPath], findings: Findings) -> None:
    if isinstance(settings.learner, Grpo) and settings.training.samples_per_prompt == 1:
        cause = "grpo ranks a prompt's samples against each other, so one teaches it nothing"
        findings.error(origins["training.samples_per_prompt"], cause, "Use 2 or more.")
    if isinstance(settings.learner, Opd) and settings.teacher is None:
        findings.error(
            origins["learner.teacher"],
            "opd has no teacher",
            "Name a model, a folder or an arm, as in `opd: {teacher: {variant: plain}}`.",
            premises=("teacher", "opd"),
        )


def check_plan(
    manifest: CmrManifest, arms: Sequence[Arm], base: Path, findings: Findings, complete: bool
) -> None:
    arms = [arm for arm in arms if arm.stage == "full"]
    crossed = list(dict.fromkeys((arm.task, arm.variant) for arm in arms))
    for name, task in manifest.tasks.items():
        _check_model(task.model, base, ("tasks", name, "model"), findings)
        if task.revision is not None and model_folder(task.model, base):
            cause = "no profile would act on this setting, as the model is a folder"
            findings.error(("tasks", name, "revision"), cause, "Remove it.")
    for task, variant in crossed:
        if (cmr := manifest.variants[variant].cmr).enabled:
            _check_agreement(
                cmr, ("variants", variant, "cmr"), task, manifest.tasks[task], findings
            )
    _check_teachers(manifest, arms, base, findings, complete=complete)
    check_files(manifest, crossed, base, findings)


def _check_model(model: str, base: Path, path: KeyPath, findings: Findings) -> None:
    if folder := model_folder(model, base):
        if not os.path.isfile(folder / "config.json"):  # noqa: PTH113 (this never raises)
            cause = f"the folder {quoted(model)} has no config.json"
            findings.error(path, cause, "Name a folder that a model's save_pretrained wrote.")
    elif not _HUB_NAME.fullmatch(model):
        cause = f"{quoted(model)} is neither a folder nor a name on the Hugging Face Hub"
        findings.error(path, cause, "Write OWNER/NAME, or a path from the manifest's folder.")


def _check_agreement(cmr: Cmr, path: KeyPath, name: str, task: CmrTask, findings: Findings) -> None:
    """Check that the margin which CMR holds is the one that is measured under the same name."""
    kwargs = (cmr.chat_template_kwargs, task.chat_template_kwargs)
    if kwargs[0] != kwargs[1] and not any(any(thinking_problems(each)) for each in kwargs):
        findings.error(
            (*path, "chat_template_kwargs"),
            f"chat_template_kwargs differ from those of the task {name}, so CMR would hold "
            "another margin than the one measured",
            "Write the same in both.",
            premises=["chat_template_kwargs"],
        )
    for family in cmr.families:
        measured, place = task.twins.get(family), f"tasks.{name}.twins.{family}"
        if measured is None:
            findings.warn(
                (*path, "families", family),
                f"the task {name} has no twins of this name, so nothing shows that it is held.",
            )
            continue
        held, declared = cmr.decision_of(family), measured.decision
        # Only the tokenizer knows whether a named token is the template's own.
        tokens_differ = held.tokens and declared.tokens and held.tokens != declared.tokens
        if tokens_differ or (held.prefill or "") != (declared.prefill or ""):
            keys = ("decision_tokens", family) if family in cmr.decision_tokens else ()
            keys = keys if tokens_differ else ("prefills", family)
            findings.error(
                (*path, *(keys or ("decision_token",))),
                f"the family {quoted(family)} is held at {held}, but {place} is measured at "
                f"{declared}",
                "Give both the same tokens and prefill.",
                premises=("decision_token", "decision_tokens", "prefills", "twins"),
            )
        if (family in cmr.pos_only) != measured.pos_only:
            sides = ("both sides", "its positive side")
            findings.error(
                (*path, "pos_only"),
                f"the family {quoted(family)} is held on {sides[family in cmr.pos_only]}, but "
                f"{place} is measured on {sides[measured.pos_only]}",
                "Make it pos_only in both places, or in neither.",
                premises=("pos_only", "twins"),
            )


def _check_teachers(
    manifest: CmrManifest, arms: Sequence[Arm], base: Path, findings: Findings, *, complete: bool
) -> None:
    block_of: dict[tuple[str, str, str], dict[int, str]] = {}  # by arm and seed, so far
    for arm in arms:
        assert isinstance(arm.settings, CmrSettings)
        path: KeyPath = ("learners", "opd", "teacher")
        if "teacher" in manifest.variants[arm.variant].learner.model_fields_set:
            path = ("variants", arm.variant, "learner", "teacher")
        teacher = arm.settings.teacher
        if isinstance(teacher, str):
            _check_model(teacher, base, path, findings)
        elif teacher and teacher.learner not in LEARNERS:
            cause = f"unknown learner {quoted(teacher.learner)}"
            findings.error((*path, "learner"), cause, suggest(teacher.learner, LEARNERS))
        elif teacher and teacher.variant not in manifest.variants:
            cause = f"unknown variant {quoted(teacher.variant)}"
            findings.error((*path, "variant"), cause, suggest(teacher.variant, manifest.variants))
        elif teacher and complete:
            blocks = block_of.get((arm.task, teacher.learner, teacher.variant), {})
            if missing := [seed for seed in arm.seeds if blocks.get(seed, arm.block) == arm.block]:
                findings.error(
                    path,
                    f"no block before '{arm.block}' runs the teacher, {arm.task}/{teacher.learner}/"
                    f"{teacher.variant}, on seeds {listed(missing)}",
                    "Put it in an earlier block, as in `blocks: [{name: rl, learners: [grpo]}, "
                    "{name: distil, learners: [opd]}]`.",
                    premises=("variant",),
                )
        planned = block_of.setdefault((arm.task, arm.learner, arm.variant), {})
        planned.update(dict.fromkeys(arm.seeds, arm.block))


def _check_slurm(manifest: CmrManifest, findings: Findings) -> None:
    slurm, path = manifest.execution.slurm, ("execution", "slurm")
    on_gpu = [name for name, task in manifest.tasks.items() if task.device == "cuda"]
    gpus = slurm.gpu_count if slurm else 0
    if gpus > 1:
        findings.error(
            (*path, "gpus"), _ONE_PROCESS, "Ask for 1; max_active runs jobs side by side."
        )
    elif gpus and not on_gpu:
        cause = "no profile would use this GPU, as no task has `device: cuda`"
        findings.error((*path, "gpus"), cause, "Set the device, or remove it.", premises=["device"])
    elif on_gpu and not gpus and (slurm or manifest.execution.executor == "slurm"):
        cause, fix = "Slurm's jobs would have no GPU", "Set `execution.slurm.gpus: 1`."
        findings.error(("tasks", on_gpu[0], "device"), cause, fix, premises=["gpus"])
    for index, option in enumerate(slurm.options if slurm else ()):
        if _SEVERAL_OPTION.match(option):
            findings.error((*path, "options", index), _ONE_PROCESS, "Remove this option.")
