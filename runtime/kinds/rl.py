"""Plain studies: train on the environment's reward, then evaluate the frozen policies' return."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from ...spec.kinds.rl.settings import RlSettings
from ...spec.profile import Profile
from ...spec.records.verification import Record
from ..jax_options import default_options
from ..policy import Policy
from ..saved import SavedProfile
from ..training.collector import Frame
from ..training.team.team import Team
from ..verify.request import Request
from ..verify.siblings import Crossing
from ..verify.subject import Subject
from . import agents
from .workspace import Workspace


def setup(profile: Profile, base: Path) -> agents.Setup:
    trainer, own = agents.shared_trainer(profile.settings, base)
    return agents.Setup(trainer, partial(trainer.initial_state, profile.seed), hyperparameters=own)


@default_options()
def run(profile: Profile, workspace: Workspace) -> dict[str, Any]:
    prepared = setup(profile, workspace.base)
    finished = agents.train_and_evaluate(profile, workspace, prepared)
    if "return" not in finished.evaluation.totals:
        raise FloatingPointError("the return of an evaluation episode is not finite")
    raw = agents.raw_episodes(prepared.trainer.team, finished.evaluation, "return")
    workspace.write_json("evaluation.json", raw)
    agents.add_returns(finished)
    return finished.outcome


def check(settings: RlSettings, base: Path) -> list[str]:
    """Load the environment and play it at random. Raises InputError, or returns warnings."""
    return agents.checked(settings.env, lambda: agents.play_at_random(settings, base)[1])


@default_options()
def rehearse(settings: RlSettings, base: Path) -> dict[str, Any]:
    return agents.rehearsed(agents.make_trainer(settings, base))


def load_policy(saved: SavedProfile) -> Policy:
    return agents.open_policy(RlSettings.model_validate(saved.config), saved)


def replay(saved: SavedProfile, episode: int, *, render: bool) -> tuple[Team, list[Frame]]:
    settings = RlSettings.model_validate(saved.config)
    return agents.replay_episode(settings, saved, episode, render=render)


def verify(saved: SavedProfile, request: Request, checkpoint: str) -> Iterator[Record]:
    """The returns of teams with an agent from another seed."""
    settings = RlSettings.model_validate(saved.config)
    with default_options():
        collector = agents.make_trainer(settings, saved.base, agents.stored_traits(saved)).collector
        yield from Crossing(Subject(saved, collector, checkpoint), request).findings()
