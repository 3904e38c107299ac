"""Finds where a decision is taken: at the token where the template's alternative turns part."""

from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

from ...spec.chats import Side
from ...spec.chats.markup.thoughts import THOUGHTS
from ...spec.errors import InputError
from ...spec.kinds.cmr.method import Decision
from ...spec.kinds.cmr.method_rules import BARE_PREFILL
from .template import NEXT_MESSAGE, ChatTemplate, Turn, call_turn, plain_turn
from .tree import Tokens, shared_length

CALL_TAG = "<tool_call>"  # taken to open a call where a template renders none
# To open a call; after one, to end the turn or to make another; or to write certain words.
Kind = Literal["call", "stop", "continue", "reply"]

_MARKUP = frozenset('<>[]{}|"`')
_TEXT, _THOUGHT = "Zq3reply", "Zq4thought"
_CALLS = [{"name": name, "arguments": {"key": "value"}} for name in ("zq5first", "Xj6second")]


class DecisionPoint(NamedTuple):
    """A decision in a model's own tokens. All the twins of a family have the same."""

    kind: Kind
    tokens: Tokens  # the decision is that one of these comes next
    texts: tuple[str, ...]  # of `tokens`
    after: str  # what the model writes before it decides, apart from prefix calls

    @property
    def spellings(self) -> list[str]:
        """Each way to take the decision, as the text that follows the prompt."""
        return [self.after + text for text in self.texts]

    def to_record(self) -> dict[str, Any]:
        return {"kind": self.kind, "tokens": list(self.texts), "after": self.after}

    def __str__(self) -> str:
        return str(Decision(self.texts, self.after))


class Located(NamedTuple):
    lead: Tokens  # between the prompt and the decision
    point: DecisionPoint


class Opening:
    """How a template opens the assistant's turn after one side: with a call, or with text."""

    def __init__(self, template: ChatTemplate, side: Side) -> None:
        self._turn = turn = template.turn(side)
        self.tokenizer = template.tokenizer
        self._plain = turn.text(plain_turn(_TEXT))
        if _TEXT not in self._plain:  # the template renders prompts only
            self._plain = _TEXT
        self._before_text = self._plain.partition(_TEXT)[0]
        self._refuse_thinking(side)

    @cached_property
    def call(self) -> Tokens | None:
        """The tokens through the first that every call has and no plain reply, if there is one."""
        if not (calls := self.calling_turns):
            return None
        parting = shared_length(calls[0], self._turn.tokens(self._plain))
        return calls[0][: parting + 1] if parting < shared_length(*calls) else None

    def locate(self, decision: Decision) -> Located:
        """Where the margin of `decision` is read. Raises InputError if it decides nothing."""
        if decision.prefill is not None and not decision.tokens:
            raise InputError(". ".join(BARE_PREFILL))
        if decision.tokens:
            found = [self._locate_token(text, decision.prefill) for text in decision.tokens]
        elif self.call:
            found = [("call", self.call)]
        elif self.calling_turns:
            raise InputError(
                "the chat template opens a call with the tool's name, so no one token decides to "
                "call. Use a template that marks calls."
            )
        else:
            found = [self._locate_token(CALL_TAG, None)]
        lead = found[0][1][:-1]
        if any(path[:-1] != lead for _, path in found):
            raise InputError(
                f"the decision tokens {decision} do not stand at the same place in the turn. "
                "Give them a family each."
            )
        kind = "call" if all(kind == "call" for kind, _ in found) else "reply"
        tokens = tuple(dict.fromkeys(path[-1] for _, path in found))
        return Located(lead, _point(self.tokenizer, kind, tokens, lead))

    def reply_through_first(self, text: str) -> Tokens:
        """The tokens of a plain reply that begins with `text`, through the first of those."""
        path = self._turn.tokens(self._before_text + text)
        return path[: shared_length(self._turn.tokens(self._before_text), path) + 1]

    @cached_property
    def calling_turns(self) -> list[Tokens]:
        """Two calling turns, of different tools, or none if the template does not render them."""
        with suppress(InputError):
            texts = [self._turn.text(call_turn([call])) for call in _CALLS]
            last = self._turn.last_text(call_turn(_CALLS[:1]))
            if _CALLS[0]["name"] in last:  # elsewhere, the name may be that on the tool's result
                return [self._turn.tokens(text.partition(NEXT_MESSAGE)[0]) for text in texts]
        return []

    def _locate_token(self, text: str, prefill: str | None) -> tuple[Kind, Tokens]:
        """The kind of decision that one token takes, and the turn's tokens through it."""
        if prefill is not None:
            return "reply", self._reply_through(text, prefill)
        if self.call and _spells(self.tokenizer, self.call[-1], text):
            return "call", self.call
        if self._is_prose(text):
            return "reply", self._reply_through(text, "")
        if self.call is None:
            return "call", self._reply_through(text, "")
        point = _point(self.tokenizer, "call", self.call[-1:], self.call[:-1])
        raise InputError(
            f"the decision token {text!r} does not tell a call from a plain reply: in this chat "
            f"template they part at {point}. Leave the token out to hold that decision. For "
            'another that opens the reply, give the family the prefill "".'
        )

    def _is_prose(self, text: str) -> bool:
        """Whether a token is a word or a mark that may open a reply, and no part of any markup."""
        word = text.strip()
        if word.isalnum():
            pieces = (self.tokenizer.decode([each]) for call in self.calling_turns for each in call)
            return word not in pieces or len(word) == 1  # a lone letter is one of a name's pieces
        return bool(word) and _MARKUP.isdisjoint(word)

    def _reply_through(self, text: str, prefill: str) -> Tokens:
        start = self._before_text + prefill
        before, path = self._turn.tokens(start), self._turn.tokens(start + text)
        shared = shared_length(before, path)  # a token may take in the space before it
        pieces = [self.tokenizer.decode([token]) for token in path[shared:]]
        if len(pieces) == 1 and pieces[0].strip() == text.strip():
            return path
        # Text is not always split as it is listed: "<" may merge with the line break before it.
        listed = self.tokenizer.convert_tokens_to_ids(text)
        if listed is not None and self.tokenizer.decode([listed]) == text:
            return (*before, listed)
        first = next(filter(None, pieces), "")
        fix = "Choose the token that the decision opens with."
        if text.startswith(("“", "\N{LEFT SINGLE QUOTATION MARK}")):
            fix = "Write it in straight quotes: curly ones are part of the text."
        elif first and text.startswith(first):
            fix = f"Try {first!r}, its first, if nothing else that the model writes opens with it."
        found = f"{len(pieces)} tokens" if len(pieces) > 1 else "not a token"
        raise InputError(f"the decision token {text!r} is {found} of this tokenizer. {fix}")

    def _refuse_thinking(self, side: Side) -> None:
        template = self._turn.template
        off = replace(template, kwargs={**template.kwargs, "enable_thinking": False})
        if off.kwargs != template.kwargs and off.prompt(side) != template.prompt(side):
            raise InputError(
                "thinking is on in the rendered prompt, so the first token decides nothing. Set "
                "enable_thinking: false in chat_template_kwargs."
            )
        if self._turn.prompt_end.rstrip().endswith(tuple(THOUGHTS)) or self._must_leave_thinking():
            raise InputError(
                "this chat template has the model think before it decides, even with "
                "enable_thinking: false, so no token at the start of the turn is the decision. "
                "Use a model, or a chat_template, whose prompt closes the thinking."
            )

    def _must_leave_thinking(self) -> bool:
        """Whether a thought may follow the prompt, and a reply only after markup of its own."""
        thinking = plain_turn(_TEXT) | {"reasoning_content": _THOUGHT, "thinking": _THOUGHT}
        return (
            bool(self._before_text.strip())
            and self._turn.can_continue_with(thinking)
            and _THOUGHT in self._turn.last_text(thinking)
        )


def after_calls(turn: Turn, side: Side, decision: Decision) -> Located:
    """Where a turn that ends with the side's prefix calls parts from one that makes another."""
    if decision.prefill is not None:
        raise InputError("a side with prefix_calls cannot have a prefill. Use prefix_content.")
    ended, longer = (
        call_turn(calls, side.prefix_content)
        for calls in (side.prefix_calls, [*side.prefix_calls, _CALLS[0]])
    )
    try:
        has_both = _CALLS[0]["name"] in turn.last_text(longer)
    except InputError:
        has_both = False
    stop, go_on = (turn.tokens(turn.text(each)) if has_both else () for each in (ended, longer))
    if (parting := shared_length(stop, go_on)) == len(stop):
        raise InputError(
            "the chat template cannot render another call after prefix_calls, or no end of the "
            "turn, so nothing is decided there. Leave this family out for this model."
        )
    tokenizer = turn.template.tokenizer
    choices: dict[Kind, int] = {"stop": stop[parting], "continue": go_on[parting]}
    for kind, token in choices.items():
        if all(_spells(tokenizer, token, text) for text in decision.tokens):
            return Located(stop[:parting], _point(tokenizer, kind, (token,), ()))
    ends, continues = (tokenizer.decode([token]) for token in choices.values())
    raise InputError(
        f"the decision token {decision} does not tell ending the turn from calling again: in this "
        f"chat template they part at {ends!r} and {continues!r}. Leave the token out to hold the "
        "first."
    )


def _point(tokenizer: Any, kind: Kind, tokens: Tokens, after: Tokens) -> DecisionPoint:
    texts = tuple(tokenizer.decode([token]) for token in tokens)
    return DecisionPoint(kind, tokens, texts, tokenizer.decode(after))


def _spells(tokenizer: Any, token: int, text: str) -> bool:
    return text in (tokenizer.decode([token]), tokenizer.convert_ids_to_tokens(token))
