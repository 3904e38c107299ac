"""Turns profiles into result folders. Importing this loads neither JAX nor torch."""

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .policy import Policy

__all__ = ["load_policy"]


def load_policy(
    profile_dir: str | PathLike[str], base: str | PathLike[str] | None = None
) -> "Policy":
    """The trained agents of a profile. `base` is where the manifest's modules are, if they moved."""
    from .saved import SavedProfile

    return SavedProfile(Path(profile_dir), None if base is None else Path(base)).policy()
