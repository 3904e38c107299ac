"""Temporal studies: train on terminal acceptance, then evaluate the frozen policies."""

from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ...spec.catalog import GAMES
from ...spec.profile import Profile
from ...spec.records.verification import Finding
from ...spec.settings import Shaping, TemporalSettings
from ..environment import live_opener, live_team, make_collector, open_live
from ..envs.python.traits import Traits, cap_traits
from ..envs.wrappers.shaping import potentials
from ..jax_options import default_options
from ..policy import Policy
from ..replay import stored_episode
from ..saved import SavedProfile
from ..seeding import seeded_globals
from ..training.checkpoint import actors_from, restore_weights
from ..training.collector import Collector, Frame, Program, working_clock
from ..training.loop import initial_state, train
from ..training.setup import configure_jax
from ..training.team import Team
from ..verify.request import Request
from .shared import checked, final_bundle, publish_history, reused, stored_traits
from .workspace import Workspace

_CHECK_EPISODES = 5
# Arms that differ only in these share a compiled program.
_RUN_TIME_DATA = {"shaping": Shaping(), "episodes": 1, "diagnostics_interval": 0}


@default_options()
def run(profile: Profile, workspace: Workspace) -> dict[str, Any]:
    configure_jax()
    settings, compiled = profile.settings, Program.compile_seconds
    assert isinstance(settings, TemporalSettings)
    collector = _collector(settings, workspace.base)
    team = collector.team
    workspace.describe(_facts(settings, collector))
    bundle = workspace.load_checkpoint(final=True) or _train(
        profile, settings, collector, workspace
    )

    # Evaluating what the checkpoint holds makes a resumed run equal an uninterrupted one.
    started, actors = working_clock(), actors_from(team, restore_weights(bundle["train_states"]))
    success, seen, digests = collector.evaluate(actors, profile.seed, settings.episodes)
    eval_seconds, bits = working_clock() - started, np.where(success, "1", "0")
    raw = {agent.name: "".join(bits[:, agent.index]) for agent in team}
    workspace.write_json(
        "evaluation.json", {"success": raw} | ({"digests": digests} if digests else {})
    )

    history, outcome = publish_history(profile, workspace, team, bundle, compiled)
    arrays = history.arrays()
    wins = {a.name: history.binned(arrays["episode_success"][:, a.index]) for a in team}
    return outcome | {
        "eval_seconds": eval_seconds,
        "agents": {a.name: {"successes": int(success[:, a.index].sum())} for a in team},
        "patterns": dict(sorted(Counter(map("".join, bits)).items())),
        "unseen_propositions": _unseen(team, seen | np.bitwise_or.reduce(arrays["letters_seen"])),
        "flat_potential": [name for name, values in _potentials(settings, team) if not any(values)],
        "curve": history.curve() | {"successes": wins},
    }


def check(settings: TemporalSettings, base: Path) -> list[str]:
    """Load a user's environment and play it at random. Raises InputError, or returns warnings."""
    return [] if settings.env in GAMES else checked(settings.env, partial(_check, settings, base))


def _check(settings: TemporalSettings, base: Path) -> list[str]:
    collector = make_collector(settings, base)
    traits = Traits.stored(collector.facts)
    with closing(open_live(settings, base, traits)) as env:
        steps = (step for seed in range(_CHECK_EPISODES) for step in env.random_episode(seed))
        labels = {name for step in steps for name in step.labels}
    warnings = traits.warnings(settings.env)
    if unseen := _unseen(
        collector.team, [agent.monitor.letter(labels) for agent in collector.team]
    ):
        warnings.append(
            f"{', '.join(unseen)} never held in {_CHECK_EPISODES} random episodes. "
            f"Labels seen: {', '.join(sorted(labels)) or 'none'}."
        )
    return warnings


@default_options()
def load_policy(saved: SavedProfile) -> Policy:
    settings, base = TemporalSettings.model_validate(saved.bundle["config"]), saved.base
    traits = stored_traits(saved) or cap_traits(
        partial(open_live, settings, base), settings.horizon
    )
    env = live_opener(settings, base, traits)()
    team = live_team(settings, env)
    return Policy(env, team, saved.weights_for(team))


@default_options()
@seeded_globals()
def replay(saved: SavedProfile, episode: int, *, render: bool) -> tuple[Team, list[Frame]]:
    """An episode of the profile's evaluation. Raises InputError if it does not play as stored."""
    configure_jax()
    settings = TemporalSettings.model_validate(saved.bundle["config"])
    collector = make_collector(settings, saved.base, stored_traits(saved))
    actors = actors_from(collector.team, saved.weights_for(collector.team))
    return collector.team, stored_episode(saved, collector, actors, episode, render=render)


def verify(saved: SavedProfile, request: Request, checkpoint: str) -> Iterator[Finding]:
    """What agents gain by deviating. `checkpoint` is the digest that the findings carry."""
    from ..verify.findings import Examiner  # SciPy is of no use to training
    from ..verify.learned import needs_fresh_critic, response_settings

    configure_jax()
    trained = TemporalSettings.model_validate(saved.bundle["config"])
    settings = response_settings(trained, cer=request.cer)
    with default_options():
        collector = _collector(settings, saved.base, stored_traits(saved))
        fresh = needs_fresh_critic(trained, settings)
        yield from Examiner(saved, collector, checkpoint, fresh_critic=fresh).findings(request)


def _collector(settings: TemporalSettings, base: Path, traits: Traits | None = None) -> Collector:
    program = settings.model_copy(update=_RUN_TIME_DATA)
    return reused((program, traits), base, partial(make_collector, program, base, traits))


def _train(
    profile: Profile, settings: TemporalSettings, collector: Collector, workspace: Workspace
) -> dict[str, Any]:
    team, seed = collector.team, profile.seed
    trained = train(
        collector,
        initial_state(collector, seed, settings.shaping),
        workspace,
        seed=seed,
        steps=profile.steps,
        probe_interval=settings.diagnostics_interval,
    )
    states = {agent.name: agent.export(trained.state.agents[agent.index], seed) for agent in team}
    monitors = {agent.name: agent.monitor.to_record() for agent in team}
    bundle = final_bundle(profile, trained, states)
    bundle |= {"monitor_numbering": "canonical", "monitors": monitors}
    workspace.save_checkpoint(bundle, final=True)
    return bundle


def _facts(settings: TemporalSettings, collector: Collector) -> dict[str, Any]:
    team = collector.team
    return {
        "environment": {"name": settings.env, "args": settings.env_args, **collector.facts},
        "agent_ids": [agent.name for agent in team],
        "observation_sizes": {a.name: len(a.layout.source) + a.monitor.width for a in team},
        "monitor_fingerprints": {agent.name: agent.monitor.fingerprint for agent in team},
        "potentials": dict(_potentials(settings, team)),
        "gamma": settings.training.gamma,
        "paper_gamma": settings.paper_gamma,
    }


def _potentials(settings: TemporalSettings, team: Team) -> list[tuple[str, list[float]]]:
    if not settings.shaping.enabled:
        return []
    return [(a.name, potentials(a.monitor, settings.shaping.discount).tolist()) for a in team]


def _unseen(team: Team, letters: Any) -> list[str]:
    """The propositions missing from the union of each agent's letters."""
    return sorted(
        {
            name
            for agent in team
            for name in agent.monitor.propositions
            if not agent.monitor.letter({name}) & letters[agent.index]
        }
    )
