"""Common-Mode Rejection in the transformers `Trainer`, and so in TRL's trainers."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from statistics import fmean
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch.nn.utils import clip_grad_norm_
from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments
from transformers.trainer_utils import PREFIX_CHECKPOINT_DIR

from ...spec.errors import InputError
from ...spec.kinds.cmr.method import Cmr, Refinements
from .rejection import CommonModeRejection, checked_settings, require_one_device

STATE_FILE = "cmr_state.safetensors"


class CmrCallback(TrainerCallback):
    """Applies `CommonModeRejection` around each optimiser step, and logs its metrics.

    Args:
        config, refinements, base: As for `CommonModeRejection`, whose seed is the Trainer's.
        tokenizer: By default the Trainer's `processing_class`.
        resume_from: The checkpoint that training resumes from, if it lies outside `output_dir`.
    """

    cmr: CommonModeRejection  # from the start of training

    def __init__(
        self,
        config: Cmr | Mapping[str, Any],
        *,
        refinements: Refinements | Mapping[str, Any] | None = None,
        tokenizer: Any = None,
        base: str | PathLike[str] = Path(),
        resume_from: str | PathLike[str] | None = None,
    ) -> None:
        self.config, self.refinements = checked_settings(config, refinements)
        self._tokenizer, self._base, self._resume_from = tokenizer, base, resume_from
        self._unlogged: list[dict[str, float]] = []
        self._max_grad_norm: float | None = None  # the Trainer's, while its clipping is put off

    def add_to(self, trainer: Any) -> None:
        """Add this to `trainer`, ahead of the `report_to` loggers so that they get the metrics."""
        trainer.callback_handler.callbacks.insert(0, self)

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        self._restore_clipping(args)  # an earlier run may have been interrupted within a step
        self._unlogged.clear()
        given = kwargs["processing_class"] if self._tokenizer is None else self._tokenizer
        if self.config.enabled:
            sharded = bool(args.fsdp or args.deepspeed or getattr(args, "deepspeed_plugin", None))
            require_one_device(sharded=sharded, devices=max(args.world_size, args.n_gpu))
            if given is None:
                raise InputError(
                    "CMR needs the tokenizer. Give the Trainer a processing_class, or the "
                    "callback a tokenizer."
                )
        self.cmr = CommonModeRejection(
            kwargs["model"],
            getattr(given, "tokenizer", given),  # a processor holds its tokenizer
            self.config,
            refinements=self.refinements,
            seed=args.seed,
            base=self._base,
        )
        if self.config.enabled and state.global_step:
            self._load(Path(self._resume_from or _checkpoint(args, state), STATE_FILE))

    def on_step_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        self.cmr.refresh()
        # No event lies between the last backward pass and clipping, so clipping has to wait.
        projects = self.config.enabled and self.refinements.project != "update"
        if projects and args.max_grad_norm > 0:
            self._max_grad_norm, args.max_grad_norm = args.max_grad_norm, 0.0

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

    def on_log(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        """Add each metric's mean over the steps since the last training log."""
        if "loss" in kwargs["logs"] and self._unlogged:
            means = {key: fmean(step[key] for step in self._unlogged) for key in self._unlogged[0]}
            kwargs["logs"].update(means)
            state.log_history[-1].update(means)  # the Trainer has already taken its copy
            self._unlogged.clear()

    def on_save(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        # The trials of a search save to folders that callbacks are not told of.
        if self.config.enabled and not state.is_hyper_param_search:
            save_file(self.cmr.state_dict(), _checkpoint(args, state) / STATE_FILE)

    def on_train_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        self._restore_clipping(args)

    def _restore_clipping(self, args: TrainingArguments) -> None:
        if self._max_grad_norm is not None:
            args.max_grad_norm, self._max_grad_norm = self._max_grad_norm, None

    def _load(self, path: Path) -> None:
        try:
            saved = load_file(path)
        except (OSError, SafetensorError) as error:
            raise InputError(
                f"{path}: cannot read CMR's state ({error}). Resume from a checkpoint that was "
                "saved with this callback; if it lies outside output_dir, name it as resume_from."
            ) from None
        self.cmr.load_state_dict(saved)


def _checkpoint(args: TrainingArguments, state: TrainerState) -> Path:
    return Path(args.output_dir or "", f"{PREFIX_CHECKPOINT_DIR}-{state.global_step}")
