"""Reads the calls, results and reasoning that are written into a message's text."""

import re
from collections.abc import Collection

from ..lines import RowError
from ..rows import Object
from .calls import read_calls

_REASONING = re.compile(r"\s*<(think|thinking|scratch_pad)>.*?</\1>\s*", re.DOTALL)
_END_TOKENS = ("<|endoftext|>", "<|im_end|>", "<|eot_id|>", "<|eom_id|>", "</s>")
_CALL_TAG = r"(?:tool|function)_?calls?"
_OPENING = re.compile(
    rf"(?i)<{_CALL_TAG}>|\[TOOL_CALLS\]|<\|(?:python_tag|tool_call_start|tool_call)\|>"
)
_CLOSING = re.compile(rf"(?i)</{_CALL_TAG}>|<\|(?:tool_call_end|/tool_call)\|>")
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
    thought = _REASONING.match(text)
    return text[thought.end() :] if thought else text


def without_end_token(text: str) -> str:
    bare = text.rstrip()
    token = next(filter(bare.endswith, _END_TOKENS), None)
    return bare.removesuffix(token).rstrip() if token else text


def split_calls(text: str, offered: Collection[str]) -> tuple[str, list[Object]]:
    """The text before a reply's calls, and the calls. If they cannot all be read, (text, [])."""
    try:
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
    except RowError:
        pass
    return text, []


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
