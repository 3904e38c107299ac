"""Turns profiles into result folders. Importing this loads neither JAX nor torch."""

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .policy import Policy

__all__ = ["load_policy"]


def load_policy(
    profile_dir: str | PathLike[str],
    base: str | PathLike[str] | None = None,
    *,
    allow_changes: bool = False,
) -> "Policy":
    """The trained agents of a profile. `base` is the manifest's folder, if that has moved.

    Raises InputError if the environment's code, data or packages have changed since the profile
    ran, unless `allow_changes` is set.
    """
    from ..spec.errors import InputError
    from ..spec.files import read_if_whole
    from ..spec.kinds import KINDS
    from ..spec.records.paths import ItemPaths
    from .kinds import load_kind
    from .saved import SavedProfile

    folder = Path(profile_dir).absolute()
    name = (read_if_whole(ItemPaths(folder).metadata) or {}).get("kind", "")
    if name in KINDS and (refusal := KINDS[name].no_policy):
        raise InputError(refusal)
    saved = SavedProfile(folder, None if base is None else Path(base), allow_changes=allow_changes)
    with saved.at_base():
        return load_kind(saved.kind).load_policy(saved)
