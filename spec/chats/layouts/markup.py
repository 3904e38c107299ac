"""Reads the calls, results and reasoning that are written into a message's text.

`read_markup` knows the models' own formats. The looser ones here are those of data sets.
"""

import re
from collections.abc import Collection, Mapping
from contextlib import suppress

from ..lines import RowError
from ..markup import read_markup
from ..markup.thoughts import LOGGED_THOUGHTS, THOUGHT_END
from ..rows import Object
from .calls import read_calls
from .literals import within_limits

_FINAL_CHANNEL = re.compile(r"\A(?:<\|start\|>assistant)?<\|channel\|>final<\|message\|>")
_END_TOKENS = ("<|endoftext|>", "<|im_end|>", "<|eot_id|>", "</s>", "<turn|>", "<|return|>")
# These await a result, so a text that ends in one is no plain reply.
_CALL_END_TOKENS = ("<|eom_id|>", "<|observation|>", "<|tool_response>")
_CALL_TAG = r"(?:tool|function)_?calls?"
_OPENING = re.compile(rf"(?i)<{_CALL_TAG}>|\[TOOL_CALLS\]|<\|tool_call\|>")
_CLOSING = re.compile(rf"(?i)</{_CALL_TAG}>|<\|/tool_call\|>")
_KEYWORD = re.compile(r"\([^()=]{1,120}=")
_REACT = re.compile(r"(?ms)^Action: ?([^\n]{1,120})\nAction Input:(.*)")
_RESULT_TAG = re.compile(r"</?tool_response>")
_RESULT_PREFIX = re.compile(r"\s*(?:Observation|FUNCTION RESPONSE):\s*")

# Far wider than what is read, since a missed call would be labelled as a reply.
_LIKE_A_CALL = re.compile(
    r"""(?imx)
      <[|｜] | ✿ | \bto=\w | ```tool
    | [<\[]/?[\w:]{0,20}(?:tool|function|invoke|action|call|execute|think)
    | ^[ *#]{0,4}(?:action|tool|function|call)(?:[ _](?:input|name|call))?[ \d*]{0,4}:
    | ["'](?:name|function|tool|tool_name|action|arguments|command)["'][ ]?:
    | \A\W{0,12}(?:python\n)?[\w.]{1,120}\(
    """
)


def without_reasoning(text: str) -> str:
    for opening, closing in LOGGED_THOUGHTS.items():
        if text.lstrip().startswith(opening) and closing in text:
            return text.partition(closing)[2].lstrip()
    thought, is_closed, reply = text.partition(THOUGHT_END)
    # With no opening, the tag may as well stand in a call's argument, or after a call.
    is_thought = is_closed and not (has_call_markup(thought) or _KEYWORD.search(thought))
    return reply.lstrip() if is_thought else text


def split_calls(text: str, offered: Mapping[str, Object]) -> tuple[str, list[Object]]:
    """The text before a reply's calls, and the calls. If they cannot all be read, (text, [])."""
    text = _without_end(_FINAL_CHANNEL.sub("", text), _END_TOKENS)
    bare = _without_end(text, _CALL_END_TOKENS)
    with suppress(RowError):
        if found := _as_models_write(bare, offered) or _as_data_sets_write(bare, offered):
            return found
    return text, []


def _without_end(text: str, tokens: Collection[str]) -> str:
    bare = text.rstrip()
    token = next(filter(bare.endswith, tokens), None)
    return bare.removesuffix(token).rstrip() if token else text


def _as_models_write(text: str, offered: Mapping[str, Object]) -> tuple[str, list[Object]] | None:
    reading = read_markup(text, offered.values())
    ends_with_calls = reading.calls and text.lstrip().startswith(reading.content)
    if not ends_with_calls or reading.is_broken or reading.has_thought:
        return None
    calls = within_limits([call.to_row() | {"id": call.id} for call in reading.calls], "the text")
    return reading.content, read_calls(calls, "the text")


def _as_data_sets_write(text: str, offered: Collection[str]) -> tuple[str, list[Object]] | None:
    before, *bodies = _OPENING.split(text)
    if bodies:
        return before.strip(), [call for body in bodies for call in _tagged(body)]
    if react := _REACT.search(text):
        call = {"name": react[1].strip(), "arguments": react[2].strip()}
        return text[: react.start()].strip(), read_calls(call, "the text")
    if text.lstrip()[:1] in ("[", "{") or text.lstrip().partition("(")[0] in offered:
        calls = read_calls(text, "the text")
        if calls and all(call["name"] in offered for call in calls):
            return "", calls
    return None


def _tagged(body: str) -> list[Object]:
    inner, *after = _CLOSING.split(body)
    if "".join(after).strip() or not (calls := read_calls(inner, "the text")):
        raise RowError("the tags hold no call, or text follows them.")
    return calls


def has_call_markup(text: str) -> bool:
    return bool(_LIKE_A_CALL.search(text))


def names_a_tool(text: str, offered: Collection[str]) -> bool:
    """A name that is an ordinary word, such as `search`, counts only outside of running text."""
    folded = text.casefold()
    for name in offered:
        if name.casefold() not in folded:
            continue
        if not (name.isalpha() and (name.islower() or name.istitle())):
            return True
        opens = rf"(?:^ {{0,8}}|[^\w\s]|[:=>] ){name}\b"
        if re.search(rf"""(?m){opens}|\b(?i:{name})(?:[(\["'`>:]|\s?[{{=])""", text):
            return True
    return False


def split_results(text: str, *, is_result: bool) -> list[str]:
    """The results in a tool's message, or in a user's that only passes them on."""
    if text.lstrip().startswith("<tool_response>") or (is_result and _RESULT_TAG.search(text)):
        return [part.strip() for part in _RESULT_TAG.split(text) if part.strip()] or [""]
    if prefix := _RESULT_PREFIX.match(text):
        return [text[prefix.end() :]]
    return [text] if is_result else []
