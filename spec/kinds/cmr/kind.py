"""The CMR kind: when its settings act, what it reads and shares, and what it returns."""

from collections.abc import Iterator, Mapping
from typing import Any

from ...inputs import COMMIT, Input
from ...planning.activity import Condition, equals
from ...planning.shared import Need
from ..kind import Kind, Measure, Roles
from .costs import resources, rough_seconds
from .manifest import CmrManifest, CmrTask
from .method import Cmr, Refinements
from .plan import plan_tables
from .rules import REFUSED_KEYS, check_arm, check_plan, check_tasks
from .settings import BUILT_IN_REWARD, CmrSettings

_CMR = equals("cmr.enabled", True)
_TARGET = equals("cmr.mode", "target")
_SEVERAL = Condition("cmr.families", lambda names: len(names or ()) > 1, "with several families")


def _some_family_outside(key: str, text: str) -> Condition:
    def holds(named: Mapping[str, Any] | None, families: Mapping[str, str] | None) -> bool:
        return not families or any(name not in (named or ()) for name in families)

    return Condition(key, holds, text, also=("cmr.families",))


CONDITIONS = {
    **{f"cmr.{key}": (_CMR,) for key in Cmr.model_fields if key != "enabled"},
    **{f"refinements.{key}": (_CMR,) for key in Refinements.model_fields},
    "cmr.decision_token": (
        _CMR,
        _some_family_outside("cmr.decision_tokens", "with a family outside decision_tokens"),
    ),
    "cmr.target": (_CMR, _TARGET),
    "cmr.gain": (_CMR, _TARGET),
    "cmr.min_residual": (_CMR, _SEVERAL),
    "refinements.feedback": (
        _CMR,
        _some_family_outside("cmr.target", "with a family that has no target"),
    ),
}

_TOLERANCES = {"twins": {"__all__": {"tolerance"}}}
_OF_TASK = tuple(key for key in CmrTask.model_fields if key not in ("budget", "range", "training"))


def measures(manifest: CmrManifest, name: str) -> dict[str, Measure]:
    task, compared = manifest.tasks[name], manifest.families.metric
    known = {
        "abs_drift": Measure(lower_is_better=True),
        "skill": Measure(range=(0, 1) if task.reward == BUILT_IN_REWARD else None),
        "auc": Measure(range=(0, 1)),
    }
    return known | {compared: known[compared]._replace(range=task.range or known[compared].range)}


def needs(settings: CmrSettings) -> list[Need]:
    start = Need(
        "start",
        settings.warmup.steps if settings.warmup else 1,
        of_task={key: True for key in _OF_TASK if key != "prompts"} | {"evaluation": {"samples"}},
        of_arm={"training": {"layers", "lora_rank", "max_new_tokens", "temperature", "bf16"}},
        ignored=_TOLERANCES,
        per_seed=False,
    )
    return [start]


def earlier_arms(settings: CmrSettings) -> dict[str, tuple[str, str]]:
    arm = settings.teacher_arm
    return {"teacher": (arm.learner, arm.variant)} if arm else {}


def inputs(settings: CmrSettings) -> Iterator[Input]:
    yield Input("model", settings.model, "model", settings.revision)
    if isinstance(teacher := settings.teacher, str):
        revision = settings.revision if teacher == settings.model else None
        yield Input("learner.teacher", teacher, "model", revision)
    if settings.chat_template is not None:
        yield Input("chat_template", settings.chat_template, "text")
    yield Input("prompts", settings.prompts, "rows")
    yield Input("held_out_prompts", settings.held_out_prompts, "rows")
    if settings.warmup:
        yield Input("warmup.data", settings.warmup.data, "rows")
    for name, family in settings.twins.items():
        yield Input(f"twins.{name}.held_out", family.held_out, "rows")
    for name, file in settings.cmr.families.items():
        yield Input(f"cmr.families.{name}", file, "rows")


def as_pinned(settings: CmrSettings, pins: Mapping[str, str]) -> CmrSettings:
    _, on_hub, commit = pins.get("model", "").partition(COMMIT)
    return settings.model_copy(update={"revision": commit}) if on_hub else settings


def is_outcome(settings: CmrSettings, outcome: dict[str, Any]) -> bool:
    keys = {"steps", "train_seconds", "eval_seconds", "families", "skill", "reward", "opening"}
    if not outcome.keys() >= keys | {"curve", "diagnostics"}:
        return False
    families = outcome["families"]
    return families.keys() == settings.twins.keys() and all(
        len(each["start"]["pos"]) == len(each["end"]["pos"]) > 0 for each in families.values()
    )


CMR = Kind(
    manifest=CmrManifest,
    settings=CmrSettings,
    conditions=CONDITIONS,
    unmatched=("cmr", "refinements"),
    refused_keys=REFUSED_KEYS,
    check_tasks=check_tasks,
    check_arm=check_arm,
    check_plan=check_plan,
    starter_folders=("tool-calls",),
    rough_seconds=rough_seconds,
    measures=measures,
    plan_tables=plan_tables,
    needs=needs,
    earlier_arms=earlier_arms,
    roles=Roles(
        evaluation=("evaluation", "twins", "held_out_prompts"),
        neither=lambda _: _TOLERANCES | {"training": {"gradient_checkpointing"}},
        code=("reward",),
        in_training=lambda _: ("evaluation.points",),
        thresholds=("twins.*.tolerance",),
        modules=("spec.kinds.cmr", "spec.chats"),
        ordered=("cmr.families",),
    ),
    inputs=inputs,
    is_outcome=is_outcome,
    resources=resources,
    modules=("torch", "transformers", "huggingface_hub", "peft", "safetensors"),
    deep_case=lambda settings: (
        settings.cmr.model_dump_json(
            include={"families", "decision_token", "decision_tokens", "prefills"}
        ),
        settings.cmr.pos_only,
        settings.teacher,
        settings.training.layers,
        settings.training.lora_rank,
        settings.training.max_new_tokens,
    ),
    as_pinned=as_pinned,
    checked_before_run=True,
    no_policy="This is a language model. Open the profile's weights folder with transformers' "
    "from_pretrained.",
)
