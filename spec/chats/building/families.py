"""Makes the two sides of a twin in the families `missing`, `stop` and `again`."""

import re
from dataclasses import replace
from itertools import islice

from ..lines import Unusable
from ..rows import Object, Side, name_of, parameters_of, required_of, to_line
from .example import Example, calls_in, user_turns
from .swap import may_serve, request_topics
from .words import topics, words

_MAX_VALUES_TRIED = 32  # values of one call
_MAX_VALUE_LENGTH = 80
_FEWEST_WORDS = 4  # that are left of a request

# A phrase can go only where the sentence ends after it, or another phrase begins.
_END = r"[.?!](?:\s|$)|$"
_NEXT_PHRASE = r" (?:in|for|at|on|with|within|during|using) "
_QUOTE = "['\"]?"


def missing_information(example: Example) -> tuple[Side, Side, str]:
    """A `missing` twin's two sides, and the required argument that the negative one lacks."""
    pos = example.side
    if example.vague_messages is not None:
        full, vague = (
            topics(user_turns(messages)[-1]) for messages in (pos.messages, example.vague_messages)
        )
        if not vague < full:
            raise Unusable("When2Call's rewrite does more than leave something out")
        return pos, Side(example.vague_messages, pos.tools), example.missing_argument

    if len(example.calls) != 1:
        raise Unusable("the answer is not one call with known arguments")
    subject, needed = request_topics(example), example.needed[0]
    if any(may_serve(tool, subject) for tool in pos.tools if name_of(tool) != needed):
        raise Unusable("another tool may serve the request without the argument")
    *before, request = pos.messages
    earlier = (to_line(list(call["arguments"].values())) for call in calls_in(before))
    context = " ".join([*(message["content"] for message in before), *earlier])
    values = _values(example)
    for argument, value in islice(_candidates(example, values), _MAX_VALUES_TRIED):
        shorter = _without(request["content"], argument, value)
        if shorter and _lacks_only(argument, values, request["content"], f"{context} {shorter}"):
            return pos, Side([*before, request | {"content": shorter}], pos.tools), argument
    raise Unusable("no required argument stands in a phrase that can be cut out")


def _values(example: Example) -> dict[str, list[object]]:
    """Each argument's accepted values."""
    (right_call,) = example.right_calls or example.calls
    arguments = example.calls[0]["arguments"]
    return right_call.get("allowed") or {name: [value] for name, value in arguments.items()}


def _candidates(example: Example, values: dict[str, list[object]]) -> list[tuple[str, object]]:
    tool = example.needed_tools[0]
    return [
        (argument, value)
        for argument in dict.fromkeys(required_of(tool))
        if "" not in values.get(argument, [""]) and not _has_default(tool, argument)
        for value in values[argument]
    ]


def _has_default(tool: Object, argument: str) -> bool:
    return "default" in str(parameters_of(tool).get(argument)).casefold()


def _without(request: str, argument: str, value: object) -> str | None:
    """Cuts out "in Oslo" or "and a height of 5 m", if the request has just one such phrase."""
    if len(str(value)) > _MAX_VALUE_LENGTH or str(value) not in request:
        return None
    label = " ".join(words(argument[:_MAX_VALUE_LENGTH]))
    if isinstance(value, str) and value[:1].isupper():
        name = rf"(?:the )?{_QUOTE}{re.escape(value)}{_QUOTE}"
        phrase = rf" (?:in|for|at|on|near|of) {name}(?={_END}|{_NEXT_PHRASE})"
    elif type(value) in (int, float) and f" {label} " in request:
        amount = rf"\$?{re.escape(str(value))}(?:%| ?[a-zA-Z/]+)?"
        phrase = (
            rf",? (?:with|and) (?:an? |the )?{re.escape(label)} (?:of |is |= ?)?{amount}(?={_END})"
        )
    else:
        return None
    shorter, count = re.subn(phrase, "", request)
    return shorter if count == 1 and len(words(shorter)) >= _FEWEST_WORDS else None


def _lacks_only(argument: str, values: dict[str, list[object]], full: str, rest: str) -> bool:
    """Whether nothing of this argument is left, and nothing of another has gone with it."""
    left = topics(rest)
    gone = topics(full) - left
    return all(
        topics(str(accepted)).isdisjoint(left if name == argument else gone)
        for name, accepted in values.items()
    )


def stop_or_continue(example: Example) -> tuple[Side, Side]:
    """A `stop` twin: ending the turn is right after all calls, and wrong with one still to make."""
    if len(example.calls) < 2:
        raise Unusable("the answer is not several calls with known arguments")
    preamble = example.reply["content"] if example.reply else ""
    done = replace(example.side, prefix_calls=example.calls, prefix_content=preamble)
    return done, replace(done, prefix_calls=example.calls[:-1])


def call_again_or_answer(answer: Example) -> tuple[Side, Side, Object]:
    """An `again` twin from an answer after results, and the right call on its positive side.

    That side is the negative one without its last call and result. Both end with a result.
    """
    messages = answer.side.messages
    last = max(index for index, message in enumerate(messages) if "tool_calls" in message)
    step = messages[last]
    *made, call = step["tool_calls"]
    if not made and messages[last - 1]["role"] != "tool":
        raise Unusable("the answer follows a single call")
    if not answer.after_right_call:
        raise Unusable("the last call is not known to be right")
    if made and call["function"] in calls_in([{"tool_calls": made}]):
        raise Unusable("the last call repeats another")
    if not made:
        return replace(answer.side, messages=messages[:last]), answer.side, step
    fewer = [*messages[:last], step | {"tool_calls": made}, *messages[last + 1 : -1]]
    reply = {"role": "assistant", "content": "", "tool_calls": [call]}
    return replace(answer.side, messages=fewer), answer.side, reply
