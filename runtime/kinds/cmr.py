"""A CMR profile: post-train a language model from its task's start, and measure its decisions."""

import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from transformers import AutoTokenizer
from transformers.utils.logging import disable_progress_bar

from ...spec.errors import InputError
from ...spec.inputs import model_folder
from ...spec.kinds.cmr.settings import CmrSettings, LmTraining, TeacherArm
from ...spec.profile import Profile
from ..cmr.reader import LogitModel
from ..cmr.rejection import CommonModeRejection
from ..cmr.training.data import TokenizedData
from ..cmr.training.loop import EvalHook, train
from ..cmr.training.losses import Reference, Wanted, other_model
from ..cmr.training.measuring import behaviour, curve_of, twin_margins
from ..cmr.training.optimiser import Optimiser, Purpose, random_numbers
from ..cmr.training.sampling import Sampler
from ..cmr.training.student import Source, Student, Weights, load_model
from ..cmr.training.trainers import OnPolicy, Supervised
from ..cmr.tree import Tokens
from .workspace import Workspace

WEIGHTS = "weights"

# A worker keeps its model, and what its frozen layers have computed, for the next profile.
_kept: dict[tuple[Any, ...], Student] = {}


def check(settings: CmrSettings, base: Path) -> list[str]:
    """Make every refusal that needs the tokenizer."""
    material = TokenizedData(settings, base, _source(settings.model, settings.revision, base))
    material.demonstrations()
    cmr = settings.cmr
    for name, path in cmr.families.items() if cmr.enabled else ():
        material.family(path, cmr.token_of(name), pos_only=name in cmr.pos_only)
    if isinstance(settings.teacher, str):
        tokenizer = _source(settings.teacher, None, base).load(AutoTokenizer)
        if tokenizer.get_vocab() != material.tokenizer.get_vocab():
            raise InputError(
                f"The teacher {settings.teacher} has another vocabulary than {settings.model}, so "
                "their tokens cannot be compared. Choose a teacher of the same family."
            )
    return material.warnings()


class _Arm:
    def __init__(self, profile: Profile, workspace: Workspace) -> None:
        disable_progress_bar()
        self.settings = settings = cast(CmrSettings, profile.settings)
        self.workspace, training = workspace, settings.training
        if settings.device == "cuda" and not torch.cuda.is_available():
            raise InputError("The task has device: cuda, but torch finds no GPU on this machine.")
        source = self.source(settings.model)
        self.material = TokenizedData(settings, workspace.base, source)
        self.trains = [training.layers, training.lora_rank]
        key = (source, settings.device, training.layers, training.lora_rank)
        if key not in _kept:
            _kept.clear()  # first, since two models may not fit
            _kept[key] = Student(*key)
        self.student = _kept[key]
        self.reader = self.student.reader()
        self.sampler = Sampler(
            self.reader, self.material.stop_tokens, training.max_new_tokens, training.temperature
        )

    def source(self, model: str) -> Source:
        return _source(model, self.workspace.revision_of(model), self.workspace.base)

    def behaviour(self, seed: int) -> dict[str, Any]:
        rng = random_numbers(seed, Purpose.EVALUATION)
        return behaviour(self.sampler, self.material, self.settings.evaluation.samples, rng)

    def save(self, start: Path | None) -> None:
        with self.workspace.write_folder(WEIGHTS) as folder:
            self.student.save(folder, start=start)
            self.material.tokenizer.save_pretrained(folder)

    def acting_as(self, weights: Weights) -> Reference:
        def logits(sequences: Sequence[Tokens], wanted: Wanted) -> torch.Tensor:
            with self.student.acting_as(weights):
                return self.reader.logits_at(sequences, wanted)

        return logits

    def teacher(self) -> Reference | None:
        """Leaves the student's weights undefined."""
        if (teacher := self.settings.teacher) is None:
            return None
        if isinstance(teacher, TeacherArm):
            folder = self.workspace.folder_of("teacher") / WEIGHTS
            if self.workspace.load_shared("teacher")["trains"] == self.trains:
                self.student.load(folder)
                return self.acting_as(self.student.copy())
            source = Source(str(folder), None)
        else:
            source = self.source(teacher)
        width = self.student.model.get_output_embeddings().weight.shape[0]
        return other_model(LogitModel(load_model(source, self.settings.device)), width)

    def rejection(self, seed: int) -> CommonModeRejection | None:
        if not self.settings.cmr.enabled:
            return None
        return CommonModeRejection(
            self.student.model,
            self.material.tokenizer,
            self.settings.cmr,
            refinements=self.settings.refinements,
            seed=seed,
            base=self.workspace.base,
            reader=self.reader,
        )


def prepare(name: str, profile: Profile, workspace: Workspace) -> dict[str, Any]:
    """The start that a task's arms share: warmed up if the task asks for it, and measured."""
    _kept.clear()  # that one has been trained
    arm, began = _Arm(profile, workspace), time.perf_counter()
    if is_trained := workspace.load_checkpoint(final=True) is not None:
        arm.student.load(workspace.folder / WEIGHTS)
    elif warmup := arm.settings.warmup:
        demonstrations = arm.material.demonstrations()
        arm.reader.remember([example.context for example in demonstrations])
        optimiser = Optimiser(arm.student, LmTraining(lr=warmup.lr, anneal_lr=True), warmup.steps)
        trainer = Supervised(arm.reader, demonstrations, warmup)
        train(optimiser, trainer.backward, workspace)
    train_seconds = time.perf_counter() - began
    measured = {"margins": twin_margins(arm.reader, arm.material)} | arm.behaviour(seed=0)
    if not is_trained:
        arm.save(start=None)
    workspace.save_checkpoint(measured, final=True)
    eval_seconds = time.perf_counter() - began - train_seconds
    return {"train_seconds": train_seconds, "eval_seconds": eval_seconds}


def run(profile: Profile, workspace: Workspace) -> dict[str, Any]:
    arm, start = _Arm(profile, workspace), workspace.load_shared("start")
    steps, count, twins = profile.steps, arm.settings.evaluation.points, arm.settings.twins
    watch = EvalHook(
        measure=partial(twin_margins, arm.reader, arm.material),
        after=sorted({-(-steps * point // count) for point in range(1, count + 1)}),
        subjects=(
            {
                name: [
                    profile.pins.get(f"twins.{name}.held_out"),
                    each.decision_token,
                    each.pos_only,
                ]
                for name, each in twins.items()
            },
            start["fingerprint"],  # as release 0.1.0 named it
        ),
    )
    trained = workspace.load_checkpoint(final=True)
    if trained:
        arm.student.load(workspace.folder / WEIGHTS)
        if not watch.is_that_of(trained):  # other twins, of which only the end can be measured now
            trained["points"] = {steps: watch.measure()}
    else:
        trained = _post_train(arm, profile, watch)
        workspace.save_checkpoint(trained, final=True)
    began = time.perf_counter()
    end = arm.behaviour(profile.seed)
    log, points = trained["log"], trained["points"]
    margins = [start["margins"], *points.values()]
    names = dict.fromkeys(name for figures in log for name in figures)
    return {
        "steps": profile.steps,
        "train_seconds": trained["train_seconds"],
        "eval_seconds": trained["eval_seconds"] + time.perf_counter() - began,
        "device": arm.settings.device,
        "families": {
            name: {"start": margins[0][name], "end": margins[-1][name]} for name in margins[0]
        },
        **{key: {"start": start[key], "end": end[key]} for key in end},
        "curve": {
            "steps": [0, *points],
            "families": curve_of(margins, arm.material),
            "training_reward": [figures["reward"] for figures in log],
        },
        "diagnostics": {
            name: float(np.mean([figures[name] for figures in log if name in figures]))
            for name in names
        },
    }


def _post_train(arm: _Arm, profile: Profile, watch: EvalHook) -> dict[str, Any]:
    settings, workspace = arm.settings, arm.workspace
    start, teacher = workspace.folder_of("start") / WEIGHTS, arm.teacher()
    arm.student.load(start)
    anchor = arm.acting_as(arm.student.copy()) if settings.training.kl else None
    for family in arm.material.measured.values():  # first, so that all arms read them alike
        arm.reader.remember(family.sides)
    trainer = OnPolicy(arm.sampler, arm.material, settings.training, profile.seed, teacher, anchor)
    optimiser = Optimiser(
        arm.student, settings.training, profile.steps, arm.rejection(profile.seed)
    )
    history = train(optimiser, trainer.backward, workspace, watch)
    arm.save(start)
    return history | {"trains": arm.trains, "watched": watch.identity}


def _source(model: str, revision: str | None, base: Path) -> Source:
    folder = model_folder(model, base)
    return Source(str(folder), None) if folder else Source(model, revision)
