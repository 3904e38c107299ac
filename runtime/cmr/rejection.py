"""Common-Mode Rejection for any torch training loop. The method is mii-llm/palingenesis's."""

import hashlib
import json
import random
import warnings
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ...spec.errors import InputError
from ...spec.kinds.cmr.method import Cmr, Refinements
from .directions import Directions
from .margins import margins, read_margins
from .reader import LogitModel
from .refusals import checked_settings, trained_parameters
from .span import Span
from .twins import Family, context_length, encode_family


class CommonModeRejection:
    """Holds or steers each twin family's common margin, through the parameters that require grad.

    One training step is::

        cmr.refresh()
        loss.backward()
        cmr.project_gradient()
        clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        metrics = cmr.correct()

    Twin files are relative to `base`. `seed` varies the choice of twins, as `config.seed` does.
    Unless `config.enabled`, nothing is read and every method does nothing.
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
        reader: LogitModel | None = None,
    ) -> None:
        self.config, self.refinements = checked_settings(config, refinements)
        self.seed = seed
        self.families: dict[str, Family] = {}
        if not self.config.enabled:
            return
        parameters = trained_parameters(model)
        for name, file in self.config.families.items():
            self.families[name] = encode_family(
                tokenizer,
                Path(base, file),
                decision_token=self.config.token_of(name),
                pos_only=name in self.config.pos_only,
                template_kwargs=self.config.chat_template_kwargs,
                context_length=context_length(model.config),
            )
        self._reader = reader or LogitModel(model)
        for family in self.families.values():
            self._reader.remember(family.sequences())

        count = len(self.families)
        self.directions = Directions(parameters, count)
        self._span = Span(torch.zeros(count, count, dtype=torch.float64), self.config.min_residual)
        self._refreshes = 0
        self._steps_left = 0  # until the next refresh
        self._anchor = torch.zeros(count, dtype=torch.float64)  # u·θ before the coming update
        self._common = torch.zeros_like(self._anchor)  # the refresh batch's mean
        self._drift = torch.zeros_like(self._anchor)  # measured, and not yet fed back
        self._initial: dict[str, Tensor] = {}  # each twin's first common margin, for feedback

    def refresh(self) -> None:
        """Estimate the directions, if that is due. `.grad` is left as it was."""
        if not self.config.enabled or self._steps_left:
            return
        for row, name in enumerate(self.families):
            twins = self.sample(name, self._refreshes)
            common = self._estimate(row, self.families[name], twins)
            self._common[row] = common.mean()
            if self.refinements.feedback and name not in self.config.target:
                self._drift[row] = self._paired_drift(name, twins, common)
        gram, self._anchor = self.directions.survey()
        _require_finite(gram, "A common-mode direction")
        self._span = Span(gram, self.config.min_residual)
        self._warn_of_left_out()
        self._refreshes += 1
        self._steps_left = self.config.refresh_every

    def project_gradient(self) -> None:
        """Remove the families' span from `.grad`, if the refinements ask for that."""
        if not self.config.enabled or self.refinements.project == "update":
            return
        self._require_refresh()
        along = self.directions.along_gradient()
        if along.any() and along.isfinite().all():  # an overflow is the gradient scaler's to skip
            self.directions.move_gradient(self._span.weights(-along))

    def correct(self) -> dict[str, float]:
        """Correct the update that the optimiser has just made. Returns the step's metrics."""
        if not self.config.enabled:
            return {}
        self._require_refresh()
        stepped = self.directions.along_parameters()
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
        """The indices of the twins of a family's n-th refresh: all, if it has too few."""
        count = len(self.families[name].pos)
        generator = random.Random(f"{self.config.seed}/{self.seed}/{refresh}/{name}")
        return generator.sample(range(count), min(count, self.config.pairs_per_refresh))

    def state_dict(self) -> dict[str, Tensor]:
        """Flat, as safetensors wants it. The directions are in it only if the next step uses them.

        As in a module's state, they are not copied: save them before training goes on.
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

    def _estimate(self, row: int, family: Family, twins: Sequence[int]) -> Tensor:
        """Store the gradient of the twins' mean common margin. Returns each one's margin."""
        common = torch.empty(len(twins), dtype=torch.float64)
        # In lexical order, the twins that share a prefix meet in one pass.
        order = sorted(range(len(twins)), key=lambda place: family.pos[twins[place]])
        # A layer that is recomputed in the backward pass must be without dropout there too.
        with self._reader.without_dropout(), self.directions.collecting(row):
            for start in range(0, len(order), self.config.micro_pairs):
                places = order[start : start + self.config.micro_pairs]
                logits = self._reader.last_logits(family.sequences(twins[at] for at in places))
                batch = margins(logits, family.token).view(len(places), -1).sum(1)
                if batch.requires_grad:
                    (batch.sum() / len(twins)).backward(inputs=self.directions.parameters)
                common[places] = batch.detach().cpu().double()
        return common

    def _paired_drift(self, name: str, twins: list[int], common: Tensor) -> Tensor | float:
        if name in self._initial:
            return (common - self._initial[name][twins]).mean()
        family = self.families[name]
        sides = read_margins(self._reader, family.sequences(), family.token)
        self._initial[name] = sides.view(len(family.pos), -1).sum(1).double()
        return 0.0

    def _wanted_changes(self) -> Tensor:
        """By how much this step is to move each common margin. A gap is reused until a refresh."""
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
        families = [
            (name, len(it.pos), it.token, it.pos_only) for name, it in self.families.items()
        ]
        shapes = [parameter.shape for parameter in self.directions.parameters]
        digest = hashlib.sha256(json.dumps([families, shapes]).encode()).digest()
        return torch.tensor(list(digest), dtype=torch.uint8)


def _require_finite(sums: Tensor, what: str) -> None:
    if not sums.isfinite().all():
        raise FloatingPointError(f"{what} is not finite: training has diverged.")
