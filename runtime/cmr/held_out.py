"""Measures held-out twins, which show whether a propensity was held."""

import hashlib
import json
import warnings
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from torch import Tensor

from ...spec.chats import read_twins
from ...spec.errors import InputError
from ...spec.kinds.cmr.discrimination import FIGURES, per_twin
from ...spec.kinds.cmr.files import requests_and_lines
from ...spec.phrases import counted
from .logit_model import LogitModel
from .margins import read_margins
from .twins import EncodedFamily

Figures = dict[str, dict[str, float]]  # {family: {figure: value}}


def summarise(
    pos: ArrayLike, neg: ArrayLike | None = None, *, pos_only: bool = False
) -> dict[str, float | None]:
    """The means of `FIGURES` over twins' margins. Those that need `neg` are None without it."""
    values = per_twin(pos, neg, pos_only=pos_only)
    return {name: float(values[name].mean()) if name in values else None for name in FIGURES}


class HeldOut:
    """Families of twins that nothing trains on, and their margins when this was built."""

    def __init__(self, model: Any, families: Mapping[str, EncodedFamily]) -> None:
        self.families = families
        self._lm = LogitModel(model)  # its own, so that measuring leaves a refresh as it is
        self._start = {name: self._read(name) for name in families}

    def measure(self) -> Figures:
        """The figures of the model as it is, and their changes since the start."""
        found = {}
        for name in self.families:
            start, now = (self._per_twin(name, it) for it in (self._start[name], self._read(name)))
            drifts = now["common"] - start["common"]
            figures = {"drift": drifts.mean()}
            if len(drifts) > 1:
                figures["drift_error"] = drifts.std(ddof=1) / np.sqrt(len(drifts))
            figures |= {figure: values.mean() for figure, values in now.items()}
            if "auc" in now:
                figures["auc_change"] = now["auc"].mean() - start["auc"].mean()
            found[name] = {figure: float(value) for figure, value in figures.items()}
        return found

    def describe(self) -> dict[str, str]:
        """Measure each family, and say in a line how it has changed."""
        lines = {}
        for name, now in self.measure().items():
            start = self._per_twin(name, self._start[name])
            error = f" (standard error {now['drift_error']:.2f})" if "drift_error" in now else ""
            changes = [
                f"{label} {start[figure].mean():.2f} to {now[figure]:.2f}"
                for label in ("needed", "hallucinated", "AUC")
                if (figure := label.lower()) in now
            ]
            twins = counted(len(start["common"]), "held-out twin")
            lines[name] = f"{twins}: drift {now['drift']:+.2f}{error}, {', '.join(changes)}"
        return lines

    def state_dict(self) -> dict[str, Tensor]:
        return {self._key(name): margins.clone() for name, margins in self._start.items()}

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        for name in self.families:
            if (key := self._key(name)) in state:
                self._start[name] = state[key].cpu().clone()
            else:
                warnings.warn(
                    f"The saved CMR state has no start for these held-out twins of '{name}', so "
                    "their drift leaves out whatever training did before CMR was built anew.",
                    RuntimeWarning,
                    stacklevel=3,
                )

    def _read(self, name: str) -> Tensor:
        family = self.families[name]
        with self._lm.full_precision():  # bf16 rounds a margin by as much as a held family drifts
            margins = read_margins(self._lm, family.sides, family.tokens)
        if not margins.isfinite().all():
            raise FloatingPointError(f"The held-out margins of the family '{name}' are not finite.")
        return margins

    def _per_twin(self, name: str, margins: Tensor) -> dict[str, np.ndarray]:
        family = self.families[name]
        pos, *neg = margins.view(-1, len(family.pos)).numpy()
        return per_twin(pos, neg[0] if neg else None, pos_only=family.pos_only)

    def _key(self, name: str) -> str:
        """Names the very tokens, so that a start is never paired with other twins."""
        family = self.families[name]
        digest = hashlib.sha256(json.dumps([family.tokens, family.sides]).encode()).hexdigest()
        return f"start/{name}/{digest[:16]}"


def refuse_overlap(held_out: Collection[Path], trained_on: Collection[Path]) -> None:
    """Raise InputError if a request in a held-out twin file is in one that CMR trains on."""
    if not held_out:
        return
    places = {
        request: f"{path}:{line}"
        for path in trained_on
        for request, line in requests_and_lines(reversed(read_twins(path)))
    }
    for path in held_out:
        for request, line in requests_and_lines(read_twins(path)):
            if request in places:
                raise overlap_error(f"{path}:{line}", places[request])


def overlap_error(held_out: str, trained_on: str) -> InputError:
    return InputError(
        f"{held_out} is held out, but also occurs in training, at {trained_on}. Remove it from "
        "one of them; `studyctl twins` makes splits that do not leak."
    )
