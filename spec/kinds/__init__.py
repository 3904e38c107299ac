"""The kinds of study that a manifest may declare."""

from importlib.metadata import EntryPoint, entry_points

from ..errors import InputError
from .cmr.kind import CMR
from .custom.kind import CUSTOM
from .kind import Kind
from .rl.kind import RL
from .safety.kind import SAFETY
from .temporal.kind import TEMPORAL

DEFAULT_KIND = "temporal"


class _Kinds(dict[str, Kind]):
    """Kinds by name. One that is not built in is loaded from its entry point on first use."""

    def __missing__(self, name: str) -> Kind:
        entry = _installed()[name]
        cause = f"Cannot load the kind {name!r} from {entry.value}"
        try:
            kind = entry.load()
        except Exception as error:
            raise InputError(f"{cause}: {type(error).__name__}: {error}") from error
        if not isinstance(kind, Kind):
            raise InputError(f"{cause}: it is not a studyctl.spec.kinds.Kind.")
        return self.setdefault(name, kind)

    def __contains__(self, name: object) -> bool:
        return super().__contains__(name) or name in _installed()


def _installed() -> dict[str, EntryPoint]:
    """Finding these reads every installed package's metadata, so it waits for an unknown name."""
    return {entry.name: entry for entry in entry_points(group="studyctl.kinds")}


KINDS: dict[str, Kind] = _Kinds(temporal=TEMPORAL, safety=SAFETY, rl=RL, cmr=CMR, custom=CUSTOM)


def kind_names() -> list[str]:
    """The name of every kind, loaded or not."""
    return list({**KINDS, **_installed()})
