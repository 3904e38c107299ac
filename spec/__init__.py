"""Manifests, their rules, and the plans and records that follow from them."""

from .errors import InputError
from .loading import load_study
from .ltlf import Dfa, compile_ltlf
from .profile import Profile
from .study import Study

__all__ = ["Dfa", "InputError", "Profile", "Study", "compile_ltlf", "load_study"]
