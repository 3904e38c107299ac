"""Measures held-out twins, which show whether a propensity was held."""

from numpy.typing import ArrayLike

from ...spec.kinds.cmr.discrimination import FIGURES, per_twin


def summarise(
    pos: ArrayLike, neg: ArrayLike | None = None, *, pos_only: bool = False
) -> dict[str, float | None]:
    """The means of `FIGURES` over twins' margins. Those that need `neg` are None without it."""
    values = per_twin(pos, neg, pos_only=pos_only)
    return {name: float(values[name].mean()) if name in values else None for name in FIGURES}
