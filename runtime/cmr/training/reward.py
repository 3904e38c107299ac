"""Rewards: the built-in one for tool calls, or the user's function."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from scipy.optimize import linear_sum_assignment

from ....spec.chats import Prompt
from ....spec.chats.markup import Call, read_markup
from ....spec.chats.rows import Object
from ....spec.errors import InputError
from ....spec.kinds.cmr.settings import BUILT_IN_REWARD
from ...user_code import blame, load_function

Reward = Callable[[str, Prompt], float]


def load_reward(reference: str, base: Path) -> Reward:
    """`reward(completion, prompt)`: the built-in one, or the user's `module:function` in `base`."""
    if reference == BUILT_IN_REWARD:
        return lambda text, prompt: tool_call_reward(text, prompt.calls or [], prompt.side.tools)
    function = load_function(reference, base)

    def reward(completion: str, prompt: Prompt) -> float:
        with blame(f"The reward {reference} on {prompt.where}"):
            value = float(function(completion, prompt.row))
        if not math.isfinite(value):
            raise InputError(f"The reward {reference} gave {value} on {prompt.where}.")
        return value

    return reward


def tool_call_reward(
    completion: str, right_calls: Sequence[Object], tools: Sequence[Object] = ()
) -> float:
    """1 if the completion makes the right calls, in any order, and begins no other; else 0."""
    reading = read_markup(completion, tools)
    made = reading.calls
    if reading.is_broken or len(made) != len(right_calls):
        return 0.0
    if not made:
        return 1.0
    fits = [[_fits(call, right) for call in made] for right in right_calls]
    pairs = zip(*linear_sum_assignment(fits, maximize=True), strict=True)
    return float(all(fits[right][call] for right, call in pairs))


def _fits(call: Call, right: Object) -> bool:
    if call.name != right["name"]:
        return False
    if "allowed" in right:  # as in BFCL, "" allows leaving an argument out
        allowed = right["allowed"]
        needed = {key for key, values in allowed.items() if "" not in values}
    elif "arguments" in right:
        allowed = {key: [value] for key, value in right["arguments"].items()}
        needed = set(allowed)
    else:
        return True
    return needed <= call.arguments.keys() <= allowed.keys() and all(
        any(_is_same(value, each) for each in allowed[key])
        or (key in call.as_text and call.as_text[key] in allowed[key])
        for key, value in call.arguments.items()
    )


def _is_same(made: Any, right: Any) -> bool:
    """Whether two JSON values are equal. 1 is 1.0, but not true as it is in Python."""
    if isinstance(made, dict) and isinstance(right, dict):
        return made.keys() == right.keys() and all(_is_same(made[key], right[key]) for key in right)
    if isinstance(made, list) and isinstance(right, list):
        return len(made) == len(right) and all(map(_is_same, made, right))
    return isinstance(made, bool) == isinstance(right, bool) and made == right
