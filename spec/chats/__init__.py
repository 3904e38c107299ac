"""The chat files of a CMR study: twins, prompts and warm-up chats. `building` makes them."""

from .readers import read_chats, read_prompts, read_twins
from .rows import Chat, Prompt, Side, Twin, function_of

__all__ = [
    "Chat",
    "Prompt",
    "Side",
    "Twin",
    "function_of",
    "read_chats",
    "read_prompts",
    "read_twins",
]
