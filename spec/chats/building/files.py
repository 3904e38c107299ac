"""Turns sources into the lines of a study's files, all from one split."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from ..lines import MAX_LINE_CHARACTERS, is_readable
from ..rows import Object, Side, as_function, canonical
from .example import Example, Unusable, hash_uniform, to_line
from .families import SpareTools, missing_information, stop_or_continue
from .sources import SOURCE, Skips, SourceReader
from .split import Link, request_links, split
from .words import words

# Each family's decision token in the chat format of Hermes and Qwen.
DECISION_TOKENS = {"swap": "<tool_call>", "missing": "<tool_call>", "stop": "<|im_end|>"}
PROMPTS, WARMUP = "prompts", "warmup"
REFUSAL = "Sorry, none of my tools can do that."
QUESTION = "Sorry, I need to know more. What is the {argument}?"


@dataclass(frozen=True)
class BuildOptions:
    families: Sequence[str] = tuple(DECISION_TOKENS)
    held_out: float = 0.2  # the expected share of groups of linked rows
    seed: int = 0
    max_characters: int = MAX_LINE_CHARACTERS  # of a side, as JSON
    share_tools: bool = False  # rows that need the same tool may go to different sides


Lines = dict[
    str, dict[str, str]
]  # JSON lines by dataset (a family, PROMPTS or WARMUP), then Side.key


@dataclass
class BuiltFiles:
    options: BuildOptions
    sources: dict[Path, int]  # the number of rows in each file that was read
    skips: Skips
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
    sources = SourceReader(paths, skips)
    built = BuiltFiles(options, sources.rows, skips)
    if not sources.examples:
        return built
    # The split comes before every filter, so that no option but its own moves a row.
    training, held_out = split(
        sources.examples, share=options.held_out, seed=options.seed, share_tools=options.share_tools
    )
    requests: dict[Link, bool] = {
        link: is_held_out
        for is_held_out, examples in ((False, training), (True, held_out))
        for example in examples
        for messages in (example.side.messages, example.vague_messages)
        if messages
        for link in request_links(messages)
    }
    built.training = _SplitBuilder(options, skips, requests, held_out=False).make(training)
    built.held_out = _SplitBuilder(options, skips, requests, held_out=True).make(held_out)
    return built


@dataclass
class _SplitBuilder:
    """Makes the lines of one side of the split."""

    options: BuildOptions
    skips: Skips
    requests: dict[Link, bool]  # whether each known request is held out
    held_out: bool
    lines: Lines = field(default_factory=dict)

    def make(self, examples: list[Example]) -> Lines:
        short = []
        for example in sorted(examples, key=self._rank):
            with self.skips.recording(SOURCE, example.where):
                self._check_size(example.side)
                short.append(example)
        spares = SpareTools(short, self.options.seed, self.options.max_characters)
        for example in short:
            with self.skips.recording(PROMPTS, example.where):
                self._prompt(example)
            if example.needed:
                negatives = self._twins(example, spares)
                if not self.held_out:
                    with self.skips.recording(WARMUP, example.where):
                        self._warm_up(example, negatives)
        return self.lines

    def _rank(self, example: Example) -> tuple[float, bool, bool, str]:
        """A sort key that shuffles by the seed. Of repeats, the most informative comes first."""
        place = hash_uniform(self.options.seed, "order", example.side.key)
        rest = canonical([example.id, example.right_calls, example.vague_messages])
        return place, example.other_tools is None, not example.calls, rest

    def _twins(self, example: Example, spares: SpareTools) -> list[tuple[Side, str]]:
        """Add an example's twins. Returns each negative side with its reply, for the warm-up."""
        negatives = []
        if "swap" in self.options.families:
            with self.skips.recording("swap", example.where):
                pos, neg = spares.swap(example)
                self._twin("swap", example, pos, neg)
                negatives.append((neg, REFUSAL))
        if "missing" in self.options.families:
            with self.skips.recording("missing", example.where):
                pos, neg, argument = missing_information(example)
                self._reserve(neg)
                self._twin("missing", example, pos, neg)
                negatives.append((neg, QUESTION.format(argument=" ".join(words(argument)))))
        if "stop" in self.options.families:
            with self.skips.recording("stop", example.where):
                self._twin("stop", example, *stop_or_continue(example))
        return negatives

    def _reserve(self, side: Side) -> None:
        """Claim a shortened request for this side of the split, unless the other side has it."""
        links = request_links(side.messages)
        if any(self.requests.get(link, self.held_out) != self.held_out for link in links):
            raise Unusable("the shortened request occurs on the other side of the split")
        self.requests.update(dict.fromkeys(links, self.held_out))

    def _twin(self, family: str, example: Example, pos: Side, neg: Side) -> None:
        self._check_size(pos)
        self._check_size(neg)
        self._add(family, example, pos, {"pos": pos.to_row(), "neg": neg.to_row()})

    def _prompt(self, example: Example) -> None:
        if example.right_calls is None:
            raise Unusable("the source does not say which call is right")
        row = example.side.to_row() | {"calls": example.right_calls}
        self._add(PROMPTS, example, example.side, row)

    def _warm_up(self, example: Example, negatives: list[tuple[Side, str]]) -> None:
        """Add a call together with its twins' refusals, which alone would teach never to call."""
        if not example.calls:
            raise Unusable("the source gives no arguments for the call")
        calls = [as_function(call) for call in example.calls]
        replies = [(example.side, {"content": example.preamble, "tool_calls": calls})]
        replies += [(side, {"content": text}) for side, text in negatives]
        for side, reply in replies:
            chat = replace(side, messages=[*side.messages, {"role": "assistant", **reply}])
            self._add(WARMUP, example, side, chat.to_row())

    def _check_size(self, side: Side) -> None:
        if len(to_line(side.to_row())) > self.options.max_characters:
            raise Unusable(f"longer than {self.options.max_characters:,} characters")

    def _add(self, dataset: str, example: Example, side: Side, row: Object) -> None:
        lines = self.lines.setdefault(dataset, {})
        if side.key in lines:
            raise Unusable("a repeat of another row")
        line = to_line({"id": example.id or Path(example.where).name} | row)
        if not is_readable(line):
            raise Unusable("past the limits of size or nesting of a line")
        lines[side.key] = line
