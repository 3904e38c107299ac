"""A profile's input files as tokens, with every check that needs the tokenizer."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ....spec.chats import Prompt, Side, read_chats, read_prompts
from ....spec.chats.rows import Object
from ....spec.errors import InputError
from ....spec.kinds.cmr.files import read_template
from ....spec.kinds.cmr.settings import BUILT_IN_REWARD, CmrSettings
from ....spec.phrases import counted
from ..calls import CallStart, call_start
from ..decisions import CALL_TAG
from ..template import NEXT_MESSAGE, call_turn
from ..tree import Tokens
from ..twins import located
from .reward import load_reward
from .sampling import until_stop
from .student import ModelSource
from .tokenizer import ModelTokenizer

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
    call: CallStart

    @property
    def forced(self) -> Tokens:
        """The tokens that open what the row rewards: a call's, if it lists any, or else none."""
        return self.call.marks[0] if self.row.calls and self.call.marks else ()


class TokenizedData(ModelTokenizer):
    """The held-out twins, prompts, warm-up chats and reward. Loads no model weights."""

    def __init__(self, settings: CmrSettings, base: Path, source: ModelSource) -> None:
        self._settings, self._base = settings, base
        template = settings.chat_template and read_template(base / settings.chat_template)
        super().__init__(source, source, template, settings.chat_template_kwargs)
        if self.config.model_type == "rwkv":
            raise InputError("RWKV is not supported: transformers rescales its weights as it runs.")
        if (settings.training.layers or 0) > self.config.num_hidden_layers:
            raise InputError(
                f"training.layers is {settings.training.layers}, but {settings.model} has only "
                f"{self.config.num_hidden_layers}."
            )
        self.held_out_twins = {
            name: self.encoder.encode_family(base / it.held_out, it.decision, pos_only=it.pos_only)
            for name, it in settings.twins.items()
        }
        self.prompts = self._encode_prompts(settings.prompts)
        self.held_out_prompts = self._encode_prompts(settings.held_out_prompts)
        self.reward = load_reward(settings.reward, base)

    @property
    def skill_forced(self) -> int:
        """On how many held-out prompts the skill is measured with the call's opening forced."""
        return sum(bool(each.forced) for each in self.held_out_prompts)

    def check_held_twins(self) -> None:
        """Refuse twins that CMR cannot hold, or would hold at another decision than is measured."""
        cmr = self._settings.cmr
        for name, path in cmr.families.items() if cmr.enabled else ():
            held = self.encoder.encode_family(
                self._base / path, cmr.decision_of(name), pos_only=name in cmr.pos_only
            ).point
            measured = self.held_out_twins[name].point if name in self.held_out_twins else held
            if (held.kind, set(held.tokens)) != (measured.kind, set(measured.tokens)):
                raise InputError(
                    f"The family {name} is held at {held}, but measured at {measured}. Give both "
                    "the same decision token, and twins of the same form."
                )

    def demonstrations(self) -> list[WeightedCompletion]:
        warmup = self._settings.warmup
        chats = read_chats(self._base / warmup.data) if warmup else []
        return [self._continuation(chat.side, chat.reply, chat.where) for chat in chats]

    def warnings(self) -> list[str]:
        """Warn if the built-in reward cannot read the template's calls, or they are too long."""
        row = next((each.row for each in self.prompts if each.row.calls), None)
        if row is None or self._settings.reward != BUILT_IN_REWARD:
            return []
        try:
            text = self.text_of(self._right_calls(row))
        except InputError:  # training by reward needs no template for calls
            return []
        unread = (
            f"The chat template writes a call as {text!r}, which the built-in reward scores 0. "
            "Set reward to a function of yours."
        )
        return [*([] if self.reward(text, row) else [unread]), *self._cut_short()]

    def _right_calls(self, row: Prompt) -> Tokens:
        """The completion that makes the row's calls, with the first allowed value of each."""
        calls = []
        for call in row.calls or []:
            needed = {key: it[0] for key, it in call.get("allowed", {}).items() if "" not in it}
            calls.append({"name": call["name"], "arguments": call.get("arguments", needed)})
        return self._continuation(row.side, call_turn(calls), row.where).completion

    def _cut_short(self) -> Iterator[str]:
        rows = [each.row for each in self.prompts if each.row.calls][:_LENGTH_SAMPLE]
        lengths = []
        for row in rows:
            with suppress(InputError):  # some templates take only one call in a turn
                tokens = self._right_calls(row)
                lengths.append(sum(token not in self.stop_tokens for token in tokens))
        room = self._settings.training.max_new_tokens
        if cut := sum(length > room for length in lengths):
            yield (
                f"In {cut} of {counted(len(lengths), 'prompt')} checked, the right calls take more "
                f"than max_new_tokens ({room}), and a call that is cut short earns no reward. "
                f"Raise it to {max(lengths)} or more."
            )

    def _encode_prompts(self, path: str) -> list[EncodedPrompt]:
        room = self._settings.training.max_new_tokens
        return [
            EncodedPrompt(row, self._encode(row.side, room, row.where), self._call_start(row))
            for row in read_prompts(self._base / path)
        ]

    def _call_start(self, row: Prompt) -> CallStart:
        with located(row.where):
            opening = self.encoder.opening(row.side)
        if opening.call:
            return call_start(opening, [])
        # The template marks no calls, so they are text, which a family or the reward may know.
        points = (family.point for _, family in sorted(self.held_out_twins.items()))
        known = [each.texts[0] for each in points if each.kind == "call"]
        known += [CALL_TAG] * (self._settings.reward == BUILT_IN_REWARD)
        return call_start(opening, [opening.reply_through_first(text) for text in known[:1]])

    def _encode(self, side: Side, room: int, where: str) -> Tokens:
        with located(where):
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
        """Tokenize `reply` as the model would write it after its prompt."""
        prompt = self._encode(side, 0, where)
        calls = [call["function"] for call in reply.get("tool_calls", [])]
        if not all("id" in call for call in reply.get("tool_calls", [])):
            reply = reply | call_turn(calls, reply["content"])
        with located(where):
            turn = self.encoder.template.turn(side)
            tokens = turn.tokens(turn.text(reply).partition(NEXT_MESSAGE)[0])
            if self.stop_tokens.isdisjoint(tokens):
                tokens = turn.tokens(turn.last_text(reply))
        completion = until_stop(tokens, self.stop_tokens)
        if not completion or not all(call["name"] in self.text_of(completion) for call in calls):
            raise InputError(
                f"{where}: the chat template does not render the last turn with its calls. "
                "Set chat_template to one that does."
            )
        self._require_room(prompt, len(completion), where)
        return WeightedCompletion(prompt, completion, 1.0)
