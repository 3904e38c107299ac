"""Common-Mode Rejection for any torch training loop. The method is mii-llm/palingenesis's."""

import hashlib
import json
import random
import warnings
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

import torch
from pydantic import ValidationError
from torch import Tensor
from transformers import PreTrainedTokenizerBase

from ...spec.errors import InputError, closest, suggest
from ...spec.kinds.cmr.method import Cmr, Refinements
from ...spec.kinds.cmr.method_rules import method_problems
from ...spec.phrases import counted, printable
from .directions import Directions, Span
from .held_out import HeldOut, refuse_overlap
from .logit_model import LogitModel
from .margins import accumulate_gradient, read_margins
from .parameters import TrainedParameters
from .twins import ChatEncoder, EncodedFamily, context_length

Settings = TypeVar("Settings", Cmr, Refinements)
TwinFiles = Mapping[str, str | PathLike[str]]  # by family

MEASURE_EVERY = 10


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
        config: A manifest's `cmr` block. Unless it is `enabled`, training is left as it is.
        refinements: A manifest's `refinements` block: departures from the published method.
        held_out: For each family, a file of twins to measure, whether or not CMR is enabled.
        measure_every: The steps between the measurements that `correct` returns; None for none.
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
        held_out: TwinFiles | None = None,
        measure_every: int | None = MEASURE_EVERY,
        seed: int = 0,
        base: str | PathLike[str] = Path(),
        logit_model: LogitModel | None = None,
    ) -> None:
        self.config, self.refinements, held_out = checked_settings(
            config, refinements, held_out, measure_every
        )
        self.seed, self._measure_every, self._steps = seed, measure_every, 0
        if self.config.enabled:
            self._trained = TrainedParameters(model)

        def encoded(files: Mapping[str, Path]) -> dict[str, EncodedFamily]:
            if not files:
                return {}
            if not isinstance(tokenizer, PreTrainedTokenizerBase):
                raise InputError(
                    f"tokenizer: give a transformers tokenizer, not {type(tokenizer).__name__}. "
                    "For a processor, give its .tokenizer."
                )
            limit = context_length(model.config)
            encoder = ChatEncoder(tokenizer, self.config.chat_template_kwargs, limit)
            return {
                name: encoder.encode_family(
                    path, self.config.decision_of(name), pos_only=name in self.config.pos_only
                )
                for name, path in files.items()
            }

        trained_on, measured = (
            {name: Path(base, file) for name, file in files.items()}
            for files in (self.config.families if self.config.enabled else {}, held_out)
        )
        self.families, watched = encoded(trained_on), encoded(measured)
        refuse_overlap(measured.values(), trained_on.values())
        _require_same_decisions(self.families, watched)
        self.held_out = HeldOut(model, watched)
        if not self.config.enabled:
            return
        self._lm = logit_model or LogitModel(model)
        for family in self.families.values():
            self._lm.expect_reuse(family.sequences())

        count = len(self.families)
        self.directions = Directions(self._trained.tensors, count)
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
        if not self.config.enabled:
            return
        self._trained.require_unchanged()
        if self._steps_left:
            return
        for row, name in enumerate(self.families):
            twins = self.sample(name, self._refreshes)
            common = self._estimate(row, self.families[name], twins)
            is_steered = self.refinements.feedback or name in self.config.target
            if is_steered and self._lm.was_autocast:  # or it would be steered by the rounding
                common = self._read_common(name, twins)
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
        if not self.config.enabled:
            return
        self._trained.require_unchanged()  # before the optimiser trips over a change
        if self.refinements.project == "update":
            return
        self._require_refresh()
        along = self.directions.dot_gradient()
        if along.any() and along.isfinite().all():  # an overflow is the gradient scaler's to skip
            self.directions.move_gradient(self._span.weights(-along))

    def correct(self) -> dict[str, float]:
        """Correct the optimiser's update in place. Returns {"cmr/METRIC/FAMILY": value}.

        Every `measure_every` steps, the result also has what `measure` returns.
        """
        metrics = self._correct() if self.config.enabled else {}
        self._steps += 1
        is_due = self._measure_every and self._steps % self._measure_every == 0
        return metrics | (self.measure() if is_due else {})

    def measure(self) -> dict[str, float]:
        """Measure the held-out twins now. Returns {"cmr/held_out/METRIC/FAMILY": value}."""
        return {
            f"cmr/held_out/{metric}/{name}": value
            for name, figures in self.held_out.measure().items()
            for metric, value in figures.items()
        }

    def summary(self) -> str:
        """Say what each family's decision is, and what has become of it on held-out twins."""
        measured, lines = self.held_out.describe(), []
        for name, family in {**self.held_out.families, **self.families}.items():
            aim = "not held"
            if name in self.families:
                target = self.config.target.get(name)
                aim = "held" if target is None else f"steered to {target:g}"
                aim = f"to be {aim} on {counted(len(family.pos), 'twin')}"
            lines += [
                f"{name}: the decision {family.point}, {aim}",
                f"  {measured.get(name, 'no held-out twins, so its drift is unknown')}",
            ]
        return "\n".join(lines) or "CMR is not enabled, and has no held-out twins."

    def sample(self, name: str, refresh: int) -> list[int]:
        """The indices of the twins that the family `name` uses at refresh number `refresh`."""
        count = len(self.families[name].pos)
        generator = random.Random(f"{self.config.seed}/{self.seed}/{refresh}/{name}")
        return generator.sample(range(count), min(count, self.config.pairs_per_refresh))

    def state_dict(self) -> dict[str, Tensor]:
        """The tensors that resume training exactly, in a flat dictionary for safetensors.

        It has the directions only between refreshes, and uncopied: save it before the next step.
        """
        measuring = self.held_out.state_dict()
        if measuring:
            measuring["steps"] = torch.tensor([self._steps])
        if not self.config.enabled:
            return measuring
        state = {
            "layout": self._layout(),
            "counters": torch.tensor([self._refreshes, self._steps_left]),
            "gram": self._span.gram,
            "anchor": self._anchor,
            "common": self._common,
            "drift": self._drift,
            **{f"initial/{name}": common for name, common in self._initial.items()},
        }
        copies = {key: tensor.clone() for key, tensor in state.items()} | measuring
        return copies | ({"directions": self.directions.vectors} if self._steps_left else {})

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        """Restore a `state_dict`. Raises InputError if its families or parameters differ."""
        if self.config.enabled:
            self._load_directions(state)
        self.held_out.load_state_dict(state)
        self._steps = int(state.get("steps", 0))

    def _load_directions(self, state: Mapping[str, Tensor]) -> None:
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

    def _correct(self) -> dict[str, float]:
        self._trained.require_unchanged()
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
        self._initial[name] = self._read_common(name, range(len(self.families[name].pos)))
        return 0.0

    def _read_common(self, name: str, twins: Sequence[int]) -> Tensor:
        """The twins' common margins without autocast, float64[twins]."""
        family = self.families[name]
        sides = read_margins(self._lm, family.sequences(twins), family.tokens)
        return sides.view(len(twins), -1).sum(1).double()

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
    config: Cmr | Mapping[str, Any],
    refinements: Refinements | Mapping[str, Any] | None,
    held_out: TwinFiles | None,
    measure_every: int | None,
) -> tuple[Cmr, Refinements, TwinFiles]:
    cmr = _parsed(Cmr, config, "cmr")
    held_out = _checked_held_out(held_out, measure_every, cmr)
    problems = [
        f"cmr.{'.'.join(keys)}: {cause}. {fix}"
        for keys, cause, fix in method_problems(cmr, held_out)
    ]
    if cmr.enabled and cmr.target and cmr.mode == "hold":
        problems.append("cmr.target: does nothing under mode: hold. Set mode: target.")
    if problems:
        raise InputError(printable("\n".join(problems)))
    return cmr, _parsed(Refinements, refinements or {}, "refinements"), held_out


def _checked_held_out(files: TwinFiles | None, measure_every: int | None, cmr: Cmr) -> TwinFiles:
    files = {} if files is None else files
    if not isinstance(files, Mapping) or not all(
        isinstance(name, str) and isinstance(file, str | PathLike) for name, file in files.items()
    ):
        raise InputError('held_out: give a twin file for each family, as in {"swap": "a.jsonl"}.')
    unmeasured = [name for name in cmr.families if name not in files]
    named = {*cmr.families, *cmr.decision_tokens, *cmr.pos_only}
    for name in files:
        # Another name is a family to watch, but a misspelt one would lose its decision token.
        if name not in named and closest(name, unmeasured):
            raise InputError(f"held_out: unknown family {name!r}. {suggest(name, unmeasured)}")
    if measure_every is not None and (type(measure_every) is not int or measure_every < 1):
        raise InputError("measure_every: give a whole number of steps, 1 or more, or None.")
    return files


def _require_same_decisions(
    held: Mapping[str, EncodedFamily], measured: Mapping[str, EncodedFamily]
) -> None:
    for name, family in measured.items():
        if name in held and family.tokens != held[name].tokens:
            raise InputError(
                f"held_out: the twins of {name!r} are decided by {family.point}, but those that "
                f"CMR holds by {held[name].point}. Give the family twins of its own kind."
            )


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
