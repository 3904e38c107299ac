"""Collects all that is wrong with a manifest, so that it can be shown at once."""

import re
from collections.abc import Iterable
from typing import NamedTuple, NoReturn

from ..errors import InputError
from ..phrases import one_line, quoted

MAX_ERRORS = 100

KeyPath = tuple[str | int, ...]


class Position(NamedTuple):
    line: int  # both from 1
    column: int


class Problem(NamedTuple):
    """One error in a manifest."""

    position: Position
    path: KeyPath
    cause: str
    fix: str

    def __str__(self) -> str:
        place = f"{dotted(self.path)}: " if self.path else ""
        # An error in an input file comes as whole sentences, with no fix of its own.
        return f"{place}{self.cause}. {self.fix}" if self.fix else place + self.cause


class ManifestError(InputError):
    """The message has one line per problem: `file:line:column: key.path: cause. Fix.`"""

    def __init__(self, file: str, problems: list[Problem]) -> None:
        super().__init__(file, problems)
        self.file = file
        self.problems = sorted(problems, key=lambda problem: problem.position)

    def __str__(self) -> str:
        lines = [
            one_line(f"{self.file}:{problem.position.line}:{problem.position.column}: {problem}")
            for problem in self.problems
        ]
        if len(lines) >= MAX_ERRORS:
            lines.append(f"Stopped after {MAX_ERRORS} errors.")
        return "\n".join(lines)


class Findings:
    """The errors and warnings of one manifest, and the place of each of its keys."""

    def __init__(self, file: str) -> None:
        self.file = file
        self.positions: dict[KeyPath, Position] = {(): Position(1, 1)}
        self.errors: dict[tuple[Position, str], Problem] = {}  # an anchor's fault counts once
        self.warnings: list[str] = []
        self.replaced: set[KeyPath] = set()  # invalid values, for which the rules see a stand-in

    def error(
        self,
        path: KeyPath,
        cause: str,
        fix: str,
        *,
        at: Position | None = None,
        premises: Iterable[str] = (),
    ) -> None:
        """Record an error, unless it may only follow from an invalid value or `premises` key."""
        if self.doubts(premises, path) or self.is_replaced(path):
            return
        at = at or next(self.positions[part] for part in _prefixes(path) if part in self.positions)
        self.errors.setdefault((at, cause), Problem(at, path, cause, fix))
        if len(self.errors) >= MAX_ERRORS:
            self.stop()

    def advise(self, path: KeyPath, advice: str) -> None:
        """Add a sentence to the fix of each error that has been recorded at `path`."""
        for key, problem in self.errors.items():
            if problem.path == path:
                self.errors[key] = problem._replace(fix=f"{problem.fix} {advice}")

    def warn(self, path: KeyPath, text: str) -> None:
        self.warnings.append(one_line(f"{dotted(path)}: {text}"))

    def is_replaced(self, path: KeyPath) -> bool:
        return not self.replaced.isdisjoint(_prefixes(path))

    def doubts(self, keys: Iterable[str], near: KeyPath = ()) -> bool:
        """Whether a key of these names was invalid, other than in a sibling of `near`'s entry."""
        return any(
            path[-1] == key and (path[:1] != near[:1] or path[:2] == near[:2])
            for key in keys
            for path in self.replaced
        )

    def stop(self) -> NoReturn:
        raise ManifestError(self.file, list(self.errors.values())) from None


def dotted(path: KeyPath) -> str:
    parts = (
        f".{part}" if re.fullmatch(r"[\w-]{1,64}", part) else f"[{quoted(part)}]"
        for part in map(str, path)
    )
    shown = (
        f"[{key}]" if isinstance(key, int) else part for key, part in zip(path, parts, strict=True)
    )
    return "".join(shown).removeprefix(".")


def _prefixes(path: KeyPath) -> list[KeyPath]:
    return [path[:length] for length in range(len(path), -1, -1)]
