"""Shields in compiled rollouts do what the Python wrappers do, to float64's precision."""

import jax
import numpy as np
import pytest
from studyctl.runtime.safety.compiled.trainer import trainer_for
from studyctl.runtime.shields import Shield
from support.compiled import TINY, PythonTwin, collector_for, finished, rollouts
from support.shields import ideal_learned

pytestmark = pytest.mark.slow

BRIEF = TINY | {"rollout_steps": 4}  # so that an episode outlasts two rebuilds


def arm(env, limit, training=TINY, others="learning", focal="player_0", **shield):
    task = {"env": env, "limit": limit, "others": others, "focal": focal, "training": training}
    return task | {"shield": Shield(enabled=True, **shield)}


def with_outputs(bias):
    """Changes the focal actor's output bias, by this function of it."""

    def change(policies):
        policies = jax.device_get(policies)
        for policy in policies:
            last = policy.learner["actor"]["Dense_1"]
            last["bias"] = np.float32(bias(last["bias"]))
        return policies

    return change


def follow(settings, count, change=lambda policies: policies, graph=None):
    """The rollouts, once each step has been compared with that of a Python shield."""
    collector, played = collector_for(**settings, graph=graph), []
    assert collector.facts["collector"] == "compiled"
    twin = PythonTwin(collector)
    for rollout, states in rollouts(collector, count, change):

        def compare(env, where, states=states):
            budget = np.ascontiguousarray(states.budget[where]).view(np.float64)
            assert budget == pytest.approx(env.env.position.budget, abs=1e-14)
            assert states.floor[where] == env.env.position.floor

        if played and settings["shield"].opponents == "live":
            twin.shield.bundles.restore(collector.shield.bundles.to_record())
        elif played:
            twin.shield.rebuild()
        twin.follow(rollout, states.position, compare)
        assert twin.shield.bundles.plays == collector.shield.bundles.plays
        played.append((rollout, states))
    return played


@pytest.mark.parametrize(
    "settings",
    [
        arm("push", 0.25),
        arm("dial", 0.2, others="uniform", opponents="uniform", condition="mixture"),
        arm("crossing", 0.1, BRIEF, focal="player_1", opponents="live", condition="combined"),
    ],
    ids=lambda settings: settings["env"],
)
def test_every_step_is_that_of_the_python_shield(settings):
    played = follow(settings, 12 if settings["training"] is BRIEF else 2)
    focal = settings["focal"] == "player_1"
    assert not all(rollout.seen.observations[focal].mask.all() for rollout, _ in played)
    assert not finished(played, "replaced").any()


def test_the_floor_rises_alike_on_a_learned_graph_and_outlasts_an_episode():
    keys = {"condition": "learned_budgets", "arbitrary_share": 0.1, "floor_error": 0.5}
    settings = arm("crossing", 0.1, graph="learned", opponents="model", **keys)
    played = follow(settings, 3, graph=ideal_learned("crossing"))
    shown = np.array([rollout.seen.observations[0].vector[..., -1] for rollout, _ in played])
    assert shown[np.array([rollout.seen.length == 0 for rollout, _ in played])].any()


def test_what_a_learned_graph_lacks_is_missed_and_uncertified_alike():
    keys = {"graph": "learned", "collect_steps": 12, "infeasible_start": "least_risk"}
    played = follow(arm("crossing", 0.1, **keys), 1)
    assert finished(played, "missed").any() and finished(played, "uncertified").all()


@pytest.mark.parametrize("opponents", ["uniform", "live"])
def test_a_policy_that_breaks_its_mask_is_overridden_alike(opponents):
    """Masked logits are -1e9, so a policy whose own are lower picks what is not admissible."""
    settings = arm("dial", 0.18, opponents=opponents)
    played = follow(settings, 1, with_outputs(lambda bias: bias - 1e10))
    assert finished(played, "replaced").all()
    assert (finished(played, "return")[:, 0] == 3).all()  # the best of notches 0 to 2


def test_a_trainer_serves_learned_graphs_of_any_size_as_a_new_one_would():
    def trained(trainer, graph):
        trainer.collector.use_graph(graph)
        return trainer.train(trainer.initial_state(0), None, seed=0, steps=256).history.arrays()

    settings = arm(
        "crossing", 0.1, graph="learned", collect_steps=12, infeasible_start="least_risk"
    )
    used, new = (trainer_for(collector_for(**settings)) for _ in range(2))
    assert trained(used, used.collector.shield.graph)["episode_uncertified"].all()
    found, expected = (trained(each, ideal_learned("crossing")) for each in (used, new))
    assert not found["episode_uncertified"].any()
    np.testing.assert_equal(found, expected)


def test_an_action_that_is_not_finite_fails_the_run():
    collector = collector_for(**arm("dial", 0.2, condition="mixture"))
    with pytest.raises(FloatingPointError, match="player_0's action is not finite"):
        next(rollouts(collector, 1, with_outputs(lambda bias: bias * np.nan)))
