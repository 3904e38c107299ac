"""Reads YAML into a tree of untyped nodes that know their place in the file."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import yaml
from yaml.reader import ReaderError

from ..errors import InputError
from .findings import Findings, KeyPath, Position

MAX_BYTES = 1_000_000
MAX_DEPTH = 32
MAX_VALUES = 100_000  # with aliases expanded
CHARACTERS_PER_VALUE = 64  # longer text counts as several values

_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


@dataclass(frozen=True, slots=True)
class Node:
    """A YAML scalar, list or mapping, with its place in the file."""

    content: "str | list[Node] | dict[str, tuple[Position, Node]]"  # a mapping keeps keys' places
    position: Position
    plain: bool = False  # a scalar without quotes, whose type depends on what is wanted
    size: int = 1
    depth: int = 0


def read_document(path: Path, findings: Findings) -> Node:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read the manifest {path}: {error.strerror}.") from None
    start = Position(1, 1)
    if len(data) > MAX_BYTES:
        fix = "Shorten it with anchors, and with seeds: {start: 0, count: N}."
        _refuse(findings, start, f"the file is larger than {MAX_BYTES:,} bytes", fix)
    try:
        return _Composer(yaml.parse(data, _Loader), findings).document()
    except yaml.MarkedYAMLError as error:
        context = f" {error.context}" if error.context else ""
        if error.context and error.context_mark:
            context += f" on line {error.context_mark.line + 1}"
        fix = "Indent with spaces, close every bracket, and quote text that holds : or #."
        if "nesting depth" in str(error.problem):  # the scanner reads ahead of our own check
            fix = f"Keep to {MAX_DEPTH} levels."
        at = _position(error.problem_mark)
        if line := _line_with_no_break_space(data, at):
            fix = f"Line {line} has a no-break space; type a plain space in its place."
        _refuse(findings, at, f"invalid YAML: {error.problem}{context}", fix)
    except ReaderError as error:
        lines = data[: error.position].split(b"\n")
        at = Position(len(lines), len(lines[-1]) + 1)
        _refuse(findings, at, f"unreadable text: {error.reason}", "Save the file as UTF-8.")


class _Composer:
    """Builds nodes from the parser's events, and stops as soon as a file exceeds a limit."""

    def __init__(self, events: Iterator[Any], findings: Findings) -> None:
        self.events = events
        self.findings = findings
        self.anchors: dict[str, Node] = {}
        self.size = 0

    def document(self) -> Node:
        starts = (event for event in self.events if isinstance(event, yaml.DocumentStartEvent))
        if next(starts, None) is None:
            fix = "`studyctl init temporal` writes a first study."
            _refuse(self.findings, Position(1, 1), "the file is empty", fix)
        root = self.node(next(self.events), ())
        if second := next(starts, None):
            at = _position(second.start_mark)
            _refuse(self.findings, at, "a second YAML document starts here", "Keep one per file.")
        return root

    def node(self, event: Any, path: KeyPath) -> Node:
        at = _position(event.start_mark)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                cause = f"no finished anchor &{event.anchor} comes before this alias"
                _refuse(self.findings, at, cause, "Define it first, or quote the text.")
            node = self.anchors[event.anchor]
            self.grow(node.size, len(path) + node.depth, at)
            return node
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            fix = "Put quotes around text that starts with !, such as a formula."
            _refuse(self.findings, at, f"YAML reads {event.tag[:40]!r} as a tag", fix)
        size_before = self.size
        if isinstance(event, yaml.ScalarEvent):
            self.grow(1 + len(event.value) // CHARACTERS_PER_VALUE, len(path), at)
            node = Node(event.value, at, event.implicit[0], self.size - size_before)
        else:
            self.grow(1, len(path) + 1, at)
            if isinstance(event, yaml.SequenceStartEvent):
                content = children = [
                    self.node(item, (*path, index)) for index, item in enumerate(self.members())
                ]
            else:
                content = self.mapping(path)
                children = [child for _, child in content.values()]
            depth = 1 + max((child.depth for child in children), default=0)
            node = Node(content, at, size=self.size - size_before, depth=depth)
        if event.anchor:
            self.anchors[event.anchor] = node
        return node

    def members(self) -> Iterator[Any]:
        while not isinstance(event := next(self.events), yaml.CollectionEndEvent):
            yield event

    def mapping(self, path: KeyPath) -> dict[str, tuple[Position, Node]]:
        entries: dict[str, tuple[Position, Node]] = {}
        merged: dict[str, tuple[Position, Node]] = {}
        for event in self.members():
            key = self.node(event, (*path, "?"))
            if not isinstance(key.content, str):
                _refuse(self.findings, key.position, "a key must be text", "Put it in quotes.")
            place = (*path, key.content)
            value = self.node(next(self.events), place)
            if key.content in entries:
                cause = f"duplicate key, first on line {entries[key.content][0].line}"
                self.findings.error(place, cause, "Keep one of them.", at=key.position)
            elif key.plain and key.content == "<<":
                self.merge(value, merged, place)
            else:
                entries[key.content] = (key.position, value)
        return merged | entries

    def merge(self, value: Node, merged: dict[str, tuple[Position, Node]], path: KeyPath) -> None:
        for source in value.content if isinstance(value.content, list) else [value]:
            if isinstance(source.content, dict):
                for name, entry in source.content.items():
                    merged.setdefault(name, entry)
            else:
                fix = "Write <<: *anchor."
                self.findings.error(path, "only mappings can be merged", fix, at=source.position)

    def grow(self, size: int, depth: int, at: Position) -> None:
        self.size += size
        if self.size > MAX_VALUES:
            cause = f"with its aliases expanded, the file holds more than {MAX_VALUES:,} values"
            _refuse(self.findings, at, cause, "Use fewer aliases, or split the study.")
        if depth > MAX_DEPTH:
            _refuse(self.findings, at, f"nested more than {MAX_DEPTH} levels deep", "Flatten it.")


def _line_with_no_break_space(data: bytes, at: Position) -> int | None:
    """The line, at or just before an error, with a no-break space. YAML takes it for a letter."""
    lines = list(enumerate(data.splitlines(), start=1))[max(at.line - 2, 0) : at.line]
    return next((number for number, line in lines if "\xa0".encode() in line), None)


def _position(mark: Any) -> Position:
    return Position(mark.line + 1, mark.column + 1) if mark else Position(1, 1)


def _refuse(findings: Findings, at: Position, cause: str, fix: str) -> NoReturn:
    findings.error((), cause, fix, at=at)
    findings.stop()
