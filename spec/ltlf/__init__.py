"""Linear temporal logic on finite traces (De Giacomo and Vardi, 2013), compiled to DFAs."""

from functools import lru_cache

from .dfa import Dfa
from .limits import FormulaError, FormulaTooLargeError

__all__ = ["Dfa", "FormulaError", "FormulaTooLargeError", "compile_ltlf"]


@lru_cache(maxsize=256)
def compile_ltlf(text: str) -> Dfa:
    """The minimal complete DFA of a formula such as "F goal & G !crash", numbered canonically.

    Raises FormulaError for bad syntax, and its subclass FormulaTooLargeError past a size limit.
    """
    from .progression import build_dfa
    from .syntax import parse

    return build_dfa(parse(text))
