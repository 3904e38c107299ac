"""Builds twins, prompts and warm-up chats from BFCL, When2Call and OpenAI-style chats."""

from .files import Built, Options, build_files
from .output import describe, write_files

__all__ = ["Built", "Options", "build_files", "describe", "write_files"]
