"""Reads JSON Lines within limits, and names each malformed row by file and line."""

import os
import re
from collections.abc import Callable, Iterator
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
_ARRAY = re.compile(r"\s*\[\s*(\{|$)")

Row = TypeVar("Row")


class RowError(Exception):
    """Why a row is malformed. `read_rows` adds the place."""


def read_rows(path: Path | str, parse: Callable[[Object, int, str], Row]) -> list[Row]:
    """The result of `parse(object, line number, "file:line")` for each line that is not blank."""
    name = one_line(str(path))
    rows: list[Row] = []
    problems: list[str] = []
    for number, line in _lines(path, name):
        where = f"{name}:{number}"
        if not rows and not problems:
            _check_opening(line, where)
        try:
            row = parse_json(line)
            if not isinstance(row, dict):
                raise RowError("a row must be a JSON object. Write one {...} on each line.")
            rows.append(parse(row, number, where))
        except RowError as error:
            if len(problems) == MAX_PROBLEMS:
                problems.append(f"{name}: more rows are malformed, from line {number} on.")
                break
            problems.append(f"{where}: {one_line(str(error)[:_MAX_MESSAGE])}")
    if problems:
        raise InputError("\n".join(problems))
    if not rows:
        raise InputError(f"{name}: the file is empty. Write one JSON object on each line.")
    return rows


def _check_opening(line: str, where: str) -> None:
    """Refuse UTF-16 or plain JSON by its first line, rather than report every line."""
    if "\0" in line:  # as in UTF-16
        raise InputError(f"{where}: the line is not UTF-8 text. Save the file as UTF-8.")
    if line.strip() == "{" or _ARRAY.match(line):
        query = "." if line.strip() == "{" else ".[]"
        raise InputError(
            f"{where}: the file is JSON, not JSON Lines. Write one {{...}} on each line, "
            f"as `jq -c '{query}' FILE` does."
        )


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


def _lines(path: Path | str, name: str) -> Iterator[tuple[int, str]]:
    too_large = InputError(
        f"{name}: the file has more than {MAX_FILE_BYTES:,} bytes or {MAX_LINES:,} lines. "
        "Use a sample of it."
    )
    try:
        # Undecodable bytes are kept, so that `parse_json` can refuse them by line.
        with Path(path).open(encoding="utf-8-sig", errors="surrogateescape") as file:
            if os.fstat(file.fileno()).st_size > MAX_FILE_BYTES:
                raise too_large
            number = size = 0
            while line := file.readline(MAX_LINE_CHARACTERS + 1):
                number, size = number + 1, size + len(line)  # a pipe has no size to ask for
                if number > MAX_LINES or size > MAX_FILE_BYTES:
                    raise too_large
                line = line.removesuffix("\n")
                if len(line) > MAX_LINE_CHARACTERS:
                    raise InputError(
                        f"{name}:{number}: the line is longer than {MAX_LINE_CHARACTERS:,} "
                        "characters. Write one JSON object on each line."
                    )
                if line.strip():
                    yield number, line
    except OSError as error:
        raise InputError(f"{name}: cannot read the file: {error.strerror}.") from None
    except ValueError:
        raise InputError(f"{name}: no file can have this name.") from None


def is_readable(line: str) -> bool:
    """Whether a line that is about to be written keeps to the limits."""
    try:
        parse_json(line)
    except RowError:
        return False
    return len(line) <= MAX_LINE_CHARACTERS
