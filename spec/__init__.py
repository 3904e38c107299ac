"""Manifests, their rules, and the plans and records that follow from them."""

from .errors import InputError
from .ltlf import Dfa, compile_ltlf

__all__ = ["Dfa", "InputError", "compile_ltlf"]
