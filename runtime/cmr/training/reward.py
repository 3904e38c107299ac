"""Rewards: the built-in one for tool calls, or the user's function."""

import json
import math
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from scipy.optimize import linear_sum_assignment

from ....spec.chats import Prompt
from ....spec.errors import InputError
from ....spec.kinds.cmr.settings import BUILT_IN_REWARD
from ...user_code import blame, load_function

CALL_TAG = "<tool_call>"
_CALL = re.compile(f"{CALL_TAG}(.*?)</tool_call>", re.DOTALL)

Call = dict[str, Any]
Reward = Callable[[str, Prompt], float]


def load_reward(reference: str, base: Path) -> Reward:
    """`reward(completion, prompt)`: the built-in one, or the user's `module:function` in `base`."""
    if reference == BUILT_IN_REWARD:
        return lambda completion, prompt: tool_call_reward(completion, prompt.calls or [])
    function = load_function(reference, base)

    def reward(completion: str, prompt: Prompt) -> float:
        with blame(f"The reward {reference} on {prompt.where}"):
            value = float(function(completion, prompt.row))
        if not math.isfinite(value):
            raise InputError(f"The reward {reference} gave {value} on {prompt.where}.")
        return value

    return reward


def tool_call_reward(completion: str, right_calls: Sequence[Call]) -> float:
    """1 if the completion makes the right calls, in any order, and begins no other; else 0."""
    try:
        made = [json.loads(text) for text in _CALL.findall(completion)]
    except (ValueError, RecursionError):
        return 0.0
    if not completion.count(CALL_TAG) == len(made) == len(right_calls):
        return 0.0
    if not made:
        return 1.0
    fits = [[_fits(call, right) for call in made] for right in right_calls]
    pairs = zip(*linear_sum_assignment(fits, maximize=True), strict=True)
    return float(all(fits[right][call] for right, call in pairs))


def _fits(call: Any, right: Call) -> bool:
    if not isinstance(call, dict) or call.get("name") != right["name"]:
        return False
    arguments = call.get("arguments", {})
    if "allowed" in right:
        return _is_allowed(arguments, right["allowed"])
    return "arguments" not in right or arguments == right["arguments"]


def _is_allowed(arguments: Any, allowed: dict[str, list[Any]]) -> bool:
    """Whether each argument has an allowed value. As in BFCL, "" allows leaving it out."""
    return (
        isinstance(arguments, dict)
        and arguments.keys() <= allowed.keys()
        and all(arguments.get(key, "") in values for key, values in allowed.items())
    )
