"""Reads rows of JSON within limits, and names each by its file and line."""

import json
import os
import re
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from pydantic_core import from_json

from ..errors import InputError
from ..phrases import one_line
from .rows import Object

MAX_FILE_BYTES = 200_000_000
MAX_LINES = 1_000_000
MAX_LINE_CHARACTERS = 1_000_000
MAX_DEPTH = 32
MAX_PROBLEMS = 20
_MAX_MESSAGE = 300
_CHUNK = 1_000_000  # characters
_DOCUMENT = re.compile(r"\s*(?:(?P<array>\[)\s*(?=\{|$)|(?=\{[ \t]*\n))")
_LINE = re.compile(r".*\n?")
_BETWEEN_ROWS = re.compile(r"[\s,]*")

Row = TypeVar("Row")


class RowError(Exception):
    """Why a row is malformed. `read_rows` adds the place."""


class Unusable(Exception):
    """A well-formed row or turn must be skipped. The message is the reason shown to the user."""


def read_rows(path: Path | str, parse: Callable[[Object, int, str], Row]) -> list[Row]:
    """The result of `parse(object, line number, "file:line")` for each line that is not blank."""
    name = one_line(str(path))
    text = _read_text(path, name)
    rows: list[Row] = []
    problems: list[str] = []
    for number, line in _lines(text):
        where = f"{name}:{number}"
        if not rows and not problems and (opening := _DOCUMENT.match(text)):
            raise InputError(
                f"{where}: the file is JSON, not JSON Lines. Write one {{...}} on each line, "
                f"as `jq -c '{'.[]' if opening['array'] else '.'}' FILE` does."
            )
        try:
            rows.append(parse(parse_row(line), number, where))
        except RowError as error:
            if len(problems) == MAX_PROBLEMS:
                problems.append(f"{name}: more rows are malformed, from line {number} on.")
                break
            problems.append(f"{where}: {one_line(str(error)[:_MAX_MESSAGE])}")
    if problems:
        raise InputError("\n".join(problems))
    if not rows:
        raise empty_file(name)
    return rows


def empty_file(name: str) -> InputError:
    return InputError(f"{name}: the file is empty. Write one JSON object on each line.")


def row_texts(path: Path) -> Iterator[tuple[str, str]]:
    """Each row's place and text, from JSON Lines (file:line) or a JSON array (file[index])."""
    name = one_line(str(path))
    text = _read_text(path, name)
    opening = _DOCUMENT.match(text)
    if opening and not _has_several_lines_of_json(text):
        yield from _items(text, opening.end(), name, closing="]" if opening["array"] else "")
    else:
        yield from ((f"{name}:{number}", line) for number, line in _lines(text))


def _has_several_lines_of_json(text: str) -> bool:
    first = [line for _, line in islice(_lines(text), 2)]
    return len(first) == 2 and is_readable(first[0])


def _items(text: str, start: int, name: str, closing: str) -> Iterator[tuple[str, str]]:
    """The values from `start` on, one at a time. Past a fault no row's start can be found."""
    decoder, last = json.JSONDecoder(), len(text.rstrip()) - len(closing)
    for index in range(MAX_LINES + 1):
        if start == last and text.startswith(closing, start):
            return
        try:
            _, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            line = getattr(error, "lineno", None) or text.count("\n", 0, start) + 1
            raise InputError(
                f"{name}:{line}: the JSON is broken or cut short here. Repair it, or write one "
                "{...} on each line, so that a broken row can be skipped."
            ) from None
        yield f"{name}[{index}]", text[start:end]
        between = _BETWEEN_ROWS.match(text, end, max(end, last))
        start = between.end() if between else end
    raise _too_large(name)


def parse_row(line: str) -> Object:
    if len(line) > MAX_LINE_CHARACTERS:
        raise RowError(
            f"the line is longer than {MAX_LINE_CHARACTERS:,} characters. "
            "Write one JSON object on each line."
        )
    if not isinstance(row := parse_json(line), dict):
        raise RowError("a row must be a JSON object. Write one {...} on each line.")
    return row


def parse_json(text: str, subject: str = "the line") -> Any:
    try:
        value = from_json(text.encode(), allow_inf_nan=False)
    except UnicodeEncodeError:
        raise RowError(f"{subject} is not UTF-8 text. Save the file as UTF-8.") from None
    except ValueError as error:
        if "recursion limit" in str(error):
            raise _too_deep(subject) from None
        cause = str(error).replace(" line 1 column", " column")
        fix = ' Its curly quotes may have to be straight ones (").' * ("“" in text or "”" in text)
        raise RowError(f"{subject} is not one whole JSON value: {cause}.{fix}") from None
    _check_values(value, subject)
    return value


def _check_values(value: object, subject: str) -> None:
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        below: list[object] = []
        for item in level:
            if isinstance(item, dict):
                below.extend(item.values())
            elif isinstance(item, list):
                below.extend(item)
            elif isinstance(item, float) and abs(item) == float("inf"):
                raise RowError(f"{subject} holds a number too large for a float.")
        if not below:
            return
        level = below
    raise _too_deep(subject)


def _too_deep(subject: str) -> RowError:
    return RowError(f"{subject} is nested more than {MAX_DEPTH} levels deep. Flatten it.")


def _too_large(name: str) -> InputError:
    return InputError(
        f"{name}: the file has more than {MAX_FILE_BYTES:,} bytes or {MAX_LINES:,} lines. "
        "Use a sample of it."
    )


def _read_text(path: Path | str, name: str) -> str:
    try:
        # Undecodable bytes are kept, so that `parse_json` can refuse them by line.
        with Path(path).open(encoding="utf-8-sig", errors="surrogateescape") as file:
            if os.fstat(file.fileno()).st_size > MAX_FILE_BYTES:
                raise _too_large(name)
            chunks = iter(lambda: file.read(_CHUNK), "")
            text = "".join(islice(chunks, MAX_FILE_BYTES // _CHUNK + 1))  # a pipe has no size
    except OSError as error:
        raise InputError(f"{name}: cannot read the file: {error.strerror}.") from None
    except ValueError:
        raise InputError(f"{name}: no file can have this name.") from None
    if "\0" in text[:8]:  # as in UTF-16
        raise InputError(f"{name}:1: the line is not UTF-8 text. Save the file as UTF-8.")
    is_long = text.count("\n", 0, -1) >= MAX_LINES and not _DOCUMENT.match(text)
    if len(text) > MAX_FILE_BYTES or is_long:
        raise _too_large(name)
    return text


def _lines(text: str) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(_LINE.finditer(text), 1):
        if line[0].strip():
            yield number, line[0].removesuffix("\n")


def is_readable(line: str) -> bool:
    """Whether a line that is about to be written keeps to the limits."""
    try:
        parse_json(line)
    except RowError:
        return False
    return len(line) <= MAX_LINE_CHARACTERS
