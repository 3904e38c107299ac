"""The prompts of TRL's trainers: how they are rendered, and whether any is a held-out twin's."""

import copy
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ....spec.chats import Side, Twin
from ....spec.chats.rows import Object, function_of
from ....spec.errors import InputError
from ..held_out import overlap_error
from ..template import ChatTemplate, plain_turn

MAX_ROWS = 100_000
_CHATS = ("prompt", "messages", "chosen")  # the first of these columns holds a row's chat
_NO_THINKING = {"enable_thinking": False}


class TrainerPrompts:
    """What can be seen of a trainer's prompts: nothing, once they are text or tokens."""

    def __init__(self, trainer: Any) -> None:
        self._trainer, self._name = trainer, type(trainer).__name__
        is_trl = any(each.__module__.startswith("trl.") for each in type(trainer).__mro__)
        self._has_arguments = hasattr(trainer.args, "chat_template_kwargs")
        self._samples = self._has_arguments or hasattr(trainer.args, "temperature")
        first = next(self._rows(), None) if is_trl else None
        # A stream is not read here, and an environment may make the prompts.
        is_unseen = first is None or not any(column in first for column in _CHATS)
        self._renders = is_trl and (self._samples if is_unseen else bool(_chat(first)))

    def template(self, tokenizer: Any, kwargs: Object, examples: Sequence[Side]) -> ChatTemplate:
        """The trainer's template and its arguments, with the `cmr` block's `kwargs` on top.

        Raises InputError if those change how one of `examples` is rendered.
        """
        trainer = self._trainer
        # TRL swaps in a template of its own for tools, or for a loss on the assistant's turns.
        text = getattr(trainer, "chat_template", None)
        if self._renders and not text:
            text = getattr(trainer.processing_class, "chat_template", None)
        if text:
            tokenizer = copy.copy(tokenizer)
            tokenizer.chat_template = text
        if not self._renders:
            return ChatTemplate(tokenizer, kwargs)
        arguments = getattr(trainer.args, "chat_template_kwargs", None) or {}
        ours = ChatTemplate(tokenizer, arguments | _NO_THINKING | kwargs)
        for theirs in [arguments] if self._has_arguments else self._row_arguments():
            if not all(self._renders_alike(ours, theirs, side) for side in examples):
                raise self._mismatch(ours, theirs, examples)
        return ours

    def refuse_overlap(self, held_out: Sequence[Twin]) -> None:
        """Raise InputError if the data set has a side's messages, with tools of the same names."""
        places = {
            (_words(side.messages), _names(side.tools)): twin.where
            for twin in reversed(held_out)
            for side in (twin.pos, twin.neg)
            if side is not None
        }
        lengths = sorted({len(words) for words, _ in places})
        functions = getattr(self._trainer, "tools", None) or ()
        offered = [{"name": getattr(each, "__name__", "")} for each in functions]
        for index, row in enumerate(self._rows() if places and self._renders else ()):
            words, names = _words(_chat(row)), _names(offered or row.get("tools"))
            for length in lengths:
                if where := places.get((words[:length], names)):
                    raise overlap_error(where, f"train_dataset[{index}]")

    def _rows(self) -> Iterator[Object]:
        dataset = self._trainer.train_dataset
        if not hasattr(dataset, "__len__"):
            return
        if columns := getattr(dataset, "column_names", None):  # tokens and images are slow to read
            wanted = {*_CHATS, "tools", "chat_template_kwargs"}.intersection(columns)
            if not wanted:
                return
            if dataset.format["type"] is None:
                dataset = dataset.select_columns(list(wanted))
        yield from (dataset[index] for index in range(min(len(dataset), MAX_ROWS)))

    def _row_arguments(self) -> list[Object]:
        """The distinct template arguments of the data set's rows."""
        found: dict[str, Object] = {}
        for row in self._rows():
            if "chat_template_kwargs" not in row:
                break
            arguments = row["chat_template_kwargs"] or {}
            found.setdefault(repr(arguments), arguments)
        return list(found.values()) or [{}]

    def _renders_alike(self, ours: ChatTemplate, arguments: Object, side: Side) -> bool:
        theirs = replace(ours, kwargs=arguments)
        if not arguments and not self._samples:
            # Only the finished chat is trained on, and Qwen3's is the same with thinking on.
            answered = [*side.messages, plain_turn("Done."), {"role": "user", "content": "Go on."}]
            side = replace(side, messages=answered)
            return _before(ours, side, "Done.") == _before(theirs, side, "Done.")
        return ours.prompt(side) == theirs.prompt(side)

    def _mismatch(self, ours: ChatTemplate, theirs: Object, examples: Sequence[Side]) -> InputError:
        fix = f"Give each row of the data set the chat_template_kwargs {dict(ours.kwargs)}"
        if self._has_arguments:
            config = type(self._trainer.args).__name__
            fix = f"Set chat_template_kwargs={dict(ours.kwargs)} in {config}"
        elif self._samples:
            fix = "It takes no such arguments, so make them the chat template's defaults"
        if all(self._renders_alike(ours, theirs | _NO_THINKING, side) for side in examples):
            return InputError(
                f"{self._name} renders its prompts with thinking on, where the first token is a "
                f"thought's. CMR would hold a decision that the model does not take there. {fix}."
            )
        return InputError(
            f"{self._name} renders its prompts with the template arguments {theirs}, but CMR its "
            f"twins with {dict(ours.kwargs)}, which gives other text. {fix}, or change the cmr "
            "block's chat_template_kwargs."
        )


def _before(template: ChatTemplate, side: Side, reply: str) -> str:
    return template.prompt(side).rpartition(reply)[0]


def _chat(row: Any) -> list[Object]:
    chat = next((row[column] for column in _CHATS if column in row), None)
    return chat if isinstance(chat, list) and all(isinstance(it, Mapping) for it in chat) else []


def _words(messages: Sequence[Object]) -> tuple[tuple[str, str], ...]:
    return tuple((str(each.get("role")), str(each.get("content") or "")) for each in messages)


def _names(tools: Any) -> frozenset[str]:
    listed = json.loads(tools) if isinstance(tools, str) and tools else tools
    return frozenset(str(function_of(tool).get("name")) for tool in listed or ())
