"""Linear temporal logic on finite traces (De Giacomo and Vardi, 2013), compiled to DFAs."""

from functools import lru_cache

from .dfa import Dfa
from .limits import FormulaError, FormulaTooLargeError

__all__ = ["Dfa", "FormulaError", "FormulaTooLargeError", "compile_ltlf"]


@lru_cache(maxsize=256)
def compile_ltlf(text: str) -> Dfa:
    """The minimal complete DFA of a formula, in canonical numbering. Raises FormulaError."""
    from .progression import build_dfa
    from .syntax import parse

    return build_dfa(parse(text))
