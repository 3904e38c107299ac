"""The fixes for values that a person would understand, but that a manifest writes otherwise."""

import json
import re
from decimal import Decimal
from typing import Any

from pydantic import BaseModel

from ..manifest import TUNING_START
from .findings import KeyPath
from .shapes import field_at

_POWERS = {"k": 3, "thousand": 3, "m": 6, "million": 6, "b": 9, "g": 9, "billion": 9, "%": -2}
_NUMBER = r"[0-9]{1,15}(?:\.[0-9]{1,15})?"
_COUNT = "[1-9][0-9]{0,8}"
_SCALED = re.compile(rf"({_NUMBER}) ?({'|'.join(_POWERS)})", re.IGNORECASE)
_POWER_OF_TEN = re.compile(rf"(?:({_NUMBER}) ?[*x×] ?)?10 ?(?:\*\*|\^) ?(-?[0-9]{{1,2}})")
_GROUPED = re.compile(r"[1-9][0-9]{0,2}([, '][0-9]{3}){1,4}")
_SPAN = re.compile(r"([0-9]{1,10}) ?(?:-|–|\.\.\.?|to) ?([0-9]{1,10})")
_PYTHON_RANGE = re.compile(r"range\((?:([0-9]{1,10}), ?)?([0-9]{1,10})\)")


def fix_for(value: Any, wanted: str, model: type[BaseModel], path: KeyPath) -> str | None:
    """What to write for a value of the wrong type, if its meaning is plain.

    `wanted` is the first word of the type of pydantic's error.
    """
    if wanted == "tuple" and path == ("tuning", "seeds") and re.fullmatch(_COUNT, str(value)):
        return f"Write `seeds: {{start: {TUNING_START}, count: {value}}}`, far from the study's."
    if path[-2:-1] == ("metrics",) and value in ("higher", "lower"):
        return f"Write `{path[-1]}: {{better: {value}}}`."
    if wanted == "tuple" and path[-1:] == ("seeds",):
        return _for_seeds(str(value))
    if wanted == "tuple" and path[:-1] == ("tuning", "grid"):
        key = f"{path[-1]}.{next(iter(value))}" if value and isinstance(value, dict) else path[-1]
        return f"List the values to try under one dotted key, as in `{key}: [A, B]`."
    if wanted not in ("int", "float") or not path:
        return None
    if isinstance(value, list):
        return _for_list(value, model, path)
    if isinstance(value, str) and (number := _number(value)) is not None:
        return f"Write {_written(number)}."
    return None


def _for_seeds(text: str) -> str | None:
    if re.fullmatch(_COUNT, text):
        return f"Write `seeds: {{count: {text}}}` for that many, or `seeds: [{text}]` for that one."
    if count := _number(text):
        return f"Write `seeds: {{count: {int(count)}}}`."
    if span := _SPAN.fullmatch(text) or _PYTHON_RANGE.fullmatch(text):
        start = int(span[1] or 0)
        if (count := int(span[2]) - start + (span.re is _SPAN)) > 0:
            return f"Write `seeds: {{start: {start}, count: {count}}}`."
    return None


def _for_list(values: list[Any], model: type[BaseModel], path: KeyPath) -> str:
    keys = ("learner", *path[2:]) if path[0] == "learners" else path[2:]
    if len(values) < 2 or not keys or field_at(model, ("variants", "any", *keys)) is None:
        return "Give one number." + " To try several, add a task for each." * (path[0] == "tasks")
    return grid_advice(".".join(map(str, keys)), values)


def grid_advice(key: str, values: list[Any]) -> str:
    """What to write in place of a list of values for a setting that takes one."""
    shown = json.dumps(values) if len(json.dumps(values)) <= 70 else "[...]"
    return (
        "To choose among them, move them to a tuning grid: "
        f"`tuning: {{seeds: {{start: {TUNING_START}, count: 5}}, grid: {{{key}: {shown}}}}}`. "
        "To compare them, write a variant for each."
    )


def _number(text: str) -> Decimal | None:
    if scaled := _SCALED.fullmatch(text):
        return Decimal(scaled[1]).scaleb(_POWERS[scaled[2].lower()])
    if power := _POWER_OF_TEN.fullmatch(text):
        return Decimal(power[1] or 1).scaleb(int(power[2]))
    return Decimal(re.sub("[^0-9]", "", text)) if _GROUPED.fullmatch(text) else None


def _written(number: Decimal) -> str:
    """The shorter of `2500` and `2.5e3`."""
    number = number.normalize()
    return min(f"{number:f}", f"{number:e}".replace("+", ""), key=len)
