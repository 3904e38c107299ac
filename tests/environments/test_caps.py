"""An attribute that looks like an episode cap counts as one only if play bears that out."""

from functools import partial

import pytest
from studyctl.runtime.environment import make_collector
from studyctl.runtime.kinds import safety, temporal
from studyctl.runtime.safety import run_ippo
from studyctl.runtime.shields import Shield, exact_graph, shield_env
from studyctl.spec import InputError
from studyctl.spec.kinds.safety.settings import SafetySettings
from support.habits import ListedWalk, walk
from support.training import LOCK, LOCK_FORMULAS, ROOT, run_profile, settings_for

pytestmark = pytest.mark.slow

FORECAST = {"luck": "none", "horizon": 3, "length": 9, "costly": 7}


def task(env_args, horizon=None):
    return walk(horizon).model_copy(update={"env_args": env_args})


def safe_task(env_args, **settings):
    env = "support.habits:ListedWalk"
    return SafetySettings(env=env, env_args=env_args, focal="walker", limit=0.1, **settings)


@pytest.mark.parametrize(
    ("env_args", "horizon", "length", "inferred"),
    [
        ({"horizon": 3, "length": 9}, None, 9, None),
        ({"horizon": 3, "length": 900}, None, 900, None),
        ({"max_steps": 3, "length": 9, "ends": "truncated"}, None, 9, None),
        ({"horizon": 3, "ends": "never"}, None, 3, 3),
        ({"horizon": 3, "length": 4, "ends": "failing"}, None, 3, 3),
        ({"horizon": 3, "length": 9}, 5, 5, None),
        ({"horizon": 3, "length": 4}, "none", 4, None),
        ({"ends": "never"}, 6, 6, None),
    ],
)
def test_where_episodes_end(env_args, horizon, length, inferred):
    collector = make_collector(task(env_args, horizon), ROOT)
    assert len(list(collector.open_env().random_episode(0))) == length
    assert collector.facts["hidden_cap"] == inferred


@pytest.mark.parametrize(
    ("env_args", "seen"),
    [
        ({"length": 5, "ends": "by chance"}, r"ended by themselves at step \d+ to \d+"),
        ({"length": 5, "ends": "at a goal"}, "ended by themselves"),
        ({"length": 4}, "ended by themselves at step 4"),
        ({"length": 9, "ends": "failing"}, r"failed at step 9 \(IndexError: out of data\)"),
        ({"ends": "never", "max_steps": 8}, "horizon = 3 and max_steps = 8"),
    ],
)
def test_an_unclear_cap_is_asked_for(env_args, seen):
    settings = task({"horizon": 3, **env_args})
    for play in (partial(temporal.check, settings, ROOT), partial(run_profile, settings, 64)):
        with pytest.raises(InputError, match=f"{seen}.*`horizon: 3`.*`horizon: none`"):
            play()


def test_the_deep_check_says_what_became_of_the_attribute():
    (ignored,) = temporal.check(task({"horizon": 3, "length": 9}), ROOT)
    (enforced,) = temporal.check(task({"max_cycles": 3, "ends": "never"}), ROOT)
    assert "horizon = 3, but its episodes went on and ended by themselves at step 9" in ignored
    assert "max_cycles = 3" in enforced
    assert "skips the trial play" in enforced


def test_a_jax_game_takes_no_horizon():
    with pytest.raises(InputError, match="remove horizon"):
        temporal.check(settings_for(LOCK, LOCK_FORMULAS, horizon=1), ROOT)


@pytest.mark.parametrize(
    ("horizon", "violations", "risk"), [(None, 5, None), ("none", 5, None), (8, 5, 1), (6, 0, 0)]
)
def test_a_cost_after_the_attribute_counts_unless_the_task_cuts_it_off(horizon, violations, risk):
    settings = safe_task(FORECAST, horizon=horizon, episodes=5)
    outcome, workspace = run_profile(settings, 256, kind="safety")
    assert outcome["agents"]["walker"]["violations"] == violations
    assert outcome["exact"]["risk"] == risk
    assert workspace.facts["environment"]["hidden_cap"] is None


def test_no_exact_figures_for_steps_that_the_environment_never_plays():
    settings = safe_task({"luck": "none", "ends": "truncated"}, horizon=8)
    assert "truncates at step 3" in safety.check(settings, ROOT)[0]


def test_a_shield_does_not_certify_on_the_attribute_alone():
    with pytest.raises(InputError, match="least certifiable risk is 1"):
        shield_env(ListedWalk(**FORECAST), budget=0.1)
    with pytest.raises(InputError, match="least certifiable risk is 1"):
        safety.check(safe_task(FORECAST, shield=Shield(enabled=True)), ROOT)
    assert shield_env(ListedWalk(**FORECAST), budget=0.1, horizon=6).graph.horizon == 6
    with pytest.raises(InputError, match="built for the horizon 6, not for 5"):
        graph = exact_graph(ListedWalk(**FORECAST), horizon=6)
        shield_env(ListedWalk(**FORECAST), graph=graph, budget=0.1, horizon=5)


@pytest.mark.parametrize("ends", ["at a goal", "by chance"])
def test_a_shields_horizon_may_be_followed_by_terminations(ends):
    assert exact_graph(ListedWalk(horizon=3, length=5, ends=ends)).horizon == 3


@pytest.mark.parametrize("graph", ["exact", "learned"])
def test_the_python_api_takes_a_horizon(graph):
    shield = Shield(graph=graph, collect_steps=600, infeasible_start="least_risk")
    make = partial(ListedWalk, **FORECAST)
    result = run_ippo(make, shield=shield, limit=0.1, steps=256, horizon=6)
    assert set(result.episodes["length"]) == {6}
