"""Reads the tool calls in a model's completion."""

from ...spec.chats import Side
from ...spec.chats.markup import read_markup
from .decisions import CALL_TAG, DecisionPoint
from .template import NEXT_MESSAGE, call_turn
from .twins import ChatEncoder


def begins_call(completion: str) -> bool:
    """Whether the completion begins a call anywhere outside its thoughts, finished or not."""
    return read_markup(completion).begins_call


def can_read_calls(encoder: ChatEncoder, side: Side, point: DecisionPoint) -> bool:
    """Whether `begins_call` knows the format of the calls that `point` opens after `side`."""
    if encoder.opening(side).call is None:  # the template renders none, so only the token tells
        return all(CALL_TAG.startswith(text) or begins_call(text) for text in point.spellings)
    turn = encoder.template.turn(side).text(call_turn([{"name": "probe", "arguments": {}}]))
    return begins_call(turn.partition(NEXT_MESSAGE)[0])
