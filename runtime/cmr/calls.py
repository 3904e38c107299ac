"""Reads the tool calls in a model's completion."""

from ...spec.chats.markup import read_markup


def begins_call(completion: str) -> bool:
    """Whether the completion begins a call anywhere outside its thoughts, finished or not."""
    return read_markup(completion).begins_call
