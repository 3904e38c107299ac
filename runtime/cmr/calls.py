"""Reads the tool calls in a model's completion."""


def begins_call(completion: str) -> bool:
    """Whether the completion begins a call anywhere, finished or not."""
    return "<tool_call>" in completion
