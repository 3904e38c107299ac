"""The numbers that a user's code returns or logs."""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from ...spec.errors import InputError, MetricError
from ...spec.kinds.custom.settings import DeclaredMetric
from ...spec.phrases import listed, quoted

MAX_MAGNITUDE = 1e150  # the squares of larger numbers overflow in a variance


def as_number(value: Any) -> float | None:
    """A Python number, or an array or tensor of one element, as a float. Otherwise None."""
    if not isinstance(value, int | float) and hasattr(value, "item"):
        with suppress(TypeError, ValueError, RuntimeError):  # each library's word for too many
            value = value.item()
    try:
        return float(value) if hasattr(value, "__float__") else None
    except OverflowError:
        return math.inf
    except (TypeError, ValueError, RuntimeError):
        return None


def checked_metrics(
    values: Any, declared: Mapping[str, DeclaredMetric], source: str
) -> dict[str, float]:
    """The declared metrics among the values. `source` starts an error: `The command wrote`."""
    if not isinstance(values, Mapping):
        example = ", ".join(f'"{name}": 1.0' for name in declared)
        raise InputError(f"{source} {quoted(values)}, not a mapping such as {{{example}}}.")
    numbers = {}
    for name in declared:
        if name not in values:
            found = listed(map(quoted, values), 12) or "nothing"
            raise InputError(f"{source} no metric {quoted(name)}. It gave {found}.")
        number = as_number(values[name])
        if number is None:
            raise InputError(f"{source} {name} = {quoted(values[name])}, which is not one number.")
        numbers[name] = number
    for name, number in numbers.items():
        if fault := _fault(number, declared[name]):
            finite = {key: each for key, each in numbers.items() if math.isfinite(each)}
            raise MetricError(f"{source} {name} = {number}, {fault}.", finite)
    return numbers


def _fault(number: float, metric: DeclaredMetric) -> str | None:
    if not math.isfinite(number):
        return "which is not finite"
    if abs(number) > MAX_MAGNITUDE:
        return "too large to compute with. Rescale it"
    if not metric.admits(number):
        ends = ", ".join(f"{end:.15g}" for end in metric.range or ())
        return f"outside its declared range [{ends}]"
    return None
