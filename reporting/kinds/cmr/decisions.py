"""Words for what a family's margin decides: to call, to end the turn, or to write something."""

from collections.abc import Mapping
from typing import Any

from ....spec.kinds.cmr.method import Decision
from ....spec.kinds.cmr.settings import Measured
from ...results import TaskResults

ACTS = {
    "call": "open a call",
    "stop": "end the turn after a call",
    "continue": "call again in the same turn",
    "reply": "write certain words",
}
COUNTED = {  # the samples that take each decision
    "call": "calls",
    "stop": "ends of the turn",
    "continue": "further calls",
    "reply": "decision tokens",
}


def token_text(decision: Mapping[str, Any]) -> str:
    """The decision's tokens, and any text that they follow."""
    return str(Decision(tuple(decision["tokens"]), decision["after"]))


def decision_of(outcome: Mapping[str, Any], name: str, twins: Measured) -> dict[str, Any]:
    """The family's `kind` of decision, its `tokens`, and the text that they come `after`."""
    if "decisions" in outcome:
        return outcome["decisions"][name]
    # Release 0.1.0 did not record it, and read the declared token straight after the prompt.
    tokens = list(twins.decision.tokens) or ["<tool_call>"]
    is_call = "<tool_call>".startswith(tokens[0])
    return {"kind": "call" if is_call else "reply", "tokens": tokens, "after": ""}


def decisions(task: TaskResults) -> dict[str, dict[str, Any]]:
    """Each family's decision, once a profile has measured it."""
    families = next((each.fields["families"] for *_, each in task.completed()), {})
    return {name: entry["decision"] for name, entry in families.items()}


def calling_families(task: TaskResults) -> list[str]:
    return [name for name, each in decisions(task).items() if each["kind"] == "call"]


def rate_names(task: TaskResults) -> dict[str, str]:
    """What to call the decision's probability on the positive and on the negative sides."""
    if len(calling_families(task)) == len(decisions(task)):
        return {"needed": "needed call rate", "hallucinated": "hallucinated call rate"}
    return {"needed": "rate where right", "hallucinated": "rate where wrong"}
