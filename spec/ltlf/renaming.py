"""Formulas that differ only in the names of their propositions."""

from .syntax import parse

Form = tuple[tuple[str, int], ...]


def form_and_names(text: str) -> tuple[Form, tuple[str, ...]]:
    """The formula with its propositions numbered as they first occur, and their names in order."""
    parts = list(parse(text).parts())
    names = tuple(dict.fromkeys(part.name for part in parts if part.name))
    numbers = (names.index(part.name) if part.name else len(part.operands) for part in parts)
    return tuple(zip((part.operator for part in parts), numbers, strict=True)), names
