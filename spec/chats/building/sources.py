"""Reads source files as Examples, telling each row's format by its keys."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from ...errors import InputError
from ...phrases import one_line
from ..layouts.conversation import read_conversation
from ..layouts.shapes import is_chat
from ..lines import MAX_FILE_BYTES, RowError, Unusable, empty_file, parse_row, row_texts
from ..rows import Object
from .benchmarks import (
    answer_files,
    parse_bfcl_answer,
    parse_bfcl_question,
    parse_when2call,
    with_answer,
)
from .chat_turns import chat_row
from .example import Example, SourceRow
from .skips import SOURCE, Skips

MAX_TURN_CHARACTERS = MAX_FILE_BYTES  # of all chats' turns, each with its history and tools
_PROBLEMS_SHOWN = 5


class SourceReader:
    """The rows of several files, with BFCL's questions joined to their answers."""

    def __init__(self, paths: Sequence[Path], skips: Skips, max_characters: int) -> None:
        self.rows: list[SourceRow] = []
        self.counts: dict[Path, int] = {}  # how many rows each file had
        self.left_out: Counter[str] = Counter()  # how many chats had each thing that is not read
        self._skips = skips
        self._max_characters = max_characters
        self._characters = 0
        self._real_paths: set[str] = set()
        self._questions: list[tuple[Path, Example]] = []
        self._answers: dict[str | None, tuple[str, list[Object]]] = {}  # place and calls, by id
        self._disputed: set[str | None] = set()
        for path in paths:
            self._read(path)
        for path in dict.fromkeys(
            path for path, each in self._questions if self._lacks_answer(each)
        ):
            for answers in filter(os.path.isfile, answer_files(path)):
                self._read(answers)
        if self._answers and not self._questions and not self.rows:
            names = one_line(", ".join(map(str, paths)))
            raise InputError(f"{names}: these are BFCL's answers. Name their questions too.")
        self._join_answers()

    def _lacks_answer(self, question: Example) -> bool:
        return question.right_calls is None and question.id not in self._answers

    def _join_answers(self) -> None:
        for _, question in self._questions:
            with self._skips.recording(SOURCE, question.where):
                if question.id in self._disputed:
                    raise Unusable("the question has two answers that differ")
                _, answer = self._answers.get(question.id, ("", []))
                self._add(with_answer(question, answer) if answer else question)
        asked = {question.id for _, question in self._questions}
        for identifier, (where, _) in self._answers.items():
            if identifier not in asked:
                self._skips.add(SOURCE, "an answer to no question that was read", where)

    def _read(self, path: Path) -> None:
        if (real_path := os.path.realpath(path)) in self._real_paths:
            return
        self._real_paths.add(real_path)
        rows, malformed, problems = 0, 0, []
        for where, text in row_texts(path):
            rows += 1
            try:
                self._parse(parse_row(text), path, where)
            except Unusable as reason:
                self._skips.add(SOURCE, str(reason), where)
            except RowError as error:
                self._skips.add(SOURCE, str(error), where)
                if (malformed := malformed + 1) <= _PROBLEMS_SHOWN:
                    problems.append(f"{where}: {one_line(str(error)[:300])}")
        if not rows:
            raise empty_file(one_line(str(path)))
        if malformed == rows:
            raise InputError("\n".join([f"{one_line(str(path))}: no row can be read.", *problems]))
        self.counts[path] = rows

    def _parse(self, row: Object, path: Path, where: str) -> None:
        if row.get("correct_answer") is not None:
            self._add(parse_when2call(row, where))
        elif is_chat(row):
            self._add_chat(row, where)
        elif isinstance(row.get("question"), list):
            self._questions.append((path, parse_bfcl_question(row, where)))
        elif "ground_truth" in row:
            identifier, calls = parse_bfcl_answer(row)
            if self._answers.setdefault(identifier, (where, calls))[1] != calls:
                self._disputed.add(identifier)
        else:
            raise RowError(
                "the row is in no known format. It needs messages, conversations, prompt and "
                "completion, query and answers, or the keys of BFCL or When2Call."
            )

    def _add(self, example: Example) -> None:
        if not example.side.tools:
            raise Unusable("no tools are offered")
        self.rows.append(SourceRow.of(example))

    def _add_chat(self, row: Object, where: str) -> None:
        chat = read_conversation(row)
        if all(message["role"] != "assistant" for message in chat.messages):
            raise Unusable("the assistant never replies")
        source, characters = chat_row(chat, where, self._max_characters, self._skips)
        self.left_out.update(chat.left_out)
        self.rows.append(source)
        self._characters += characters
        if self._characters > MAX_TURN_CHARACTERS:
            raise InputError(
                f"{where}: the turns up to here, each with its history and tools, have more than "
                f"{MAX_TURN_CHARACTERS:,} characters. Use fewer rows, or --max-characters."
            )
