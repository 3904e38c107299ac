"""Temporal studies: train on terminal acceptance, then evaluate the frozen policies."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

from ...spec.catalog import GAMES
from ...spec.profile import Profile
from ...spec.records.verification import Record
from ...spec.settings import Shaping, TemporalSettings
from ..envs.python.traits import Traits
from ..envs.wrappers import Wrapper
from ..envs.wrappers.signals import PotentialShaping, potentials
from ..jax_options import default_options
from ..policy import Policy
from ..saved import SavedProfile
from ..training.checkpoint import TrainState
from ..training.collector import Frame
from ..training.loop import Trainer
from ..training.team.team import Team
from ..verify.request import Request
from . import agents
from .workspace import Workspace

# Arms that differ only in these share a compiled program.
_RUN_TIME_DATA = {"shaping": Shaping(), "episodes": 1, "diagnostics_interval": 0}


def setup(profile: Profile, base: Path) -> agents.Setup:
    settings: TemporalSettings = profile.settings
    trainer, own = agents.shared_trainer(settings.model_copy(update=_RUN_TIME_DATA), base)
    team = trainer.team
    return agents.Setup(
        trainer,
        partial(initial_state, trainer, profile.seed, settings.shaping),
        settings.diagnostics_interval,
        hyperparameters=own,
        facts={
            "observation_sizes": {agent.name: agent.input_size for agent in team},
            "monitor_fingerprints": {agent.name: agent.monitor.fingerprint for agent in team},
            "potentials": _potentials(settings, team),
            "gamma": settings.training.gamma,
            "paper_gamma": settings.paper_gamma,
        },
        saved={
            "monitor_numbering": "canonical",
            "monitors": {agent.name: agent.monitor.to_record() for agent in team},
        },
    )


@default_options()
def run(profile: Profile, workspace: Workspace) -> dict[str, Any]:
    prepared = setup(profile, workspace.base)
    trainer, team, shaped = prepared.trainer, prepared.trainer.team, prepared.facts["potentials"]
    finished = agents.train_and_evaluate(profile, workspace, prepared)
    _, evaluation, history, outcome = finished
    bits, arrays = np.where(evaluation.success, "1", "0"), history.arrays()
    raw = agents.raw_episodes(team, evaluation, *["return"] * trainer.collector.has_rewards)
    successes = {agent.name: "".join(bits[:, agent.index]) for agent in team}
    workspace.write_json("evaluation.json", {"success": successes} | raw)

    outcome["agents"] = {name: {"successes": each.count("1")} for name, each in successes.items()}
    wins = {a.name: history.binned(arrays["episode_success"][:, a.index]) for a in team}
    outcome["curve"]["successes"] = wins
    agents.add_returns(finished)
    letters = evaluation.letters | np.bitwise_or.reduce(arrays["letters_seen"])
    return outcome | {
        "patterns": dict(sorted(Counter(map("".join, bits)).items())),
        "unseen_propositions": _unseen(team, letters),
        "flat_potential": [name for name, values in shaped.items() if not any(values)],
    }


def initial_state(trainer: Trainer, seed: int, shaping: Shaping) -> TrainState:
    """The first state of an arm with this shaping, whichever arm the trainer was made for."""

    def shaped(wrapper: Wrapper, state: Any) -> Any:
        if not isinstance(wrapper, PotentialShaping):
            return state
        return shaping.enabled * potentials(wrapper.agent.monitor, shaping.discount)

    state = trainer.initial_state(seed)
    return state._replace(wrappers=jax.tree.map(shaped, trainer.team.wrappers, state.wrappers))


def check(settings: TemporalSettings, base: Path) -> list[str]:
    """Load a user's environment and play it at random. Raises InputError, or returns warnings."""
    if settings.env in GAMES:
        return []
    return agents.checked(settings.env, partial(_check, settings, base))


def _check(settings: TemporalSettings, base: Path) -> list[str]:
    team, warnings, labels = agents.play_at_random(settings, base)
    if unseen := _unseen(team, [a.monitor.letter(dict.fromkeys(labels, True)) for a in team]):
        warnings.append(
            f"{', '.join(unseen)} never held in {agents.CHECK_EPISODES} random episodes. "
            f"Labels seen: {', '.join(sorted(labels)) or 'none'}."
        )
    return warnings


@default_options()
def rehearse(settings: TemporalSettings, base: Path) -> dict[str, Any]:
    return agents.rehearsed(agents.make_trainer(settings, base), settings.diagnostics_interval)


def load_policy(saved: SavedProfile) -> Policy:
    return agents.open_policy(TemporalSettings.model_validate(saved.config), saved)


def replay(saved: SavedProfile, episode: int, *, render: bool) -> tuple[Team, list[Frame]]:
    settings = TemporalSettings.model_validate(saved.config)
    return agents.replay_episode(settings, saved, episode, render=render)


def verify(saved: SavedProfile, request: Request, checkpoint: str) -> Iterator[Record]:
    """What agents gain by deviating. `checkpoint` is the digest that the findings carry."""
    from ..verify.findings import Examiner  # SciPy is of no use to training
    from ..verify.learned import needs_fresh_critic, response_settings

    trained = TemporalSettings.model_validate(saved.config)
    settings = response_settings(trained, cer=request.cer)
    with default_options():
        collector = _trainer(settings, saved.base, agents.stored_traits(saved)).collector
        fresh = needs_fresh_critic(trained, settings)
        yield from Examiner(saved, collector, checkpoint, fresh_critic=fresh).findings(request)


def _trainer(settings: TemporalSettings, base: Path, traits: Traits | None = None) -> Trainer:
    return agents.make_trainer(settings.model_copy(update=_RUN_TIME_DATA), base, traits)


def _potentials(settings: TemporalSettings, team: Team) -> dict[str, list[float]]:
    if not settings.shaping.enabled:
        return {}
    return {a.name: potentials(a.monitor, settings.shaping.discount).tolist() for a in team}


def _unseen(team: Team, letters: Any) -> list[str]:
    """The propositions missing from the union of each agent's letters."""
    return sorted(
        {
            name
            for agent in team
            for name in agent.monitor.propositions
            if not agent.monitor.letter({name: True}) & letters[agent.index]
        }
    )
