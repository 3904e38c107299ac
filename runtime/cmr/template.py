"""A chat template as a model meets it: the prompt, and what the model writes after that."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from ...spec.chats import Side
from ...spec.chats.rows import Object, as_function
from ...spec.errors import InputError
from ...spec.phrases import one_line
from .tree import Tokens, shared_length

# Some templates print the date, which would move the margins overnight.
_FIXED_DATE = (
    "{% macro strftime_now(form) %}{{ form"
    + "".join(f" | replace('%{code}', '{datetime(2025, 1, 1):%{code}}')" for code in "YymdbBaAHMS")
    + " }}{% endmacro %}\n"
)
# These mark the end of the request and the message after the reply, whatever a template adds.
_REQUEST_END, NEXT_MESSAGE = "Zq1request", "Zq2next"
_OPEN_TAG = re.compile(r"(<[^<>]*|\[[^\[\]]*)\Z")


@dataclass(frozen=True)
class ChatTemplate:
    """Renders and tokenizes chats with a tokenizer's chat template. Raises InputError."""

    tokenizer: Any
    kwargs: Mapping[str, Any]

    def prompt(self, side: Side) -> str:
        """The text after which the model takes its turn. Prefix calls are not in it."""
        return self._render(side, [])

    def encode(self, text: str) -> Tokens:
        """The tokens of a rendered text. The template alone supplies the special ones."""
        return tuple(self.tokenizer.encode(text, add_special_tokens=False, verbose=False))

    def turn(self, side: Side) -> "Turn":
        """The assistant's turn that follows the side's messages."""
        *earlier, last = side.messages
        marked = last | {"content": last["content"] + _REQUEST_END}
        request = replace(side, messages=[*earlier, marked])
        return Turn(self, request, self.ending(request, []))

    def ending(self, request: Side, messages: Sequence[Object]) -> str:
        """What is rendered after a request that `turn` marked: `messages`, or else the prompt.

        The text before is of no use, since templates move tools and system text to the last turn.
        """
        return _REQUEST_END + self._render(request, messages).rpartition(_REQUEST_END)[2]

    def _render(self, side: Side, following: Sequence[Object]) -> str:
        if not self.tokenizer.chat_template:
            raise InputError("the tokenizer has no chat template. Supply one as chat_template.")
        tools = side.tools or None
        try:
            return self.tokenizer.apply_chat_template(
                [*side.messages, *following],
                tools=tools,
                add_generation_prompt=not following,
                tokenize=False,
                chat_template=_FIXED_DATE + self.tokenizer.get_chat_template(tools=tools),
                **self.kwargs,
            )
        except Exception as error:  # a template is a program, and may fail in any way
            raise InputError(f"the chat template fails: {one_line(str(error))[:300]}") from None


@dataclass(frozen=True)
class Turn:
    """What a model that follows the template writes after one prompt."""

    template: ChatTemplate
    request: Side
    prompt_end: str  # the prompt, from the end of the request on

    @property
    def added(self) -> str:
        """What the template puts between the request and the model's turn."""
        return self.prompt_end.removeprefix(_REQUEST_END)

    def text(self, reply: Object) -> str:
        """The text of `reply` from the end of the prompt on, and then of the message after it.

        That message shows the token that ends the turn, which some templates write with it. It
        also keeps out the empty think block that some add to a last turn alone.
        """
        results = [
            {"role": "tool", "tool_call_id": call.get("id"), "name": call["function"]["name"]}
            for call in reply.get("tool_calls", [])
        ]
        following = [each | {"content": NEXT_MESSAGE} for each in results or [{"role": "user"}]]
        try:
            text = self.template.ending(self.request, [reply, *following])
        except InputError:  # a template need not know tools' results
            return self.last_text(reply)
        return self._past_prompt(text)

    def last_text(self, reply: Object) -> str:
        """The text of `reply` from the end of the prompt on, as the last turn of its chat."""
        return self._past_prompt(self.template.ending(self.request, [reply]))

    def can_continue_with(self, reply: Object) -> bool:
        return self.template.ending(self.request, [reply]).startswith(self.prompt_end)

    def tokens(self, text: str) -> Tokens:
        """The tokens of `text` after the prompt. On its own, it may gain a leading space."""
        prompt = self.template.encode(self.prompt_end)
        whole = self.template.encode(self.prompt_end + text)
        is_merged = whole[: len(prompt)] != prompt
        return self.template.encode(text) if is_merged else whole[len(prompt) :]

    def _past_prompt(self, text: str) -> str:
        if text.startswith(self.prompt_end):
            return text.removeprefix(self.prompt_end)
        # The prompt ends in something that a finished turn lacks, such as an empty think block.
        shared = text[: shared_length(self.prompt_end, text)]
        return text.removeprefix(_OPEN_TAG.sub("", shared))


def plain_turn(content: str) -> Object:
    return {"role": "assistant", "content": content}


def call_turn(calls: Iterable[Object], content: str = "") -> Object:
    """An assistant's turn that makes these calls. Their ids have the form that Mistral demands."""
    made = [{"id": f"call{index:05}"} | as_function(call) for index, call in enumerate(calls)]
    return plain_turn(content) | {"tool_calls": made}
