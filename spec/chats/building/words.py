"""Finds what a request or a tool is about by its words. The stop words are English."""

import re
import unicodedata
from functools import lru_cache

from ..rows import Object, function_of, name_of, parameters_of

_STEM_LENGTH = 5
_CAMEL_CASE = re.compile(r"(?<=[a-z])(?=[A-Z])")
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"  # Chinese and Japanese: each character counts as a word
_WORD = re.compile(rf"[{_UNSPACED}]|\d+|[^\W\d_{_UNSPACED}]+")

_GRAMMAR = """
    a about after all also am an and any are as at based be been before between both but by can
    could d do does each for from given had has have he her here his how i if in including into is
    it its like ll m me my need no not of on or other our out per please s she should so some such
    t than that the their them then there these they this those to up us use used using ve via want
    was we were what when where whether which while who will with within would you your
"""
_ANY_TOOL = """
    api calc calculate calculates calculation calculator certain check checks compute computes data
    detail detailed details determine determines fetch fetches find finds function get gets give
    help info information look lookup name optional particular provide provided provides retrieve
    retrieves return returns search searches show specific specified tell tool type value
"""
_STOP_WORDS = frozenset((_GRAMMAR + _ANY_TOOL).split())


def words(text: str) -> list[str]:
    return _WORD.findall(_CAMEL_CASE.sub(" ", unicodedata.normalize("NFKC", text)).casefold())


def topics(text: str) -> frozenset[str]:
    """Rough stems of the words that are not stop words. They err towards matching."""
    return frozenset(_stem(word) for word in words(text) if word not in _STOP_WORDS)


def _stem(word: str) -> str:
    if word.isdigit():
        return word
    for ending in ("ing", "ed", "es", "s", "e"):
        if word.endswith(ending) and len(word) - len(ending) >= 3:
            return word.removesuffix(ending)[:_STEM_LENGTH]
    return word[:_STEM_LENGTH]


def tool_topics(tool: Object) -> frozenset[str]:
    """The topics of a tool's name, description and parameter names."""
    description = function_of(tool).get("description") or ""
    return _recurring_topics(" ".join([name_of(tool), str(description), *parameters_of(tool)]))


_recurring_topics = lru_cache(maxsize=4096)(topics)


def tool_identity(name: str) -> str:
    """A key that is equal for names such as calc_area_triangle and calculateTriangleArea."""
    significant = sorted(set(words(name)) - _STOP_WORDS)
    return " ".join(significant) or name.casefold()
