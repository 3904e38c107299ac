"""The common form of every source's rows."""

from dataclasses import dataclass, field
from hashlib import blake2b

from ..rows import Object, Side, name_of, names_of


@dataclass(frozen=True)
class Example:
    """One decision: a benchmark's row, or one turn of the assistant in a chat."""

    where: str  # file:line
    id: str | None  # as in the source
    side: Side
    # The names of the tools that the request needs. Empty if no call is right.
    needed: tuple[str, ...]
    # The right calls, as in a prompt file. If None, `needed` lists every tool that may be meant.
    right_calls: list[Object] | None = None
    calls: list[Object] = field(default_factory=list)  # one right answer in full, if known
    # When2Call's own negative sides: the tools for `swap`, and the request for `missing`.
    other_tools: list[Object] | None = None
    vague_messages: list[Object] | None = None
    missing_argument: str = ""
    # From a chat:
    reply: Object | None = None  # the assistant's message
    used_later: frozenset[str] = frozenset()  # tools that it goes on to call for this request
    after_right_call: bool = False  # its turn before this one is a right answer too

    @property
    def needed_tools(self) -> list[Object]:
        needed = set(self.needed)
        return [tool for tool in self.side.tools if name_of(tool) in needed]

    @property
    def own_tools(self) -> tuple[str, ...]:
        """The tools that belong to its side of the split: those needed, or if none, all."""
        return self.needed or names_of(self.side.tools)

    @property
    def follows_result(self) -> bool:
        return self.side.messages[-1]["role"] == "tool"


@dataclass(frozen=True)
class SourceRow:
    """Examples that go to one side of the split, and what links them to other rows."""

    examples: list[Example]
    id: str | None
    own_tools: tuple[str, ...]
    requests: list[list[Object]]  # each as its messages
    chat_tools: tuple[str, ...] = ()  # all that are offered, if the row is a chat

    @classmethod
    def of(cls, example: Example) -> "SourceRow":
        requests = list(filter(None, [example.side.messages, example.vague_messages]))
        return cls([example], example.id, example.own_tools, requests)


def user_turns(messages: list[Object]) -> list[str]:
    return [message["content"] for message in messages if message["role"] == "user"]


def calls_in(messages: list[Object]) -> list[Object]:
    return [call["function"] for message in messages for call in message.get("tool_calls", [])]


def hash_uniform(seed: int, purpose: str, key: str) -> float:
    """A hash of the arguments in [0, 1): a random draw that no other row can change."""
    digest = blake2b(f"{seed}\n{purpose}\n{key}".encode(), digest_size=6).digest()
    return int.from_bytes(digest) / 2**48
