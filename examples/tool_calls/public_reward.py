"""The public study's reward, for calls written as public.jinja writes them."""

import ast
import warnings
from typing import Any


def right_call(completion: str, row: dict[str, Any]) -> float:
    """1 if the completion is the row's one call, with an allowed value for each argument."""
    (right,) = row["calls"]
    try:
        name, arguments = parse_call(completion)
    except (SyntaxError, TypeError, ValueError):
        return 0.0
    allowed = right["allowed"]  # as in BFCL, "" allows leaving an argument out
    return float(
        name == right["name"]
        and arguments.keys() <= allowed.keys()
        and all(arguments.get(key, "") in values for key, values in allowed.items())
    )


def parse_call(text: str) -> tuple[str, dict[str | None, Any]]:
    """The name and arguments of `[name(key=literal, ...)]`. Nothing is executed."""
    with warnings.catch_warnings(action="ignore"):  # of odd escapes and numbers in a sample
        parsed = ast.parse(text, mode="eval").body
    match parsed:
        case ast.List(elts=[ast.Call(func=name, args=[], keywords=keywords)]):
            arguments = {each.arg: ast.literal_eval(each.value) for each in keywords}
            if len(arguments) == len(keywords):
                return ast.unparse(name), arguments
    raise ValueError("not one call that names each argument once")
