"""What the kinds that train teams of agents have in common."""

from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from ...spec.kinds.safety.settings import SafetySettings
from ...spec.profile import Profile
from ...spec.settings import TemporalSettings
from ..envs.python.traits import Traits
from ..jax_options import default_options, shell_enables_x64
from ..saved import SavedProfile
from ..training.checkpoint import pack, require_finite, unpack
from ..training.collector import Program
from ..training.history import History
from ..training.loop import Trained
from ..training.team import Team
from ..user_code import blame
from .workspace import Workspace

Built = TypeVar("Built")

_KEPT_ARMS = 4
_built: OrderedDict[tuple[str, Path], Any] = OrderedDict()


def reused(settings: Any, base: Path, build: Callable[[], Built]) -> Built:
    """Keep what the last few arms needed, so that an arm's seeds share compiled programs."""
    key = (repr(settings), base)
    _built[key] = _built.pop(key) if key in _built else build()
    if len(_built) > _KEPT_ARMS:
        _built.popitem(last=False)
    return _built[key]


def stored_traits(saved: SavedProfile) -> Traits | None:
    """What was known of the environment when the profile was trained, if its folder says so."""
    environment = saved.metadata.get("environment")
    return Traits.stored(environment) if environment else None


def checked(env: str, play: Callable[[], list[str]]) -> list[str]:
    """The warnings of a trial of a user's environment, whose failures count as bad input."""
    with default_options(), blame(f"Playing {env}"):
        warnings = play()
    if ":" in env and shell_enables_x64():
        warnings.append(
            "JAX_ENABLE_X64 in the shell has no effect under studyctl. If a PettingZoo environment "
            'needs float64, call jax.config.update("jax_enable_x64", True) in its module.'
        )
    return warnings


def final_bundle(profile: Profile, trained: Trained, states: dict[str, Any]) -> dict[str, Any]:
    require_finite(states, "the parameters")
    return {
        "train_states": {name: pack(state) for name, state in states.items()},
        "agent_ids": list(states),
        "config": profile.settings.model_dump(mode="json"),
        "run_seed": profile.seed,
        "train_seconds": trained.seconds,
        "history": pack(trained.history.arrays()),
    }


def publish_history(
    profile: Profile, workspace: Workspace, team: Team, bundle: dict[str, Any], compiled: float
) -> tuple[History, dict[str, Any]]:
    """Write history.npz and metrics.json. Also returns what every outcome begins with.

    `compiled` is what `Program.compile_seconds` was when the profile began.
    """
    assert isinstance(profile.settings, TemporalSettings | SafetySettings)
    history = History(team, unpack(bundle["history"]))
    arrays = history.arrays()
    metrics, lengths = history.means(arrays), arrays["episode_length"]
    workspace.write_arrays("history.npz", arrays)
    workspace.write_json("metrics.json", {"agents": metrics})
    return history, {
        "steps": profile.steps,
        "train_seconds": bundle["train_seconds"],
        "compile_seconds": Program.compile_seconds - compiled,
        "episodes": profile.settings.episodes,
        "mean_length": float(lengths.mean()) if len(lengths) else None,
        "diagnostics": metrics,
    }
