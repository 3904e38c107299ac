"""A CMR profile: post-train a language model from its task's start, and measure its decisions."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from transformers import AutoTokenizer
from transformers.utils.logging import disable_progress_bar

from ...spec.errors import InputError
from ...spec.inputs import model_folder
from ...spec.kinds.cmr.settings import CmrSettings, LmTraining, TeacherArm, Warmup
from ...spec.profile import Profile
from ..cmr.logit_model import LogitModel
from ..cmr.rejection import CommonModeRejection
from ..cmr.training.data import TokenizedData
from ..cmr.training.loop import EvalHook, StudentOptimiser, train
from ..cmr.training.measuring import margin_curves, measure_behaviour, twin_margins
from ..cmr.training.sampling import Sampler
from ..cmr.training.student import ModelSource, Student, Weights, load_model
from ..cmr.training.trainers import (
    OnPolicy,
    Positions,
    RandomStream,
    ReferenceLogits,
    Supervised,
    random_numbers,
    resized_logits,
)
from ..cmr.tree import Tokens
from .workspace import Workspace

WEIGHTS = "weights"

# A worker keeps its model, and what its frozen layers have computed, for the next profile.
_students: dict[tuple[Any, ...], Student] = {}


def check(settings: CmrSettings, base: Path) -> list[str]:
    """Run the checks that need the tokenizer. Returns warnings, or raises InputError."""
    data = TokenizedData(settings, base, _source(settings.model, settings.revision, base))
    data.demonstrations()
    data.check_held_twins()
    if isinstance(settings.teacher, str):
        tokenizer = _source(settings.teacher, None, base).load(AutoTokenizer)
        if tokenizer.get_vocab() != data.tokenizer.get_vocab():
            raise InputError(
                f"The teacher {settings.teacher} has another vocabulary than {settings.model}, so "
                "their tokens cannot be compared. Choose a teacher of the same family."
            )
    return data.warnings()


class _LoadedProfile:
    """A profile's tokenized data, model and sampler, ready to train or measure."""

    def __init__(self, profile: Profile, workspace: Workspace) -> None:
        disable_progress_bar()
        self.settings = settings = cast(CmrSettings, profile.settings)
        self.workspace, training = workspace, settings.training
        if settings.device == "cuda" and not torch.cuda.is_available():
            raise InputError("The task has device: cuda, but torch finds no GPU on this machine.")
        if settings.device == "cuda" and training.bf16 and not torch.cuda.is_bf16_supported(False):
            raise InputError(f"{torch.cuda.get_device_name()} has no bf16. Remove training.bf16.")
        source = self.source(settings.model)
        self.data = TokenizedData(settings, workspace.base, source)
        self.trained_part = [training.layers, training.lora_rank]
        key = (source, settings.device, training.layers, training.lora_rank)
        if key not in _students:
            _students.clear()  # first, since two models may not fit
            _students[key] = Student(*key)
        self.student = _students[key]
        self.lm = self.student.logit_model(training)
        self.sampler = Sampler(
            self.lm, self.data.stop_tokens, training.max_new_tokens, training.temperature
        )

    def source(self, model: str) -> ModelSource:
        return _source(model, self.workspace.revision_of(model), self.workspace.base)

    def warm_up(self, warmup: Warmup) -> None:
        demonstrations = self.data.demonstrations()
        self.lm.expect_reuse([example.context for example in demonstrations])
        training = LmTraining(lr=warmup.lr, anneal_lr=True)
        optimiser = StudentOptimiser(self.student, training, warmup.steps)
        trainer = Supervised(self.lm, demonstrations, warmup)
        train(optimiser, trainer.backward, self.workspace)

    def post_train(self, profile: Profile, hook: EvalHook) -> dict[str, Any]:
        """Train from the start's weights and save the result. Returns the final checkpoint."""
        settings, workspace = self.settings, self.workspace
        start, teacher = workspace.folder_of("start") / WEIGHTS, self.teacher()
        self.student.load(start)
        anchor = self.with_weights(self.student.copy()) if settings.training.kl else None
        for family in self.data.held_out_twins.values():  # first, so all arms batch them alike
            self.lm.expect_reuse(family.sides)
        trainer = OnPolicy(
            self.sampler, self.data, settings.training, profile.seed, teacher, anchor
        )
        optimiser = StudentOptimiser(
            self.student, settings.training, profile.steps, self.rejection(profile.seed)
        )
        history = train(optimiser, trainer.backward, workspace, hook)
        self.save(start)
        return history | {"trains": self.trained_part, "watched": hook.identity}

    def measure_behaviour(self, seed: int) -> dict[str, Any]:
        rng = random_numbers(seed, RandomStream.EVALUATION)
        return measure_behaviour(self.sampler, self.data, self.settings.evaluation.samples, rng)

    def save(self, start: Path | None) -> None:
        with self.workspace.write_folder(WEIGHTS) as folder:
            self.student.save(folder, start=start)
            self.data.tokenizer.save_pretrained(folder)

    def with_weights(self, weights: Weights) -> ReferenceLogits:
        def logits(sequences: Sequence[Tokens], positions: Positions) -> torch.Tensor:
            with self.student.with_weights(weights):
                return self.lm.logits_at(sequences, positions)

        return logits

    def teacher(self) -> ReferenceLogits | None:
        """The teacher's logits, if any. May overwrite the student's weights: load them after."""
        if (teacher := self.settings.teacher) is None:
            return None
        if isinstance(teacher, TeacherArm):
            folder = self.workspace.folder_of("teacher") / WEIGHTS
            if self.workspace.load_shared("teacher")["trains"] == self.trained_part:
                self.student.load(folder)
                return self.with_weights(self.student.copy())
            source = ModelSource(str(folder), None)
        else:
            source = self.source(teacher)
        model = load_model(source, self.settings.device)
        lm = LogitModel(model, bf16=self.settings.training.bf16)
        return resized_logits(lm, self.lm.vocabulary)

    def rejection(self, seed: int) -> CommonModeRejection | None:
        if not self.settings.cmr.enabled:
            return None
        return CommonModeRejection(
            self.student.model,
            self.data.tokenizer,
            self.settings.cmr,
            refinements=self.settings.refinements,
            seed=seed,
            base=self.workspace.base,
            logit_model=self.lm,
        )


@contextmanager
def _explaining_memory() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise InputError(
            f"The GPU ran out of memory with {torch.cuda.memory_allocated() / 2**30:.1f} GiB in "
            "use. A trained parameter takes 16 bytes, and 4 more for each CMR family, teacher and "
            "KL anchor. Train fewer with training.layers or training.lora_rank, do not set "
            "training.gradient_checkpointing to false, or use a larger GPU."
        ) from error


@_explaining_memory()
def prepare(name: str, profile: Profile, workspace: Workspace) -> dict[str, Any]:
    """Build the `start` stage that a task's arms share: the warmed-up model and its measures."""
    _students.clear()  # a cached model has been trained, and the start needs the original weights
    loaded, began = _LoadedProfile(profile, workspace), time.perf_counter()
    if is_trained := workspace.load_checkpoint(final=True) is not None:
        loaded.student.load(workspace.folder / WEIGHTS)
    elif warmup := loaded.settings.warmup:
        loaded.warm_up(warmup)
    train_seconds = time.perf_counter() - began
    measured = {"margins": twin_margins(loaded.lm, loaded.data)} | loaded.measure_behaviour(seed=0)
    if not is_trained:
        loaded.save(start=None)
    workspace.save_checkpoint(measured, final=True)
    eval_seconds = time.perf_counter() - began - train_seconds
    return {"train_seconds": train_seconds, "eval_seconds": eval_seconds}


@_explaining_memory()
def run(profile: Profile, workspace: Workspace) -> dict[str, Any]:
    """Train the profile, unless its final checkpoint exists, and return its raw measurements."""
    loaded, start = _LoadedProfile(profile, workspace), workspace.load_shared("start")
    steps, count = profile.steps, loaded.settings.evaluation.points
    twins = loaded.data.held_out_twins
    twins_id = {
        name: [profile.pins.get(f"twins.{name}.held_out"), *each.point.spellings, each.pos_only]
        for name, each in twins.items()
    }
    hook = EvalHook(
        measure=partial(twin_margins, loaded.lm, loaded.data),
        after=sorted({-(-steps * point // count) for point in range(1, count + 1)}),
        data_ids=(twins_id, start["fingerprint"]),  # release 0.1.0 stored the second
    )
    trained = workspace.load_checkpoint(final=True)
    if trained:
        loaded.student.load(workspace.folder / WEIGHTS)
        if not hook.matches(trained):  # the twins changed, and only the final weights are left
            trained["points"] = {steps: hook.measure()}
    else:
        trained = loaded.post_train(profile, hook)
        workspace.save_checkpoint(trained, final=True)
    began = time.perf_counter()
    end = loaded.measure_behaviour(profile.seed)
    log, points = trained["log"], trained["points"]
    margins = [start["margins"], *points.values()]
    names = dict.fromkeys(name for metrics in log for name in metrics)
    return {
        "steps": profile.steps,
        "train_seconds": trained["train_seconds"],
        "eval_seconds": trained["eval_seconds"] + time.perf_counter() - began,
        "device": loaded.settings.device,
        "decisions": {name: each.point.to_record() for name, each in twins.items()},
        "skill_forced": loaded.data.skill_forced,
        "families": {
            name: {"start": margins[0][name], "end": margins[-1][name]} for name in margins[0]
        },
        **{key: {"start": start[key], "end": end[key]} for key in end},
        "curve": {
            "steps": [0, *points],
            "families": margin_curves(margins, loaded.data),
            "training_reward": [metrics["reward"] for metrics in log],
        },
        "diagnostics": {
            name: float(np.mean([metrics[name] for metrics in log if name in metrics]))
            for name in names
        },
    }


def _source(model: str, revision: str | None, base: Path) -> ModelSource:
    folder = model_folder(model, base)
    return ModelSource(str(folder), None) if folder else ModelSource(model, revision)
