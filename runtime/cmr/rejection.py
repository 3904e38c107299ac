"""Common-Mode Rejection for any torch training loop. The method is mii-llm/palingenesis's."""

import hashlib
import json
import os
import random
import warnings
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

import torch
from pydantic import ValidationError
from torch import Tensor

from ...spec.errors import InputError, suggest
from ...spec.kinds.cmr.method import Cmr, Refinements
from ...spec.kinds.cmr.method_rules import method_problems
from ...spec.phrases import printable
from .directions import Directions, Span
from .logit_model import LogitModel
from .margins import accumulate_gradient, read_margins
from .twins import ChatEncoder, EncodedFamily, context_length

Settings = TypeVar("Settings", Cmr, Refinements)

# Classes of modules and parameters, by name: importing them is slow, or needs DeepSpeed.
_SHARDED = {"FullyShardedDataParallel", "FSDPModule", "DTensor", "DeepSpeedEngine"}


class CommonModeRejection:
    """Holds or steers a language model's propensity for a decision while it trains.

    A twin is a request in two forms, where the decision is right and wrong. The propensity is
    their common margin: the sum of the decision token's log-odds on both. One training step is::

        cmr.refresh()
        loss.backward()
        cmr.project_gradient()
        clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        metrics = cmr.correct()

    Args:
        model: A transformers causal LM. CMR acts on the parameters that require grad, in fp32.
        tokenizer: Its tokenizer, with a chat template.
        config: A manifest's `cmr` block. Unless it is `enabled`, every method does nothing.
        refinements: A manifest's `refinements` block: departures from the published method.
        seed: Varies the choice of twins, as `config.seed` does.
        base: The folder that twin files are relative to.
        logit_model: Runs the forward passes; by default `LogitModel(model)`.
    """

    def __init__(
        self,
        model: Any,
        tokenizer: Any,
        config: Cmr | Mapping[str, Any],
        *,
        refinements: Refinements | Mapping[str, Any] | None = None,
        seed: int = 0,
        base: str | PathLike[str] = Path(),
        logit_model: LogitModel | None = None,
    ) -> None:
        self.config, self.refinements = checked_settings(config, refinements)
        self.seed = seed
        self.families: dict[str, EncodedFamily] = {}
        if not self.config.enabled:
            return
        parameters = trained_parameters(model)
        limit = context_length(model.config)
        encoder = ChatEncoder(tokenizer, self.config.chat_template_kwargs, limit)
        for name, file in self.config.families.items():
            self.families[name] = encoder.encode_family(
                Path(base, file),
                self.config.decision_of(name),
                pos_only=name in self.config.pos_only,
            )
        self._lm = logit_model or LogitModel(model)
        for family in self.families.values():
            self._lm.expect_reuse(family.sequences())

        count = len(self.families)
        self.directions = Directions(parameters, count)
        self._span = Span(torch.zeros(count, count, dtype=torch.float64), self.config.min_residual)
        self._refreshes = 0
        self._steps_left = 0  # until the next refresh
        # These three are float64[families].
        self._anchor = torch.zeros(count, dtype=torch.float64)  # u·θ before the coming update
        self._common = torch.zeros_like(self._anchor)  # the last refresh's mean common margin
        self._drift = torch.zeros_like(self._anchor)  # measured, and not yet undone by feedback
        self._initial: dict[str, Tensor] = {}  # each twin's first common margin, for feedback

    def refresh(self) -> None:
        """Estimate each family's direction, every `refresh_every` steps. `.grad` is unchanged."""
        if not self.config.enabled or self._steps_left:
            return
        for row, name in enumerate(self.families):
            twins = self.sample(name, self._refreshes)
            common = self._estimate(row, self.families[name], twins)
            self._common[row] = common.mean()
            if self.refinements.feedback and name not in self.config.target:
                self._drift[row] = self._paired_drift(name, twins, common)
        gram, self._anchor = self.directions.gram_and_products()
        _require_finite(gram, "A common-mode direction")
        self._span = Span(gram, self.config.min_residual)
        self._warn_of_left_out()
        self._refreshes += 1
        self._steps_left = self.config.refresh_every

    def project_gradient(self) -> None:
        """Remove the directions' span from `.grad`, unless `refinements.project` is `update`."""
        if not self.config.enabled or self.refinements.project == "update":
            return
        self._require_refresh()
        along = self.directions.dot_gradient()
        if along.any() and along.isfinite().all():  # an overflow is the gradient scaler's to skip
            self.directions.move_gradient(self._span.weights(-along))

    def correct(self) -> dict[str, float]:
        """Correct the optimiser's update in place. Returns {"cmr/METRIC/FAMILY": value}."""
        if not self.config.enabled:
            return {}
        self._require_refresh()
        stepped = self.directions.dot_parameters()
        _require_finite(stepped, "The update")
        raw, wanted = stepped - self._anchor, self._wanted_changes()
        changes = wanted if self.refinements.project == "gradient" else wanted - raw
        weights = self._span.weights(changes)
        corrected = self.directions.move_parameters(weights) if weights.any() else stepped
        metrics = {
            "component": raw * self._span.inverse_norms,
            "correction": (stepped - corrected) * self._span.inverse_norms,
            "common": self._common,
            "u_norm": self._span.norms,
            "residual": (corrected - self._anchor - wanted) * self._span.inverse_norms,
            "left_out": torch.tensor(
                [float(row in self._span.left_out) for row in range(len(raw))]
            ),
        }
        self._anchor = corrected
        self._drift.zero_()
        self._steps_left -= 1
        return {
            f"cmr/{metric}/{name}": value
            for metric, values in metrics.items()
            for name, value in zip(self.families, values.tolist(), strict=True)
        }

    def sample(self, name: str, refresh: int) -> list[int]:
        """The indices of the twins that the family `name` uses at refresh number `refresh`."""
        count = len(self.families[name].pos)
        generator = random.Random(f"{self.config.seed}/{self.seed}/{refresh}/{name}")
        return generator.sample(range(count), min(count, self.config.pairs_per_refresh))

    def state_dict(self) -> dict[str, Tensor]:
        """The tensors that resume training exactly, in a flat dictionary for safetensors.

        It has the directions only between refreshes, and uncopied: save it before the next step.
        """
        if not self.config.enabled:
            return {}
        state = {
            "layout": self._layout(),
            "counters": torch.tensor([self._refreshes, self._steps_left]),
            "gram": self._span.gram,
            "anchor": self._anchor,
            "common": self._common,
            "drift": self._drift,
            **{f"initial/{name}": common for name, common in self._initial.items()},
        }
        copies = {key: tensor.clone() for key, tensor in state.items()}
        return copies | ({"directions": self.directions.vectors} if self._steps_left else {})

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        """Restore a `state_dict`. Raises InputError if its families or parameters differ."""
        if not self.config.enabled:
            return
        small = {key: state[key].cpu().clone() for key in state if key != "directions"}
        if "layout" not in small or not small["layout"].equal(self._layout()):
            raise InputError(
                "The saved CMR state does not fit. It needs the same families in the same order, "
                "as many twins in each, and the same trained parameters."
            )
        self._refreshes, self._steps_left = small["counters"].tolist()
        self._span = Span(small["gram"], self.config.min_residual)
        self._anchor, self._common, self._drift = small["anchor"], small["common"], small["drift"]
        keys = {name: f"initial/{name}" for name in self.families}
        self._initial = {name: small[key] for name, key in keys.items() if key in small}
        if self._steps_left:
            self.directions.vectors.copy_(state["directions"])

    def _estimate(self, row: int, family: EncodedFamily, twins: Sequence[int]) -> Tensor:
        """Set direction `row` to the mean gradient of the common margins, returned as [twins]."""
        with self.directions.collecting(row):
            return accumulate_gradient(
                self._lm,
                [family.sequences([twin]) for twin in twins],
                family.tokens,
                self.directions.parameters,
                micro_pairs=self.config.micro_pairs,
            )

    def _paired_drift(self, name: str, twins: list[int], common: Tensor) -> Tensor | float:
        """The twins' mean change in common margin since the first refresh, which records all."""
        if name in self._initial:
            return (common - self._initial[name][twins]).mean()
        family = self.families[name]
        sides = read_margins(self._lm, family.sequences(), family.tokens)
        self._initial[name] = sides.view(len(family.pos), -1).sum(1).double()
        return 0.0

    def _wanted_changes(self) -> Tensor:
        """The change that this step should make in each family's common margin, [families]."""
        wanted = -self.refinements.feedback * self._drift
        for row, name in enumerate(self.families):
            if name in self.config.target:
                wanted[row] = self.config.gain * (self.config.target[name] - self._common[row])
        return wanted

    def _warn_of_left_out(self) -> None:
        names = list(self.families)
        for row in self._span.left_out:
            cause = (
                "too little of its direction is independent of the earlier families' (min_residual)"
                if self._span.norms[row]
                else "its direction is zero"
            )
            message = f"CMR leaves family '{names[row]}' out until the next refresh: {cause}."
            warnings.warn(message, RuntimeWarning, stacklevel=3)

    def _require_refresh(self) -> None:
        if not self._steps_left:
            raise RuntimeError("Call refresh() at the start of every step, and correct() once.")

    def _layout(self) -> Tensor:
        """A digest of the families and the parameters' shapes, which a saved state must match."""
        families = [
            (name, len(it.pos), *it.tokens, it.pos_only) for name, it in self.families.items()
        ]
        shapes = [parameter.shape for parameter in self.directions.parameters]
        digest = hashlib.sha256(json.dumps([families, shapes]).encode()).digest()
        return torch.tensor(list(digest), dtype=torch.uint8)


def _require_finite(sums: Tensor, what: str) -> None:
    if not sums.isfinite().all():
        raise FloatingPointError(f"{what} is not finite: training has diverged.")


def checked_settings(
    config: Cmr | Mapping[str, Any], refinements: Refinements | Mapping[str, Any] | None
) -> tuple[Cmr, Refinements]:
    cmr = _parsed(Cmr, config, "cmr")
    problems = [
        f"cmr.{'.'.join(keys)}: {cause}. {fix}" for keys, cause, fix in method_problems(cmr)
    ]
    if cmr.enabled and cmr.target and cmr.mode == "hold":
        problems.append("cmr.target: does nothing under mode: hold. Set mode: target.")
    if problems:
        raise InputError(printable("\n".join(problems)))
    return cmr, _parsed(Refinements, refinements or {}, "refinements")


def _parsed(model: type[Settings], given: Settings | Mapping[str, Any], name: str) -> Settings:
    try:
        return model.model_validate(given)
    except ValidationError as error:
        lines = []
        for problem in error.errors():
            cause = f"{problem['msg']}."
            if problem["type"] == "extra_forbidden":
                cause = f"unknown key. {suggest(str(problem['loc'][-1]), model.model_fields)}"
            lines.append(f"{'.'.join(map(str, (name, *problem['loc'])))}: {cause}")
        raise InputError(printable("\n".join(lines))) from None


def require_one_device(*, sharded: bool, devices: int) -> None:
    if sharded:
        raise InputError("CMR needs whole parameters, so it cannot run under FSDP or DeepSpeed.")
    if devices > 1:
        raise InputError(
            f"CMR runs in one process on one device, but this run has {devices}. Start it "
            "without a launcher, and choose one GPU with CUDA_VISIBLE_DEVICES."
        )


def trained_parameters(model: torch.nn.Module) -> list[Tensor]:
    """The parameters that require grad. Raises InputError if CMR cannot correct them."""
    trained = {name: value for name, value in model.named_parameters() if value.requires_grad}
    classes = {type(part) for part in (*model.modules(), *trained.values())}
    has_group = torch.distributed.is_available() and torch.distributed.is_initialized()
    require_one_device(
        sharded=any(base.__name__ in _SHARDED for each in classes for base in each.__mro__)
        or any(hasattr(value, "ds_id") for value in trained.values()),  # DeepSpeed's ZeRO-3
        devices=max(
            torch.distributed.get_world_size() if has_group else int(os.getenv("WORLD_SIZE") or 1),
            len({value.device for value in trained.values()}),
        ),
    )
    if not trained:
        raise InputError("CMR has nothing to correct: no parameter of the model requires grad.")
    for name, value in trained.items():
        if value.dtype != torch.float32:
            raise InputError(
                f"CMR needs the trained parameters in float32, but {name} is {value.dtype}, which "
                "rounds a correction away. Load the model with dtype=torch.float32."
            )
        if not value.is_contiguous():
            raise InputError(f"CMR needs contiguous parameters, and {name} is not contiguous.")
    return list(trained.values())
