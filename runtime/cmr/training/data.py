"""A profile's input files as tokens, with every check that needs the tokenizer."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from transformers import AutoConfig, AutoTokenizer, GenerationConfig

from ....spec.chats import Prompt, Side, read_chats, read_prompts, read_twins
from ....spec.chats.rows import Object
from ....spec.errors import InputError
from ....spec.kinds.cmr.settings import BUILT_IN_REWARD, CmrSettings
from ....spec.phrases import counted
from ..tree import Tokens
from ..twins import ChatEncoder, call_turn, context_length, located
from .reward import CALL_TAG, load_reward, tool_call_reward
from .sampling import until_stop
from .student import ModelSource

_LENGTH_SAMPLE = 200  # prompts whose right calls are checked against max_new_tokens


class WeightedCompletion(NamedTuple):
    prompt: Tokens
    completion: Tokens
    weight: float  # of its log-probability: an advantage, or 1 for a demonstration

    @property
    def context(self) -> Tokens:
        """All that the model reads to predict the completion."""
        return self.prompt + self.completion[:-1]


class EncodedPrompt(NamedTuple):
    row: Prompt
    tokens: Tokens


class TokenizedData:
    """The held-out twins, prompts, warm-up chats and reward. Loads no model weights."""

    def __init__(self, settings: CmrSettings, base: Path, source: ModelSource) -> None:
        self._settings, self._base = settings, base
        self.tokenizer: Any = source.load(AutoTokenizer)
        if settings.chat_template:
            template = base / settings.chat_template
            self.tokenizer.chat_template = template.read_text(encoding="utf-8-sig")
        config = source.load(AutoConfig).get_text_config()
        if config.model_type == "rwkv":
            raise InputError("RWKV is not supported: transformers rescales its weights as it runs.")
        self.encoder = ChatEncoder(
            self.tokenizer, settings.chat_template_kwargs, context_length(config)
        )
        if (settings.training.layers or 0) > config.num_hidden_layers:
            raise InputError(
                f"training.layers is {settings.training.layers}, but {settings.model} has only "
                f"{config.num_hidden_layers}."
            )
        self.stop_tokens = _stop_tokens(self.tokenizer, config, source)
        self.held_out_twins = {
            name: self.encoder.encode_family(
                base / it.held_out, it.decision_token, pos_only=it.pos_only
            )
            for name, it in settings.twins.items()
        }
        self.prompts = self._encode_prompts(settings.prompts)
        self.held_out_prompts = self._encode_prompts(settings.held_out_prompts)
        self.reward = load_reward(settings.reward, base)
        self.call_token = self._call_token()

    def demonstrations(self) -> list[WeightedCompletion]:
        warmup = self._settings.warmup
        chats = read_chats(self._base / warmup.data) if warmup else []
        return [self._continuation(chat.side, chat.reply, chat.where) for chat in chats]

    def text_of(self, completion: Tokens) -> str:
        """Decode a completion without its stop token. Other special tokens may be call tags."""
        said = [token for token in completion if token not in self.stop_tokens]
        return self.tokenizer.decode(said, clean_up_tokenization_spaces=False)

    def warnings(self) -> list[str]:
        """Warn if the template's calls miss `call_token`, score 0, or pass `max_new_tokens`."""
        row = next((each.row for each in self.prompts if each.row.calls), None)
        if row is None or not row.calls:
            return []
        calls = [{"name": row.calls[0]["name"], "arguments": {}}]
        try:
            call = self._continuation(row.side, call_turn(calls), row.where).completion
        except InputError:  # training by reward needs no template for calls
            return []
        found, text = [], self.text_of(call)
        if call[0] != self.call_token:
            first, expected = (
                self.tokenizer.decode([token]) for token in (call[0], self.call_token)
            )
            found.append(
                f"The chat template opens a call with the token {first!r}, not with the decision "
                f"token {expected!r}. Margins and skill would miss such calls."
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
                tokens = self._continuation(row.side, call_turn(calls), row.where).completion
                lengths.append(sum(token not in self.stop_tokens for token in tokens))
        room = self._settings.training.max_new_tokens
        if cut := sum(length > room for length in lengths):
            yield (
                f"In {cut} of {counted(len(lengths), 'prompt')} checked, the right calls take more "
                f"than max_new_tokens ({room}), and a call that is cut short earns no reward. "
                f"Raise it to {max(lengths)} or more."
            )

    def _call_token(self) -> int:
        """The decision token that opens a call. Of several, prefer the start of CALL_TAG."""
        tokens = [
            self.held_out_twins[name].token
            for name, twins in sorted(self._settings.twins.items())
            if not read_twins(self._base / twins.held_out)[0].pos.prefix_calls
        ]
        # After a line break, as in a chat: on its own, a text may gain a leading space.
        encoded = self.tokenizer.encode(f"\n{CALL_TAG}", add_special_tokens=False)
        of_tag = next(token for token in encoded if self.tokenizer.decode([token]).strip())
        return of_tag if of_tag in tokens or not tokens else tokens[0]

    def _encode_prompts(self, path: str) -> list[EncodedPrompt]:
        room = self._settings.training.max_new_tokens
        return [
            EncodedPrompt(row, self._encode(row.side, room, row.where))
            for row in read_prompts(self._base / path)
        ]

    def _encode(self, side: Side, room: int, where: str) -> Tokens:
        with located(where):
            self.encoder.check_tools_rendered(side)
        tokens = self.encoder.encode(side)
        self._require_room(tokens, room, where)
        return tokens

    def _require_room(self, tokens: Tokens, room: int, where: str) -> None:
        if (limit := self.encoder.max_length) and len(tokens) + room > limit:
            raise InputError(
                f"{where}: {len(tokens)} tokens and a completion of {room} pass the model's "
                f"context length of {limit}. Shorten or remove the row."
            )

    def _continuation(self, side: Side, reply: Object, where: str) -> WeightedCompletion:
        """Tokenize `reply` after its prompt, since on its own it may begin with other tokens."""
        with located(where):
            whole = self.encoder.render(side, reply)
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
        return WeightedCompletion(prompt, completion, 1.0)


def _stop_tokens(tokenizer: Any, config: Any, source: ModelSource) -> frozenset[int]:
    declared = getattr(config, "eos_token_id", None)
    with suppress(InputError):  # a model need not have this file
        declared = source.load(GenerationConfig).eos_token_id or declared
    tokens = {tokenizer.eos_token_id, *(declared if isinstance(declared, list) else [declared])}
    if tokens == {None}:
        raise InputError(f"{source.name} has no end-of-sequence token, so no completion would end.")
    return frozenset(tokens - {None})
