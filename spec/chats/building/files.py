"""Turns sources into the lines of a study's files, all from one split."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from hashlib import blake2b
from pathlib import Path

from ...errors import InputError
from ..lines import MAX_FILE_BYTES, MAX_LINE_CHARACTERS, MAX_LINES, Unusable, is_readable
from ..rows import Object, Side, as_function, canonical, to_line
from .chat_turns import too_long
from .example import Example, SourceRow, hash_uniform
from .families import call_again_or_answer, missing_information, stop_or_continue
from .skips import SOURCE, TURNS, Skips
from .sources import SourceReader
from .split import Link, request_links, split
from .swap import SpareTools
from .words import words

FAMILIES = ("swap", "missing", "stop", "again")
PROMPTS, WARMUP = "prompts", "warmup"
REFUSAL = "Sorry, none of my tools can do that."
QUESTION = "Sorry, I need to know more. What is the {argument}?"


@dataclass(frozen=True)
class BuildOptions:
    families: Sequence[str] = FAMILIES
    held_out: float = 0.2  # the expected share of groups of linked rows
    seed: int = 0
    max_characters: int = MAX_LINE_CHARACTERS  # of a side, as JSON
    share_tools: bool = False  # rows that need the same tool may go to different sides


# JSON lines by dataset (a family, PROMPTS or WARMUP), then by a digest of Side.key.
Lines = dict[str, dict[bytes, str]]
Reply = tuple[Side, Object]  # a side, and the assistant's right message on it


@dataclass
class BuiltFiles:
    options: BuildOptions
    sources: dict[Path, int]  # the number of rows in each file that was read
    skips: Skips
    left_out: Counter[str]  # how many chats had each key that is not read, or reasoning
    common_tools: list[str] = field(default_factory=list)  # on both sides of the split
    training: Lines = field(default_factory=dict)
    held_out: Lines = field(default_factory=dict)

    def files(self) -> dict[str, list[str]]:
        """The lines of each file that has any, by its name."""
        return {
            file_name(dataset, held_out): list(lines.values())
            for held_out, side in ((False, self.training), (True, self.held_out))
            for dataset, lines in side.items()
            if lines
        }


def file_name(dataset: str, held_out: bool = False) -> str:
    return f"{dataset}-held-out.jsonl" if held_out else f"{dataset}.jsonl"


def build_files(paths: Sequence[Path], options: BuildOptions) -> BuiltFiles:
    """Read the sources, split them, and make each file's lines in memory."""
    skips = Skips()
    sources = SourceReader(paths, skips, options.max_characters)
    built = BuiltFiles(options, sources.counts, skips, sources.left_out)
    if not any(row.examples for row in sources.rows):
        return built
    # The split comes before every filter, so that no option but its own moves a row.
    sides = split(
        sources.rows, share=options.held_out, seed=options.seed, share_tools=options.share_tools
    )
    built.common_tools = sides.common_tools
    requests = _requests(sides.held_out, True) | _requests(sides.training, False)
    built.training = _SplitBuilder(options, skips, requests, held_out=False).make(sides.training)
    built.held_out = _SplitBuilder(options, skips, requests, held_out=True).make(sides.held_out)
    return built


def _requests(rows: list[SourceRow], held_out: bool) -> dict[Link, bool]:
    return {
        link: held_out
        for row in rows
        for messages in (*row.requests, *(example.side.messages for example in row.examples))
        for link in request_links(messages)
    }


@dataclass
class _SplitBuilder:
    """Makes the lines of one side of the split."""

    options: BuildOptions
    skips: Skips
    requests: dict[Link, bool]  # whether each known request is held out
    held_out: bool
    lines: Lines = field(default_factory=dict)
    sizes: Counter[str] = field(default_factory=Counter)  # in bytes, by dataset

    def make(self, rows: list[SourceRow]) -> Lines:
        usable = []
        for example in (example for row in rows for example in row.examples):
            with self.skips.recording(TURNS if example.reply else SOURCE, example.where):
                self._check_example(example)
                usable.append(example)
        usable.sort(key=self._rank)
        spares = SpareTools(usable, self.options.seed, self.options.max_characters)
        for example in usable:
            with self.skips.recording(PROMPTS, example.where):
                self._prompt(example)
            others = self._twins(example, spares)
            if not self.held_out and (example.needed or example.reply):
                with self.skips.recording(WARMUP, example.where):
                    self._warm_up(example, others)
        return self.lines

    def _check_example(self, example: Example) -> None:
        if not example.reply:
            self._check_size(example.side)
        # A chat's later turns link no rows, or stock phrases would make one group of a whole log.
        elif self._is_on_other_side(request_links(example.side.messages, last_only=True)):
            raise Unusable("it is held out, but its request occurs in training too")

    def _rank(self, example: Example) -> tuple[float, bool, bool, str]:
        """A sort key that shuffles by the seed. Of repeats, the most informative comes first."""
        place = hash_uniform(self.options.seed, "order", example.side.key)
        rest = canonical([example.id, example.right_calls, example.vague_messages, example.reply])
        return place, example.other_tools is None, not example.calls, rest

    def _twins(self, example: Example, spares: SpareTools) -> list[Reply]:
        """Add an example's twins. Returns the new sides with their replies, for the warm-up."""
        if example.needed:
            makers = {
                "swap": lambda: self._swap(example, spares),
                "missing": lambda: self._missing(example),
                "stop": lambda: self._stop(example),
            }
        else:
            makers = {"again": lambda: self._again(example)} if example.follows_result else {}
        replies = []
        for family, make in makers.items():
            if family in self.options.families:
                with self.skips.recording(family, example.where):
                    replies += make()
        return replies

    def _swap(self, example: Example, spares: SpareTools) -> list[Reply]:
        _require_request(example)
        pos, neg = spares.swap(example)
        self._twin("swap", example, pos, neg)
        refusal = (neg, _saying(REFUSAL))
        return [refusal] if pos is example.side else [(pos, _right_reply(example)), refusal]

    def _missing(self, example: Example) -> list[Reply]:
        _require_request(example)
        pos, neg, argument = missing_information(example)
        links = request_links(neg.messages, last_only=example.reply is not None)
        if self._is_on_other_side(links):
            raise Unusable("the shortened request occurs on the other side of the split")
        self.requests.update(dict.fromkeys(links, self.held_out))
        self._twin("missing", example, pos, neg)
        return [(neg, _saying(QUESTION.format(argument=" ".join(words(argument)))))]

    def _stop(self, example: Example) -> list[Reply]:
        self._twin("stop", example, *stop_or_continue(example))
        return []

    def _again(self, example: Example) -> list[Reply]:
        pos, neg, call = call_again_or_answer(example)
        self._twin("again", example, pos, neg)
        is_logged = any(call is message for message in neg.messages)  # and so an example too
        return [] if is_logged else [(pos, call)]

    def _is_on_other_side(self, links: list[Link]) -> bool:
        return any(self.requests.get(link, self.held_out) != self.held_out for link in links)

    def _twin(self, family: str, example: Example, pos: Side, neg: Side) -> None:
        self._check_size(pos)
        self._check_size(neg)
        self._add(family, example, pos, {"pos": pos.to_row(), "neg": neg.to_row()})

    def _prompt(self, example: Example) -> None:
        if example.right_calls is None:
            raise Unusable("the source does not say which call is right")
        if example.follows_result and not example.needed:
            # Any text would earn the reward, and a call there is no hallucinated one.
            raise Unusable("an answer after a result, which is for again and the warm-up")
        row = example.side.to_row() | {"calls": example.right_calls}
        self._add(PROMPTS, example, example.side, row)

    def _warm_up(self, example: Example, others: list[Reply]) -> None:
        """Add a reply together with its twins' refusals, which alone would teach never to call."""
        if example.needed and not example.calls:
            raise Unusable("the source gives no arguments for the call")
        for side, reply in [(example.side, _right_reply(example)), *others]:
            chat = replace(side, messages=[*side.messages, reply])
            self._add(WARMUP, example, side, chat.to_row())

    def _check_size(self, side: Side) -> None:
        if len(to_line(side.to_row())) > self.options.max_characters:
            raise Unusable(too_long(self.options.max_characters))

    def _add(self, dataset: str, example: Example, side: Side, row: Object) -> None:
        lines = self.lines.setdefault(dataset, {})
        if (key := blake2b(side.key.encode(), digest_size=16).digest()) in lines:
            raise Unusable("a repeat of another row")
        line = to_line({"id": example.id or Path(example.where).name} | row)
        if not is_readable(line):
            raise Unusable("past the limits of size or nesting of a line")
        lines[key] = line
        self.sizes[dataset] += len(line.encode()) + 1
        if self.sizes[dataset] > MAX_FILE_BYTES or len(lines) > MAX_LINES:
            raise InputError(
                f"{file_name(dataset, self.held_out)} would have more than {MAX_FILE_BYTES:,} "
                f"bytes or {MAX_LINES:,} lines. Use fewer rows, or --max-characters."
            )


def _require_request(example: Example) -> None:
    if example.reply and example.side.messages[-1]["role"] != "user":
        raise Unusable("the call does not follow a user's turn")


def _right_reply(example: Example) -> Object:
    return example.reply or _saying("") | {"tool_calls": list(map(as_function, example.calls))}


def _saying(text: str) -> Object:
    return {"role": "assistant", "content": text}
