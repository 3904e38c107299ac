"""Responses that one agent learns against the frozen others, with the study's own PPO update."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import lru_cache
from typing import Any

import jax
import numpy as np

from ...spec.catalog import GAMES
from ...spec.settings import Cer, Shaping, TemporalSettings
from ..learners.agent import Agent, AgentState
from ..networks.folded.network import Networks
from ..training.checkpoint import require_finite
from ..training.collector import Collector
from ..training.keys import Purpose, host_generator
from ..training.loop import train
from ..training.team import TrainState, actors_of

# Above every study's seeds, and below what JSON's readers would round.
_SEEDS = (2**32, 2**53)


def response_settings(profile: TemporalSettings, *, cer: bool) -> TemporalSettings:
    """The profile's learner, aimed at plain satisfaction. Without CER, no update mode remains."""
    game = GAMES.get(profile.env)
    # A discount is harmless only where all episodes are known to be equally long.
    gamma = profile.training.gamma if game and not game.stops_early else 1.0
    training = profile.training.model_copy(update={"gamma": gamma})
    changes = {"training": training, "cer": profile.cer if cer else Cer(), "shaping": Shaping()}
    return profile.model_copy(update=changes)


def needs_fresh_critic(profile: TemporalSettings, response: TemporalSettings) -> bool:
    """Whether the saved critic predicts some other return than the response's."""
    return profile.shaping.enabled or profile.training.gamma != response.training.gamma


def fresh_seed(run_seed: int, checkpoint: str, steps: int, episodes: int, *, cer: bool) -> int:
    """Another budget or checkpoint may have been chosen in view of the last try's episodes."""
    counters = (steps, episodes, int(cer), int(checkpoint, 16))
    random = host_generator(run_seed, Purpose.VERIFICATION, *counters)
    return int(random.integers(*_SEEDS))


def starting_state(
    agent: Agent, exported: Mapping[str, Any], seed: int, *, fresh_critic: bool
) -> AgentState:
    if not fresh_critic:
        return agent.restore(exported)
    _, *critics = agent.initial_weights(seed)
    return agent.state_with([exported["params"]["actor"], *critics])


def respond(
    collector: Collector, responder: int, states: Sequence[AgentState], *, seed: int, steps: int
) -> list[Networks]:
    """All actors after one agent has trained from its state. The states are used up."""
    with closing(_with_one_learner(collector, responder)) as trainer:
        # Counting updates from 0 starts the learning rate's schedule anew.
        state = TrainState(tuple(states), trainer.start(seed), jax.device_put(np.int32(0)))
        state = train(trainer, state, None, seed=seed, steps=steps).state
    require_finite(state.agents[responder].params, "the response's parameters")
    return actors_of(collector.team, state)


@lru_cache(maxsize=16)
def _with_one_learner(collector: Collector, responder: int) -> Collector:
    """Kept, so that an arm's seeds share compiled programs."""
    team = tuple(replace(agent, frozen=agent.index != responder) for agent in collector.team)
    return collector.with_team(team)
