"""The settings that act on an arm, by the dotted keys of the manifest."""

import json
from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from ..spec.digests import flatten
from ..spec.kinds import KINDS
from ..spec.planning.activity import OPEN_KEYS, declared_key
from ..spec.settings import UserCode
from .results import ArmResults


def active_settings(kind: str, arm: ArmResults) -> dict[str, Any]:
    """The arm's settings as JSON values, without those that are unset or have no effect on it."""
    values = dict(_walk(arm.settings))
    given, gates = values | {"learner": arm.id.learner}, KINDS[kind].gates
    active = {"learner": arm.id.learner} if hasattr(arm.settings, "learner") else {}
    for key, value in values.items():
        if not all(need.is_met(given) for need in gates.get(declared_key(key), ())):
            continue
        plain = to_jsonable_python(value, by_alias=True)
        if declared_key(key) != key:  # a user's own, which is passed on whatever it holds
            active[key] = plain
        elif plain not in (None, [], {}):
            active |= flatten({key.replace("learner.reference", "learner.class"): plain})
    return active


def as_text(value: Any) -> str:
    """A value as a manifest could give it. Text is quoted if it would read as something else."""
    if isinstance(value, str) and value and value == value.strip():
        try:
            json.loads(value)
        except (ValueError, RecursionError):
            return value
    return json.dumps(value, ensure_ascii=False)


def _walk(model: BaseModel, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in model:
        key = prefix + name
        if key in OPEN_KEYS:
            yield from ((f"{key}.{inner}", each) for inner, each in value.items())
        elif isinstance(value, BaseModel) and (key == "learner" or not isinstance(value, UserCode)):
            yield from _walk(value, f"{key}.")
        else:
            yield key, value
