"""Reads content blocks: OpenAI's, Anthropic's, Bedrock's, Gemini's and LLaMA-Factory's."""

from dataclasses import dataclass, field

from ...phrases import quoted
from ..keys import mark_against, snake_case
from ..lines import Unusable
from ..padding import present
from ..parts import parse_object, parse_text
from ..rows import Object, to_line
from .calls import id_of, read_calls

TEXT, CALL, RESULT, REASONING = "text", "call", "result", "reasoning"
_KINDS = {
    TEXT: "text input_text output_text refusal",
    CALL: "tool_use tool_call function_call",
    RESULT: "tool_result tool_response function_response function_call_output",
    REASONING: "thinking redacted_thinking reasoning reasoning_content",
}
_KIND = {name: kind for kind, names in _KINDS.items() for name in names.split()}
_MEDIA = ("image", "audio", "video", "file", "document", "inline_data")


@dataclass
class Result:
    text: str
    id: str | None = None  # of the call
    name: str | None = None  # of the tool
    failed: bool = False


@dataclass
class Content:
    texts: list[str] = field(default_factory=list)
    calls: list[Object] = field(default_factory=list)
    results: list[Result] = field(default_factory=list)
    has_reasoning: bool = False
    mark: str | None = None  # the key of a block that says not to learn from it


def kind_of(block_type: object) -> str | None:
    return _KIND.get(snake_case(str(block_type)))


def read_content(value: object, at: str) -> Content:
    content = Content()
    for index, block in enumerate(value if isinstance(value, list) else [value]):
        if isinstance(block, dict):
            _read_block(present(block), content, f"{at}[{index}]")
        elif block is not None:
            content.texts.append(parse_text(block, at))
    return content


def _read_block(block: Object, content: Content, at: str) -> None:
    content.mark = content.mark or mark_against(block)
    # Bedrock and Gemini name a block by its key, the others by its `type`.
    names = [str(block["type"])] if "type" in block else [key for key in block if kind_of(key)]
    for name in names or list(block)[:1]:
        kind, held = kind_of(name), block.get(name, block.get("value"))
        if kind == REASONING or (kind == TEXT and block.get("thought") is True):
            content.has_reasoning = True
        elif kind == TEXT:
            content.texts.append(parse_text(block.get("text", held), f"{at}.text"))
        elif kind == CALL:
            content.calls += read_calls(block if held is None else held, at)
        elif kind == RESULT and isinstance(held, str):
            content.results.append(Result(held))
        elif kind == RESULT:
            entry = present(parse_object(block if held is None else held, at))
            given = next(
                (entry[key] for key in ("content", "response", "output") if key in entry), ""
            )
            content.results.append(read_result(entry, result_text(given, at)))
        elif name == "cachePoint":
            continue
        elif _is_media(name):
            raise Unusable("the chat holds more than text")
        else:
            raise Unusable(f"a block of the unknown type {quoted(name)}")


def read_result(entry: Object, text: str) -> Result:
    name = entry.get("name", entry.get("tool_name"))
    failed = entry.get("is_error") is True or entry.get("status") == "error"
    return Result(text, id_of(entry), name if isinstance(name, str) else None, failed)


def result_text(value: object, at: str) -> str:
    """A result is text, blocks, or any other value, which is then written as JSON."""
    if isinstance(value, list) and value and all(map(_is_block, value)):
        return "\n".join(
            to_line(block["json"])
            if block.get("json") is not None
            else "\n".join(read_content(block, at).texts)
            for block in value
        )
    return value if isinstance(value, str) else "" if value is None else to_line(value)


def _is_block(value: object) -> bool:
    if not isinstance(value, dict):
        return False
    keys = present(value)
    name = str(keys.get("type", next(iter(keys)) if len(keys) == 1 else ""))
    is_plain_data = "type" not in keys and name in _MEDIA and isinstance(keys[name], str)
    return kind_of(name) == TEXT or name == "json" or (_is_media(name) and not is_plain_data)


def _is_media(name: str) -> bool:
    return any(word in snake_case(name) for word in _MEDIA)
