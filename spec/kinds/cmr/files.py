"""Rules for what the twin, prompt and template files of a CMR study hold."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from ...chats import Chat, Prompt, Side, Twin, read_chats, read_prompts, read_twins
from ...errors import InputError
from ...parsing.findings import Findings, KeyPath
from ...phrases import listed, plural, quoted
from .manifest import CmrManifest, CmrTask
from .settings import BUILT_IN_REWARD

MAX_TEMPLATE_CHARACTERS = 1_000_000


class _File(NamedTuple):
    """A file as one setting names it. One that cannot be read has no rows."""

    path: KeyPath
    name: str
    rows: Sequence[Any]
    lines: dict[str, int]  # the first line of each side, by its key


class _Reader:
    """Reads each file once, and reports its faults at the first setting that names it."""

    def __init__(self, base: Path, findings: Findings) -> None:
        self._base, self._findings = base, findings
        self._read: dict[tuple[Callable[..., Any], Path], tuple[Sequence[Any], dict[str, int]]] = {}

    def __call__(self, read: Callable[[Path], Sequence[Any]], name: str, path: KeyPath) -> _File:
        key = (read, self._base / name)
        if self._findings.is_replaced(path):
            return _File(path, name, (), {})
        if key not in self._read:
            rows = self._rows(read, self._base / name, path)
            self._read[key] = rows, dict(reversed(list(requests_and_lines(rows))))
        return _File(path, name, *self._read[key])

    def _rows(self, read: Callable[[Path], Any], file: Path, path: KeyPath) -> Sequence[Any]:
        try:
            return read(file)
        except InputError as error:
            for line in str(error).split("\n"):
                self._findings.error(path, line.removeprefix(f"{self._base}{os.sep}"), "")
            return ()


def check_files(
    manifest: CmrManifest, crossed: Iterable[tuple[str, str]], base: Path, findings: Findings
) -> None:
    """Check every file that the plan reads. `crossed` holds its pairs of task and variant."""
    read = _Reader(base, findings)

    @cache
    def training_twins(variant: str) -> list[_File]:
        cmr, files = manifest.variants[variant].cmr, []
        for family, name in cmr.families.items() if cmr.enabled else ():
            files.append(read(read_twins, name, ("variants", variant, "cmr", "families", family)))
            if family not in cmr.pos_only:
                _require_negatives(files[-1], f"add {quoted(family)} to pos_only", findings)
        return files

    trained_on: dict[str, dict[str, _File]] = {task: {} for task in manifest.tasks}
    for task, variant in crossed:
        trained_on[task] |= {file.name: file for file in training_twins(variant)}
    for name, task in manifest.tasks.items():
        path = ("tasks", name)
        prompts, held_out = (
            read(read_prompts, getattr(task, key), (*path, key))
            for key in ("prompts", "held_out_prompts")
        )
        if task.reward == BUILT_IN_REWARD:
            _require_calls(prompts, findings)
            _require_calls(held_out, findings)
        training = [prompts, *trained_on[name].values()]
        if task.warmup:
            training.append(read(read_chats, task.warmup.data, (*path, "warmup", "data")))
        for measured in (held_out, *_measured_twins(task, path, read, findings)):
            for file in training:
                _refuse_overlap(measured, file, findings)
        if task.chat_template is not None:
            read(_check_template, task.chat_template, (*path, "chat_template"))


def _measured_twins(
    task: CmrTask, path: KeyPath, read: _Reader, findings: Findings
) -> Iterator[_File]:
    for name, family in task.twins.items():
        file = read(read_twins, family.held_out, (*path, "twins", name, "held_out"))
        if not family.pos_only:
            _require_negatives(file, "set `pos_only: true`", findings)
        if len(file.rows) == 1:
            cause = f"{file.name} has one twin, and an interval on drift needs two or more"
            findings.error(file.path, cause, "Add twins.")
        _refuse_repeats(file, findings)
        yield file


def requests_and_lines(rows: Iterable[Twin | Prompt | Chat]) -> Iterator[tuple[str, int]]:
    for row in rows:
        sides = (row.pos, row.neg) if isinstance(row, Twin) else (row.side,)
        # Training on a request teaches the calls that follow it, so a prefix makes no new side.
        requests = (Side(side.messages, side.tools) for side in sides if side is not None)
        yield from ((request.key, row.line) for request in requests)


def _refuse_repeats(file: _File, findings: Findings) -> None:
    first: dict[tuple[str, str | None], int] = {}
    if lines := [
        twin.line
        for twin in file.rows
        if first.setdefault((twin.pos.key, twin.neg and twin.neg.key), twin.line) != twin.line
    ]:
        cause = f"{_places(file, lines)} repeats an earlier twin, which would narrow the intervals"
        findings.error(file.path, cause, "Remove the repeats.")


def _places(file: _File, lines: Sequence[int]) -> str:
    more = f" (and {plural('line', len(lines) - 1)} {listed(lines[1:])})" if len(lines) > 1 else ""
    return f"{file.name}:{lines[0]}{more}"


def _require_negatives(file: _File, alternative: str, findings: Findings) -> None:
    if lines := [twin.line for twin in file.rows if twin.neg is None]:
        cause, fix = f"{_places(file, lines)}: no neg side", f"Add it, or {alternative}."
        findings.error(file.path, cause, fix, premises=["pos_only"])


def _require_calls(file: _File, findings: Findings) -> None:
    own = "or set `reward` to a function of yours"
    if lines := [prompt.line for prompt in file.rows if prompt.calls is None]:
        cause = f'{_places(file, lines)}: no "calls", which the built-in reward needs'
        fix = f"List the right calls ([] for none), {own}."
        findings.error(file.path, cause, fix, premises=["reward"])
    elif file.rows and file.path[-1] == "held_out_prompts" and not any(p.calls for p in file.rows):
        cause = f"no prompt in {file.name} has a right call, so the skill cannot be measured"
        findings.error(file.path, cause, "Add some.", premises=["reward"])


def _refuse_overlap(measured: _File, training: _File, findings: Findings) -> None:
    shared = measured.lines.keys() & training.lines.keys()
    if pairs := sorted((measured.lines[key], training.lines[key]) for key in shared):
        lines = list(dict.fromkeys(line for line, _ in pairs))
        findings.error(
            measured.path,
            f"{_places(measured, lines)} is held out, but also occurs in training, at "
            f"{training.name}:{pairs[0][1]}",
            "Remove it from one of the files; `studyctl twins` makes splits that do not leak.",
        )


def _check_template(file: Path) -> tuple[()]:
    read_template(file)
    return ()  # it has no rows


def read_template(file: Path) -> str:
    """The text of a chat template. Raises InputError."""
    try:
        with file.open(encoding="utf-8-sig") as stream:
            text = stream.read(MAX_TEMPLATE_CHARACTERS + 1)
    except UnicodeDecodeError:
        raise InputError(f"{file}: this is not UTF-8 text. Save the file as UTF-8.") from None
    except (OSError, ValueError) as error:
        why = getattr(error, "strerror", error)
        raise InputError(f"{file}: cannot read the file: {why}.") from None
    if not text.strip() or len(text) > MAX_TEMPLATE_CHARACTERS:
        raise InputError(f"{file}: a template has 1 to {MAX_TEMPLATE_CHARACTERS:,} characters.")
    return text
