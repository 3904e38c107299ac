"""Linear temporal logic on finite traces (De Giacomo and Vardi, 2013), compiled to DFAs."""

import warnings
from functools import lru_cache

from .dfa import Dfa
from .limits import FormulaError, FormulaTooLargeError, FormulaWarning

__all__ = [
    "Dfa",
    "FormulaError",
    "FormulaTooLargeError",
    "FormulaWarning",
    "compile_ltlf",
    "compile_with_warnings",
]


def compile_ltlf(text: str) -> Dfa:
    """The minimal complete DFA of a formula such as "F goal & G !crash", numbered canonically.

    Raises FormulaError for bad syntax, and its subclass FormulaTooLargeError past a size limit.
    Issues a FormulaWarning for a chain of operators that other tools group differently.
    """
    dfa, texts = compile_with_warnings(text)
    for each in texts:
        warnings.warn(each, FormulaWarning, stacklevel=2)
    return dfa


@lru_cache(maxsize=32)  # a table can take 16 MiB
def compile_with_warnings(text: str) -> tuple[Dfa, tuple[str, ...]]:
    """As `compile_ltlf`, but returns the warnings in place of issuing them."""
    from .construction import build_dfa
    from .syntax import grouping_warnings, parse

    formula = parse(text)
    return build_dfa(formula), grouping_warnings(formula)
