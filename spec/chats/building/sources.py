"""Reads source files, telling each row's format by its keys."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from ...errors import InputError
from ...phrases import one_line
from ..lines import RowError, read_rows
from ..rows import Object
from . import bfcl, openai, when2call
from .example import Example, Unusable

SOURCE = "source"


class Skips(dict[tuple[str, str], list[str]]):
    """The places of the rows that gave nothing, by what was to be made and why it was not."""

    @contextmanager
    def noting(self, product: str, where: str) -> Iterator[None]:
        try:
            yield
        except Unusable as reason:
            self.setdefault((product, str(reason)), []).append(where)


class Sources:
    """The examples of several files, with BFCL's questions joined to their answers."""

    def __init__(self, paths: Sequence[Path], skips: Skips) -> None:
        self.examples: list[Example] = []
        self.rows: dict[Path, int] = {}  # of each file that was read
        self._skips = skips
        self._questions: list[tuple[Path, Example]] = []
        self._answers: dict[str | None, list[Object]] = {}
        for path in paths:
            self._read(path)
        for path in dict.fromkeys(path for path, each in self._questions if self._is_open(each)):
            for answers in filter(os.path.isfile, bfcl.answer_files(path)):
                self._read(answers)
        if self._answers and not self._questions and not self.examples:
            names = one_line(", ".join(map(str, paths)))
            raise InputError(f"{names}: these are BFCL's answers. Name their questions too.")
        for _, question in self._questions:
            with skips.noting(SOURCE, question.where):
                answer = self._answers.get(question.id)
                self._add(bfcl.with_answer(question, answer) if answer else question)

    def _is_open(self, question: Example) -> bool:
        return question.right_calls is None and question.id not in self._answers

    def _read(self, path: Path) -> None:
        if os.path.realpath(path) not in map(os.path.realpath, self.rows):
            rows = read_rows(path, lambda row, _, where: self._parse(row, path, where))
            self.rows[path] = len(rows)

    def _parse(self, row: Object, path: Path, where: str) -> None:
        with self._skips.noting(SOURCE, where):
            if "correct_answer" in row:
                self._add(when2call.parse_row(row, where))
            elif "messages" in row:
                self._add(openai.parse_chat(row, where))
            elif isinstance(row.get("question"), list):
                self._questions.append((path, bfcl.parse_question(row, where)))
            elif "ground_truth" in row:
                identifier, calls = bfcl.parse_answer(row)
                if self._answers.setdefault(identifier, calls) != calls:
                    raise RowError(f"{identifier[:60]!r} already has another answer.")
            else:
                raise RowError(
                    "the row is in no known format. It needs messages (a chat), correct_answer "
                    "(When2Call), or ground_truth or a list under question (BFCL)."
                )

    def _add(self, example: Example) -> None:
        if not example.side.tools:
            raise Unusable("no tools are offered")
        self.examples.append(example)
