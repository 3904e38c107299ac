"""How a CMR manifest becomes the settings of its arms."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from ...inputs import COMMIT, Input
from ...planning.activity import Condition, Values, equals, learner_gates
from ...planning.shared import Need
from ..kind import Kind, Roles
from ..parts import group, matched_keys, restorer, written_for
from .costs import resources, rough_seconds
from .manifest import LEARNERS, CmrManifest, Task
from .method import Cmr, Refinements
from .plan import plan_tables
from .rules import REFUSED_KEYS, check_arm, check_study, check_tasks
from .settings import CmrSettings, LmTraining, Opd

_CMR = equals("cmr.enabled", True)
_TARGET = equals("cmr.mode", "target")
_SEVERAL = Condition("cmr.families", lambda names: len(names or ()) > 1, "with several families")


def _some_family_outside(key: str, text: str) -> Condition:
    def holds(named: Mapping[str, Any] | None, families: Mapping[str, str] | None) -> bool:
        return not families or any(name not in (named or ()) for name in families)

    return Condition(key, holds, text, also=("cmr.families",))


GATES = learner_gates(
    {"opd": ("learner.teacher",)},
    {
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
    },
)

_TOLERANCES = {"twins": {"__all__": {"tolerance"}}}
_OF_TASK = tuple(key for key in Task.model_fields if key not in ("budget", "training"))


def build_settings(manifest: CmrManifest, task: str, values: Values) -> CmrSettings:
    declared = manifest.tasks[task]
    groups = {
        "training": LmTraining,
        "learner": LEARNERS[values["learner"]],
        "cmr": Cmr,
        "refinements": Refinements,
    }
    # Each value is valid already, and the rules see to their combinations.
    return CmrSettings.model_construct(
        **{key: getattr(declared, key) for key in _OF_TASK},
        **{name: model(**group(values, name, model)) for name, model in groups.items()},
        evaluation=manifest.evaluation,
    )


def needs(settings: CmrSettings) -> list[Need]:
    start = Need(
        "start",
        settings.warmup.steps if settings.warmup else 1,
        of_task={key: True for key in _OF_TASK if key != "prompts"} | {"evaluation": {"samples"}},
        of_arm={"training": {"layers", "lora_rank", "max_new_tokens", "temperature"}},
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
    learners=tuple(LEARNERS),
    gates=GATES,
    matched_keys=matched_keys(LmTraining, Opd),
    refused_keys=REFUSED_KEYS,
    check_tasks=check_tasks,
    base_settings=partial(written_for, gates=GATES),
    check_arm=check_arm,
    check_study=check_study,
    starter_folders=("tool-calls",),
    build_settings=build_settings,
    restore_settings=restorer(CmrSettings, LEARNERS),
    pilot_settings=lambda settings, _: settings,  # so that pilots share the profiles' start
    round_budget=lambda _, budget: budget,
    rough_seconds=rough_seconds,
    plan_tables=plan_tables,
    needs=needs,
    earlier_arms=earlier_arms,
    roles=Roles(
        evaluation=("evaluation", "twins", "held_out_prompts"),
        neither=lambda _: _TOLERANCES,
        code=("reward",),
        in_training=("evaluation.points",),
        thresholds=("twins.*.tolerance",),
        modules=("spec.kinds.cmr", "spec.chats"),
        ordered=("cmr.families",),
    ),
    inputs=inputs,
    is_outcome=is_outcome,
    resources=resources,
    modules=("torch", "transformers", "huggingface_hub", "peft", "safetensors"),
    deep_case=lambda settings: (
        settings.cmr.model_dump_json(include={"families", "decision_token", "decision_tokens"}),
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
