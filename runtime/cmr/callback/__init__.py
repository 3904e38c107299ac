"""Common-Mode Rejection in the transformers `Trainer`, and so in TRL's trainers."""

import inspect
from collections.abc import Mapping
from functools import partial
from os import PathLike
from pathlib import Path
from statistics import fmean
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch.nn.utils import clip_grad_norm_
from transformers import Trainer, TrainerCallback, TrainerControl, TrainerState, TrainingArguments
from transformers.trainer_jit_checkpoint import JITCheckpointCallback
from transformers.trainer_utils import PREFIX_CHECKPOINT_DIR

from ....spec.chats import read_twins
from ....spec.errors import InputError
from ....spec.kinds.cmr.method import Cmr, Refinements
from ..parameters import require_fp32, require_one_device
from ..rejection import (
    MEASURE_EVERY,
    CommonModeRejection,
    TwinFiles,
    checked_held_out,
    checked_settings,
)
from .prompts import TrainerPrompts

STATE_FILE = "cmr_state.safetensors"


class CmrCallback(TrainerCallback):
    """Applies `CommonModeRejection` around each optimiser step, and logs its metrics.

    Args:
        config, refinements, held_out, base: As for `CommonModeRejection`, with the Trainer's seed.
        measure_every: The steps between logs of the held-out twins. The last log has them too.
        tokenizer: By default the Trainer's `processing_class`.
        resume_from: The checkpoint that training resumes from, if it lies outside `output_dir`.
    """

    cmr: CommonModeRejection  # from the start of training

    def __init__(
        self,
        config: Cmr | Mapping[str, Any],
        *,
        refinements: Refinements | Mapping[str, Any] | None = None,
        held_out: TwinFiles | None = None,
        measure_every: int | None = MEASURE_EVERY,
        tokenizer: Any = None,
        base: str | PathLike[str] = Path(),
        resume_from: str | PathLike[str] | None = None,
    ) -> None:
        self.config, self.refinements = checked_settings(config, refinements)
        self._held_out = checked_held_out(held_out, measure_every, self.config)
        self._measure_every = measure_every
        self._tokenizer, self._base, self._resume_from = tokenizer, base, resume_from
        self._unlogged: list[dict[str, float]] = []
        self._max_grad_norm: float | None = None  # the Trainer's, while its clipping is put off
        self._patched: list[tuple[object, str]] = []  # methods that are overridden while training

    def add_to(self, trainer: Any) -> None:
        """Add this to `trainer`, ahead of the `report_to` loggers so that they get the metrics."""
        trainer.callback_handler.callbacks.insert(0, self)

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        self._restore_clipping(args)  # an earlier run may have been interrupted within a step
        self._unlogged.clear()
        self._unpatch()
        if not self.config.enabled and not self._held_out:
            self.cmr = CommonModeRejection(kwargs["model"], None, self.config)
            return
        sharded = bool(args.fsdp or args.deepspeed or getattr(args, "deepspeed_plugin", None))
        require_one_device(sharded=sharded, devices=max(args.world_size, args.n_gpu))
        given = kwargs["processing_class"] if self._tokenizer is None else self._tokenizer
        if given is None:
            raise InputError(
                "CMR needs the tokenizer. Give the Trainer a processing_class, or the callback a "
                "tokenizer."
            )
        trainer = _calling_trainer(args)
        if self.config.enabled:
            _refuse_casts(trainer)
        tokenizer, config = self._rendering(trainer, getattr(given, "tokenizer", given))
        self.cmr = CommonModeRejection(
            kwargs["model"],
            tokenizer,
            config,
            refinements=self.refinements,
            held_out=self._held_out,
            measure_every=None,
            seed=args.seed,
            base=self._base,
        )
        if state.global_step:
            self._load(Path(self._resume_from or _checkpoint(args.output_dir, state)))
        self._join_checkpoints(trainer)

    def on_step_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        self.cmr.refresh()
        # No event lies between the last backward pass and clipping, so clipping has to wait.
        if self.config.enabled and self.refinements.project != "update":
            self._put_off_clipping(args)

    def on_pre_optimizer_step(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        self.cmr.project_gradient()
        if self._max_grad_norm is not None:
            clip_grad_norm_(kwargs["model"].parameters(), self._max_grad_norm)
        self._restore_clipping(args)

    def on_optimizer_step(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        self._unlogged.append(self.cmr.correct())

    def on_step_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        control.should_log |= self._is_measured(state)

    def on_log(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        """Add each metric's mean over the steps since the last training log, and measurements."""
        logs, metrics = kwargs["logs"], {}
        if "loss" in logs and self._unlogged:
            metrics = {key: fmean(it[key] for it in self._unlogged) for key in self._unlogged[0]}
            self._unlogged.clear()
        if "train_loss" in logs or ("loss" in logs and self._is_measured(state)):
            metrics |= self.cmr.measure()
        logs.update(metrics)
        state.log_history[-1].update(metrics)  # the Trainer has already taken its copy

    def on_train_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        self._restore_clipping(args)
        self._unpatch()

    def _is_measured(self, state: TrainerState) -> bool:
        every = self._measure_every
        return bool(self._held_out and every and state.global_step % every == 0)

    def _rendering(self, trainer: Trainer, tokenizer: Any) -> tuple[Any, Cmr]:
        """The tokenizer and settings with which twins render as the trainer's prompts do."""
        prompts = TrainerPrompts(trainer)
        held, measured = (
            [read_twins(Path(self._base, file)) for file in files.values()]
            for files in (self.config.families if self.config.enabled else {}, self._held_out)
        )
        prompts.refuse_overlap([twin for twins in measured for twin in twins])
        examples = [twins[0].pos for twins in (*held, *measured)]
        template = prompts.template(tokenizer, self.config.chat_template_kwargs, examples)
        kwargs = dict(template.kwargs)
        return template.tokenizer, self.config.model_copy(update={"chat_template_kwargs": kwargs})

    def _put_off_clipping(self, args: TrainingArguments) -> None:
        if args.max_grad_norm > 0:
            self._max_grad_norm, args.max_grad_norm = args.max_grad_norm, 0.0

    def _restore_clipping(self, args: TrainingArguments) -> None:
        if self._max_grad_norm is not None:
            args.max_grad_norm, self._max_grad_norm = self._max_grad_norm, None

    def _join_checkpoints(self, trainer: Trainer) -> None:
        """Save the state with every checkpoint. Those made on a signal send no `on_save`."""
        self._patch(trainer, "_save_checkpoint", partial(self._save_checkpoint, trainer))
        for callback in trainer.callback_handler.callbacks:
            if isinstance(callback, JITCheckpointCallback):
                # Before the update, a checkpoint would have the old weights but random generators
                # that have moved on. The end of the step is only that update away.
                self._patch(callback, "on_pre_optimizer_step", lambda *_, **__: None)

    def _patch(self, owner: object, name: str, method: Any) -> None:
        setattr(owner, name, method)
        self._patched.append((owner, name))

    def _unpatch(self) -> None:
        while self._patched:
            owner, name = self._patched.pop()
            vars(owner).pop(name, None)

    def _save_checkpoint(self, trainer: Trainer, model: Any, trial: Any) -> None:
        # The state goes first: the Trainer ends by deleting older checkpoints.
        folder = _checkpoint(trainer._get_output_dir(trial), trainer.state)
        folder.mkdir(parents=True, exist_ok=True)
        save_file(self.cmr.state_dict(), folder / STATE_FILE)
        was_put_off = self._max_grad_norm is not None
        self._restore_clipping(trainer.args)  # the arguments are saved too
        type(trainer)._save_checkpoint(trainer, model, trial)
        if was_put_off:
            self._put_off_clipping(trainer.args)

    def _load(self, folder: Path) -> None:
        path = folder / STATE_FILE
        # A control run needs the state only for its start, and is warned if that is missing.
        is_stateless = not self.config.enabled and folder.is_dir() and not path.exists()
        try:
            saved = {} if is_stateless else load_file(path)
        except (OSError, SafetensorError) as error:
            raise InputError(
                f"{path}: cannot read CMR's state ({error}). Resume from a checkpoint that was "
                "saved with this callback; if it lies outside output_dir, name it as resume_from."
            ) from None
        self.cmr.load_state_dict(saved)


def _checkpoint(output_dir: str | None, state: TrainerState) -> Path:
    return Path(output_dir or "", f"{PREFIX_CHECKPOINT_DIR}-{state.global_step}")


def _calling_trainer(args: TrainingArguments) -> Trainer:
    """The Trainer whose event this is. It passes callbacks its parts, but never itself."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        caller = frame.f_locals.get("self")
        if isinstance(caller, Trainer) and caller.args is args:
            return caller
    raise InputError(
        "CmrCallback needs a transformers Trainer. Elsewhere, use CommonModeRejection."
    )


def _refuse_casts(trainer: Any) -> None:
    """Name the setting that has cast the trained weights to 16 bits, or that is going to."""
    args = trainer.args
    batches = getattr(trainer, "use_transformers_continuous_batching", False)
    if batches and (args.bf16 or args.fp16) and not getattr(trainer, "use_vllm", False):
        raise InputError(
            "With use_transformers_continuous_batching, TRL casts the model to 16 bits when it "
            "samples, which rounds CMR's corrections away. Turn that off, or bf16 and fp16."
        )
    if getattr(trainer.model, "is_quantized", False):
        require_fp32(
            trainer.model,
            "TRL casts a quantised model's adapters to bf16. After building the trainer, set "
            "p.data = p.data.float() for each parameter p that requires grad.",
        )
    if args.bf16_full_eval or args.fp16_full_eval:
        require_fp32(
            trainer.model,
            "Load the model with dtype=torch.float32, and call neither evaluate() nor predict() "
            "before train(): under bf16_full_eval or fp16_full_eval they cast it.",
        )
