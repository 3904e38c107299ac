"""The formats in which models write calls. Each reader starts just past what opens its format."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from ..lines import MAX_DEPTH
from ..rows import Object
from .python import literal, python_calls
from .scanner import MarkupError, Scanner
from .values import meanings

_NAME = r'[^\s<>\[\]{}()"]++'
_CHANNEL = r"<\|channel\|>\w++"
_GEMMA_QUOTE = r'<\|"\|>'
_BARE_JSON = r'\{\s*(?:"type"\s*:\s*"function"\s*,\s*)?"name"\s*:\s*"([^"]*)"'


class Call(NamedTuple):
    name: str
    arguments: Object
    as_text: dict[str, str]  # arguments that may also be text, as neither format nor schema says
    id: Any = None  # by which a result may name it

    def to_row(self) -> Object:
        return {"name": self.name, "arguments": self.arguments}


def read_bare_json(scanner: Scanner) -> list[Call]:
    """Llama 3: {"name": NAME, "parameters": {...}} opens the turn. Other JSON is a reply."""
    if scanner.peek(_BARE_JSON + r'\s*,\s*"parameters"'):
        return _json_calls(scanner)
    if (named := scanner.peek(_BARE_JSON)) and named[1] in scanner.tools:
        start = scanner.at
        scanner.json()  # a call that is cut off before its parameters
        scanner.at = start
    return []


def _read_tagged(scanner: Scanner) -> list[Call]:
    """Within <tool_call>: JSON (Hermes, Qwen 2.5 and 3), or one of two kinds of XML."""
    if scanner.take("<function="):
        calls = _read_function(scanner)
    elif not scanner.peek(r"[{\[]"):
        calls = [_glm_call(scanner)]
    else:
        calls = [_json_call(scanner.json(), "arguments")]
    scanner.expect("</tool_call>")
    return calls


def _read_function(scanner: Scanner) -> list[Call]:
    """Qwen 3.5, Qwen3-Coder, Nemotron: <function=NAME><parameter=KEY>TEXT</parameter></function>.

    Llama 3.1 may write a JSON object in place of the parameters.
    """
    name = scanner.expect(r"([^<>\n]++)>")[1]
    if scanner.peek(r"\{"):
        call = _call(name, scanner.json())
    else:
        texts = {}
        while key := scanner.take(r"<parameter=([^<>\n]++)>"):
            text = scanner.until(r"</parameter>(?=\s*+(?:<parameter=|</function>))")
            texts[key[1]] = text.removeprefix("\n").removesuffix("\n")
        call = _typed_call(scanner, name, texts)
    scanner.expect("</function>")
    return [call]


def _glm_call(scanner: Scanner) -> Call:
    """GLM 4.5 to 5: NAME<arg_key>KEY</arg_key><arg_value>TEXT</arg_value>."""
    name = scanner.expect(r'([^<>\n{}()"]++)')[1].strip()
    texts = {}
    while key := scanner.take(r"<arg_key>([^<]++)</arg_key>\s*<arg_value>"):
        texts[key[1]] = scanner.until(r"</arg_value>(?=\s*+(?:<arg_key>|</tool_call>))")
    return _typed_call(scanner, name, texts)


def _read_python_tag(scanner: Scanner) -> list[Call]:
    """Llama 3 after <|python_tag|>: JSON, or NAME.call(KEY=VALUE) for its built-in tools."""
    if scanner.peek(r"\{"):
        return _json_calls(scanner)
    calls = _python_calls(scanner.until(r"<\|eo[mt]_id\|>|\Z"))
    return [call._replace(name=call.name.removesuffix(".call")) for call in calls]


def _read_mistral(scanner: Scanner) -> list[Call]:
    """Mistral after [TOOL_CALLS]: a JSON list of calls, or NAME[ARGS]{...} in later models."""
    if named := scanner.take(r"([^\[\]{}\n]++)(?:\[CALL_ID\](\w*+))?\[ARGS\]"):
        return [_call(named[1], scanner.json(), named[2])]
    if not isinstance(listed := scanner.json(), list) or not listed:
        raise MarkupError
    return [_json_call(each, "arguments") for each in listed]


def _read_harmony(scanner: Scanner) -> list[Call]:
    """gpt-oss: a message to=functions.NAME, whose channel stands before or after that."""
    name = scanner.expect(rf"(?:functions\.)?({_NAME})")[1]
    scanner.expect(r"(?:<\|channel\|>|<\|constrain\|>|[\w ])*+<\|message\|>")
    call = _call(name, scanner.json())
    scanner.expect(r"<\|call\|>|<\|end\|>|\Z")
    return [call]


def _read_gemma(scanner: Scanner) -> list[Call]:
    """Gemma 4: call:NAME{KEY:VALUE}, like JSON with bare keys and a token for a quote."""
    call = _call(scanner.expect(r"call:([^<>{}\n]++)")[1], _gemma_value(scanner, MAX_DEPTH))
    scanner.expect(r"<tool_call\|>")
    return [call]


def _gemma_value(scanner: Scanner, depth: int) -> Any:
    if depth < 0:
        raise MarkupError
    if scanner.take(_GEMMA_QUOTE):
        return scanner.until(_GEMMA_QUOTE)
    if scanner.take(r"\["):
        return [_gemma_value(scanner, depth - 1) for _ in _items(scanner, r"\]")]
    if scanner.take(r"\{"):
        return {_gemma_key(scanner): _gemma_value(scanner, depth - 1) for _ in _items(scanner, "}")}
    with _malformed():
        return literal(scanner.expect(r"([\w.+-]++)")[1])


def _gemma_key(scanner: Scanner) -> str:
    is_quoted = scanner.take(_GEMMA_QUOTE)
    key = scanner.until(_GEMMA_QUOTE) if is_quoted else scanner.expect(r"([^:,{}<]++)")[1].rstrip()
    scanner.expect(":")
    return key


def _items(scanner: Scanner, closing: str) -> Iterator[None]:
    """Stops at each item of a list with commas, for the caller to read it."""
    if scanner.take(closing):
        return
    yield
    while scanner.take(","):
        yield
    scanner.expect(closing)


def _read_lfm(scanner: Scanner) -> list[Call]:
    """LFM2: [NAME(KEY=VALUE), ...]."""
    return _python_calls(scanner.until(r"<\|tool_call_end\|>"))


def _read_olmo(scanner: Scanner) -> list[Call]:
    """Olmo 3: NAME(KEY=VALUE), one on each line."""
    lines = scanner.until("</function_calls>").strip().split("\n")
    return [call for line in lines for call in _python_calls(line)]


def _python_calls(text: str) -> list[Call]:
    with _malformed():
        return [_call(**each) for each in python_calls(text, strict=True)]


def _json_calls(scanner: Scanner) -> list[Call]:
    calls = [_json_call(scanner.json(), "parameters", "arguments")]
    while scanner.take(r"[;,]?\s*+(?=\{)"):
        calls.append(_json_call(scanner.json(), "parameters", "arguments"))
    return calls


def _json_call(written: Any, *keys: str) -> Call:
    """The call in an object that has a name, and any arguments under one of `keys`."""
    if not isinstance(written, dict):
        raise MarkupError
    key = next((key for key in keys if key in written), None)
    if key is None and written.keys() - {"name", "id", "type"}:
        raise MarkupError
    return _call(written.get("name"), written.get(key, {}), written.get("id"))


def _typed_call(scanner: Scanner, name: str, texts: dict[str, str]) -> Call:
    tool = scanner.tools.get(name, {})
    found = {key: meanings(text, tool, key) for key, text in texts.items()}
    as_text = {key: texts[key] for key, values in found.items() if len(values) > 1}
    return Call(name, {key: values[0] for key, values in found.items()}, as_text)


def _call(name: Any, arguments: Any, call_id: Any = None) -> Call:
    if not (name and isinstance(name, str) and isinstance(arguments, dict)):
        raise MarkupError
    return Call(name, arguments, {}, call_id)


@contextmanager
def _malformed() -> Iterator[None]:
    try:
        yield
    except (ValueError, RecursionError):
        raise MarkupError from None


# The pattern that opens each format, without groups, and its reader.
FORMATS: list[tuple[str, Callable[[Scanner], list[Call]]]] = [
    ("<tool_call>", _read_tagged),
    ("<function=", _read_function),
    (r"<\|python_tag\|>", _read_python_tag),
    (r"\[TOOL_CALLS\]", _read_mistral),
    (
        rf"(?:\A|<\|start\|>assistant(?:{_CHANNEL})?|{_CHANNEL}) to=|\Ato=(?=functions\.)",
        _read_harmony,
    ),
    (r"<\|tool_call>", _read_gemma),
    (r"<\|tool_call_start\|>", _read_lfm),
    ("<function_calls>", _read_olmo),
]
