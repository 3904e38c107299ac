"""Users' classes train on both collectors, and those that break a protocol are told how."""

import pytest
from studyctl.runtime.kinds import load_kind
from studyctl.spec import InputError
from studyctl.spec.kinds.rl.settings import RlSettings
from support.training import ROOT, run_profile, settings_for
from support.workspace import Interrupted, MemoryWorkspace

pytestmark = pytest.mark.slow

OWN = "support.own_code"
BOTH = pytest.mark.parametrize("env", ["Cue", "python_cue"])
TRAINING = {"num_envs": 4, "rollout_steps": 16, "lr": 5e-3, "hidden": (16,), "gamma": 0.5}


@pytest.fixture(autouse=True)
def examples(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples/own_code")


def code(name, **settings):
    return {"class": name if ":" in name else f"{OWN}:{name}", "settings": settings}


def arm(env="Cue", learner=None, wrappers=(), network="mlp"):
    given = {"learner": code(learner) if isinstance(learner, str) else learner} if learner else {}
    return RlSettings(
        env=f"{OWN}:{env}",
        training=TRAINING | {"network": network},
        wrappers=[code(name) for name in wrappers],
        episodes=100,
        **given,
    )


def run(settings, steps, workspace=None):
    return run_profile(settings, steps, workspace=workspace, kind="rl")


@BOTH
def test_the_worked_learner_network_and_wrapper_learn_together(env):
    parts = "my_learners:A2C", ["my_wrappers:CountBonus"], code("my_networks:Normed", width=8)
    assert run(arm(env, *parts), 5120)[0]["return_mean"] > 1.9  # of 2; guessing earns 1


def test_a_resumed_run_has_the_learners_and_the_wrappers_state():
    parts = "my_learners:A2C", ["my_wrappers:CountBonus"], code("my_networks:Normed", width=8)
    settings, workspace = arm("Cue", *parts), MemoryWorkspace(stop_after_checkpoints=1)
    with pytest.raises(Interrupted):
        run(settings, 17_024, workspace)
    ends = [
        run(settings, 17_024, each)[1].load_checkpoint(final=True) for each in (workspace, None)
    ]
    assert [line["steps"] for line in workspace.lines] == [16_384, 17_024]
    assert ends[0]["train_states"] == ends[1]["train_states"]


@BOTH
@pytest.mark.parametrize("learner", ["Alternating", "InNumpy"])
def test_memory_restarts_with_each_episode_and_wrappers_stay_out_of_outcomes(env, learner):
    outcome, _ = run(arm(env, learner, ["Tip"]), 128)
    assert outcome["diagnostics"] == {"a": {"fresh": 1, "reward": 10.5}}
    assert (outcome["return_mean"], outcome["return_sd"]) == (1, 0)
    assert outcome["curve"]["returns"] == outcome["curve"]["episodes"] == [32, 32]


@pytest.mark.parametrize(("env", "wrapper"), [("Cue", "Mirror"), ("python_cue", "Swap")])
def test_evaluation_is_on_the_task_itself(env, wrapper):
    outcome, _ = run(arm(env, wrappers=[wrapper]), 2560)
    curve = outcome["curve"]
    assert curve["returns"][-1] / curve["episodes"][-1] > 1.8
    assert outcome["return_mean"] < 0.2


@BOTH
def test_a_temporal_arm_may_train_on_the_environments_reward_and_is_judged_on_its_formula(env):
    def trained(reward):
        settings = settings_for(f"{OWN}:{env}", {"a": "G !right"}, training=TRAINING, reward=reward)
        outcome, _ = run_profile(settings, 2560)
        return outcome["agents"]["a"]["successes"] / 200, outcome["return_mean"]

    assert trained("formula") == pytest.approx((1, 0), abs=0.1)
    assert trained("environment") == pytest.approx((0, 2), abs=0.1)


@BOTH
@pytest.mark.parametrize(
    ("parts", "words"),
    [
        ({"learner": "Tip"}, "Tip must be a subclass of studyctl.runtime.learners.Learner"),
        ({"learner": "Unfinished"}, "does not define act, update"),
        ({"learner": "NoMetrics"}, r"NoMetrics.update must return \(state, metrics\), not dict"),
        ({"learner": "Grows"}, r"steps is float32\[16, 4\], not int32\[\]"),
        ({"learner": "LogsArrays"}, r"must log scalars, but 'reward' is \[16, 4\]"),
        ({"learner": "Fractional"}, r"must return an action of the form int32\[1\]"),
        ({"learner": "Raises"}, r"Raises.update failed: KeyError: 'missing' \(.*own_code.py:\d+"),
        ({"learner": code("my_learners:A2C", betta=1)}, "no setting 'betta'. Did you mean 'beta'"),
        ({"learner": code("my_learners:A2C", beta=-1)}, "settings.beta: .* equal to 0, not -1"),
        ({"wrappers": ["Widens"]}, r"Widens.observe must keep .* float32\[4\], not float32\[2\]"),
        ({"wrappers": ["Misspelt"]}, "does nothing: define observe, action or rewrite"),
        ({"network": code("Drops")}, "Drops failed: InvalidRngError"),
        ({"network": code("OneOutput")}, r"must map \[batch, 2\] to \[batch, outputs\]"),
        ({"network": code("my_networks:Normed", width="wide")}, "settings.width: .* integer"),
    ],
)
def test_a_broken_protocol_is_explained_before_training(env, parts, words):
    with pytest.raises(InputError, match=words):
        load_kind("rl").rehearse(arm(env, **parts), ROOT)


@BOTH
def test_evaluation_has_a_policy_of_its_own_and_a_truncation_keeps_its_mask(env):
    outcome, _ = run(arm(env, "Explores"), 64)
    assert (outcome["curve"]["returns"], outcome["return_mean"]) == ([0], 2)
    assert outcome["diagnostics"]["a"] == {"allowed": 2}


def test_a_metric_may_be_logged_at_only_some_updates():
    outcome, workspace = run(arm("python_cue", "WarmsUp"), 66 * 64)  # in two chunks
    assert outcome["diagnostics"]["a"] == {"early_loss": 1, "late_loss": 2}
    assert workspace.files["history.npz"]["late_loss"].shape == (66, 1)
    assert workspace.files["history.npz"]["early_loss"].shape == (66, 1)


def test_only_a_setting_that_cannot_have_been_read_counts_as_unread():
    def unread(**parts):
        return load_kind("rl").rehearse(arm(**parts), ROOT)

    assert unread(network=code("my_networks:Normed")) == {"training": {"hidden", "activation"}}
    assert {"lr", "hidden"} <= unread(learner="Alternating")["training"]
    assert unread(learner="WarmsUp") == {}


@BOTH
def test_a_masked_action_is_refused(env):
    with pytest.raises(InputError, match="a took an action that is out of range or masked out"):
        run(arm(env, "Forbidden"), 64)
