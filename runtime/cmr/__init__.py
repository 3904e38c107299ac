"""Common-Mode Rejection. Torch and transformers load when one of these names is first used."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .callback import CmrCallback
    from .rejection import CommonModeRejection

__all__ = ["CmrCallback", "CommonModeRejection"]

_MODULES = {"CmrCallback": ".callback", "CommonModeRejection": ".rejection"}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULES[name], __name__), name)
