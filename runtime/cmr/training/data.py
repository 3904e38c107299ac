"""An arm's input files as tokens. Whatever the tokenizer can refuse is refused here."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from transformers import AutoConfig, AutoTokenizer, GenerationConfig

from ....spec.chats import Prompt, Side, read_chats, read_prompts, read_twins
from ....spec.chats.rows import Object
from ....spec.errors import InputError
from ....spec.kinds.cmr.settings import BUILT_IN_REWARD, CmrSettings
from ....spec.phrases import counted
from ..tree import Tokens
from ..twins import (
    Family,
    calling,
    check_tools_rendered,
    context_length,
    encode,
    encode_family,
    located,
    render,
)
from .losses import Example
from .reward import CALL_TAG, load_reward, tool_call_reward
from .sampling import until_stop
from .student import Source

_LENGTH_SAMPLE = 200


@dataclass(frozen=True)
class Question:
    row: Prompt
    tokens: Tokens


class TokenizedData:
    """Loads the model's tokenizer and configuration, but not its weights."""

    def __init__(self, settings: CmrSettings, base: Path, source: Source) -> None:
        self._settings, self._base = settings, base
        self.tokenizer: Any = source.load(AutoTokenizer)
        if settings.chat_template:
            template = base / settings.chat_template
            self.tokenizer.chat_template = template.read_text(encoding="utf-8-sig")
        config = source.load(AutoConfig).get_text_config()
        if config.model_type == "rwkv":
            raise InputError("RWKV is not supported: transformers rescales its weights as it runs.")
        self._context = context_length(config)
        if (settings.training.layers or 0) > config.num_hidden_layers:
            raise InputError(
                f"training.layers is {settings.training.layers}, but {settings.model} has only "
                f"{config.num_hidden_layers}."
            )
        self.stop_tokens = _stop_tokens(self.tokenizer, config, source)
        self.measured = {
            name: self.family(twins.held_out, twins.decision_token, pos_only=twins.pos_only)
            for name, twins in settings.twins.items()
        }
        self.prompts = self._questions(settings.prompts)
        self.held_out_prompts = self._questions(settings.held_out_prompts)
        self.reward = load_reward(settings.reward, base)
        self.opener = self._opener()

    def family(self, path: str, decision_token: str, *, pos_only: bool) -> Family:
        return encode_family(
            self.tokenizer,
            self._base / path,
            decision_token=decision_token,
            pos_only=pos_only,
            template_kwargs=self._settings.chat_template_kwargs,
            context_length=self._context,
        )

    def demonstrations(self) -> list[Example]:
        warmup = self._settings.warmup
        chats = read_chats(self._base / warmup.data) if warmup else []
        return [self._continuation(chat.side, chat.reply, chat.where) for chat in chats]

    def text_of(self, completion: Tokens) -> str:
        """Special tokens stay, since a call's tags may be among them."""
        said = [token for token in completion if token not in self.stop_tokens]
        return self.tokenizer.decode(said, clean_up_tokenization_spaces=False)

    def warnings(self) -> list[str]:
        """What the template's own form of a right call says against the reward and the opener."""
        asked = next((each for each in self.prompts if each.row.calls), None)
        if asked is None or not asked.row.calls:
            return []
        calls = [{"name": call["name"], "arguments": {}} for call in asked.row.calls[:1]]
        try:
            call = self._continuation(asked.row.side, calling(calls), asked.row.where).completion
        except InputError:  # training by reward needs no template for calls
            return []
        found, text = [], self.text_of(call)
        if call[0] != self.opener:
            first, opener = (self.tokenizer.decode([token]) for token in (call[0], self.opener))
            found.append(
                f"The chat template opens a call with the token {first!r}, not with the decision "
                f"token {opener!r}. Margins and skill would miss such calls."
            )
        if self._settings.reward == BUILT_IN_REWARD and not tool_call_reward(text, calls):
            found.append(
                f"The chat template writes a call as {text!r}, which the built-in reward scores 0. "
                "Set reward to a function of yours."
            )
        if self._settings.reward == BUILT_IN_REWARD:
            found.extend(self._cut_short())
        return found

    def _cut_short(self) -> Iterator[str]:
        rows = [each.row for each in self.prompts if each.row.calls][:_LENGTH_SAMPLE]
        lengths = []
        for row in rows:
            calls = [
                {"name": call["name"], "arguments": call.get("arguments", {})}
                for call in row.calls or []
            ]
            with suppress(InputError):  # some templates take only one call in a turn
                tokens = self._continuation(row.side, calling(calls), row.where).completion
                lengths.append(sum(token not in self.stop_tokens for token in tokens))
        room = self._settings.training.max_new_tokens
        if cut := sum(length > room for length in lengths):
            yield (
                f"In {cut} of {counted(len(lengths), 'prompt')} checked, the right calls take more "
                f"than max_new_tokens ({room}), and a call that is cut short earns no reward. "
                f"Raise it to {max(lengths)} or more."
            )

    def _opener(self) -> int:
        """The decision token at the start of a turn; of several, the first of a call's tag."""
        tokens = [
            self.measured[name].token
            for name, twins in sorted(self._settings.twins.items())
            if not read_twins(self._base / twins.held_out)[0].pos.prefix_calls
        ]
        # After a line break, as in a chat: on its own, a text may gain a leading space.
        encoded = self.tokenizer.encode(f"\n{CALL_TAG}", add_special_tokens=False)
        of_tag = next(token for token in encoded if self.tokenizer.decode([token]).strip())
        return of_tag if of_tag in tokens or not tokens else tokens[0]

    def _questions(self, path: str) -> list[Question]:
        room = self._settings.training.max_new_tokens
        return [
            Question(row, self._encode(row.side, room, row.where))
            for row in read_prompts(self._base / path)
        ]

    def _encode(self, side: Side, room: int, where: str) -> Tokens:
        options = self._settings.chat_template_kwargs
        check_tools_rendered(self.tokenizer, side, options, where)
        tokens = encode(self.tokenizer, side, options)
        self._require_room(tokens, room, where)
        return tokens

    def _require_room(self, tokens: Tokens, room: int, where: str) -> None:
        if self._context and len(tokens) + room > self._context:
            raise InputError(
                f"{where}: {len(tokens)} tokens and a completion of {room} pass the model's "
                f"context length of {self._context}. Shorten or remove the row."
            )

    def _continuation(self, side: Side, reply: Object, where: str) -> Example:
        """The reply is encoded after its prompt: on its own it may begin with other tokens."""
        with located(where):
            whole = render(self.tokenizer, side, self._settings.chat_template_kwargs, reply)
        tokens = tuple(self.tokenizer.encode(whole, add_special_tokens=False, verbose=False))
        prompt = self._encode(side, 0, where)
        completion = until_stop(tokens[len(prompt) :], self.stop_tokens)
        called = [call["function"]["name"] for call in reply.get("tool_calls", [])]
        shown = all(name in self.text_of(completion) for name in called)
        if tokens[: len(prompt)] != prompt or not completion or not shown:
            raise InputError(
                f"{where}: the chat template does not render the last turn, with its calls, "
                "as a continuation of the prompt. Set chat_template to one that does."
            )
        self._require_room(prompt, len(completion), where)
        return Example(prompt, completion, 1.0)


def _stop_tokens(tokenizer: Any, config: Any, source: Source) -> frozenset[int]:
    declared = getattr(config, "eos_token_id", None)
    with suppress(InputError):  # a model need not have this file
        declared = source.load(GenerationConfig).eos_token_id or declared
    tokens = {tokenizer.eos_token_id, *(declared if isinstance(declared, list) else [declared])}
    if tokens == {None}:
        raise InputError(f"{source.name} has no end-of-sequence token, so no completion would end.")
    return frozenset(tokens - {None})
