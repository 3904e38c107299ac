"""Responses that one agent learns against the frozen others, with the study's own learner."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from functools import lru_cache
from typing import Any

import jax

from ...spec.catalog import GAMES
from ...spec.settings import Cer, Ippo, Shaping, TemporalSettings
from ..keys import Purpose, apart_seed, initial_key
from ..learners.ops.moments import Moments
from ..learners.ppo import PPO
from ..training.collector import Collector
from ..training.loop import Trainer
from ..trees import require_finite


def response_settings(profile: TemporalSettings, *, cer: bool) -> TemporalSettings:
    """The profile's learner, aimed at plain satisfaction. Without CER, no update mode remains."""
    game = GAMES.get(profile.env)
    # A discount is harmless only where all episodes are known to be equally long.
    gamma = profile.training.gamma if game and not game.stops_early else 1.0
    training = profile.training.model_copy(update={"gamma": gamma})
    changes = {"training": training, "cer": profile.cer if cer else Cer(), "shaping": Shaping()}
    changes |= {"reward": "formula", "wrappers": (), "trains_apart": True}
    return profile.model_copy(update=changes)


def needs_fresh_critic(profile: TemporalSettings, response: TemporalSettings) -> bool:
    """Whether the saved critic predicts another return than the response's, or from other input."""
    other_reward = profile.shaping.enabled or profile.wrappers or profile.reward != "formula"
    # A shared critic that reads several other agents has learned them in its group's order.
    reads_others = type(profile.learner) is not Ippo and len(profile.objectives) > 2
    other_order = profile.training.share_parameters and reads_others
    return bool(other_reward or other_order) or profile.training.gamma != response.training.gamma


def fresh_seed(run_seed: int, checkpoint: str, steps: int, episodes: int, *, cer: bool) -> int:
    """Another budget or checkpoint may have been chosen in view of the last try's episodes."""
    counters = (steps, episodes, int(cer), int(checkpoint, 16))
    return apart_seed(run_seed, Purpose.VERIFICATION, *counters)


def with_fresh_critics(learner: PPO, state: Any, exported: Mapping[str, Any], seed: int) -> Any:
    """The saved actor beside new critics, under a new optimiser."""
    weights = learner.networks.initial_weights(initial_key(seed, learner.agent.index))
    weights["actor"] = exported["params"]["actor"]
    values = {name: Moments.empty() for name in state.learner.values}
    fresh = state.learner._replace(networks=learner.networks.start(weights), values=values)
    return state._replace(learner=fresh)


def respond(
    collector: Collector, responder: int, states: Sequence[Any], *, seed: int, steps: int
) -> list[Any]:
    """All evaluation policies, after one agent has trained on from its state.

    It explores as its learner does, while the others play as they do in evaluation.
    """
    trainer = _with_one_learner(collector, responder)
    with closing(collector):
        # Counting updates from 0 starts the learning rate's schedule anew.
        start = trainer.initial_state(seed, states)
        learners = trainer.train(start, None, seed=seed, steps=steps).state.learners
    require_finite(learners[responder], "the response's parameters")
    return jax.device_put(collector.team.policies(learners))


@lru_cache(maxsize=16)
def _with_one_learner(collector: Collector, responder: int) -> Trainer:
    """Kept, so that an arm's seeds share compiled programs."""
    return Trainer(collector, frozen=[i for i in range(len(collector.team)) if i != responder])
