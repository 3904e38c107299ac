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
    """The trained agents of a profile. `base` is the manifest's folder, if that has moved."""
    from .kinds import load_kind
    from .saved import SavedProfile

    saved = SavedProfile(Path(profile_dir), None if base is None else Path(base))
    return load_kind(saved.kind).load_policy(saved)
