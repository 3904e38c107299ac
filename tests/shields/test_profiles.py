"""Trained profiles: what they record of their models, and their exact figures against sampling."""

import pickle
from functools import partial

import numpy as np
import pytest
import yaml
from scipy.stats import binomtest
from studyctl.reporting.kinds.safety.model import mismatches
from studyctl.runtime.control.checks.deep_check import deep_check
from studyctl.runtime.kinds.safety import check
from studyctl.runtime.shields import Shield
from studyctl.spec import load_study
from studyctl.spec.kinds.safety.settings import SafetySettings
from studyctl.spec.kinds.safety.tallies import ERROR_RATE
from studyctl.spec.records.outcomes import measurements
from studyctl.spec.settings import Mappo
from support.training import ROOT, run_profile
from support.workspace import Interrupted, MemoryWorkspace

pytestmark = pytest.mark.slow

DESCENT = {"env": "support.shields:Descent", "focal": "rider", "limit": 0.1}
MASKED = {"env": "support.shields:Generated", "focal": "agent_0", "limit": 0.5}
MASKED["env_args"] = {"seed": 3, "counts": [3, 4], "masks": True}
NORMALISED = {"lr": 3e-3, "normalise_observations": True}
GREEDY = {"actions": "greedy"}
COMBINED = Shield(enabled=True, condition="combined", opponents="model")
_runs = {}


def arm(task, **settings):
    return SafetySettings(**task | {"training": NORMALISED, "episodes": 600} | settings)


def run(settings, steps, workspace=None):
    return run_profile(settings, steps, workspace=workspace, kind="safety")


def trained(settings):
    """The outcome and workspace of a run that several tests can share."""
    if repr(settings) not in _runs:
        _runs[repr(settings)] = run(settings, 2048)
    return _runs[repr(settings)]


def found(settings, outcome):
    return list(mismatches(settings, {0: outcome}, 1, ERROR_RATE))


@pytest.mark.parametrize(
    "settings",
    [
        arm(MASKED, evaluation=GREEDY),
        arm(DESCENT, evaluation=GREEDY, shield=COMBINED),
        arm(DESCENT, learner=Mappo(), training=NORMALISED | {"share_parameters": True}),
    ],
    ids=["greedy within masks", "greedy in a parameterized shield", "sampled by a shared mappo"],
)
def test_exact_figures_agree_with_sampling_on_normalised_observations(settings):
    outcome, _ = trained(settings)
    exact, sampled = outcome["exact"], outcome["agents"][settings.focal]
    assert not exact["approximate"] and exact["risk"] > 0.01
    assert binomtest(sampled["violations"], 600, exact["risk"]).pvalue > 1e-3
    error = sampled["return_sd"] / 600**0.5
    assert exact["return"] == pytest.approx(sampled["return_mean"], abs=3.3 * error)
    assert found(settings, outcome) == []


def test_a_policy_with_memory_gets_a_reason_and_its_shield_is_still_tested():
    training = NORMALISED | {"network": "gru"}
    settings = arm(DESCENT, training=training, shield=Shield(enabled=True), episodes=20)
    outcome, _ = run(settings, 256)
    assert [outcome["exact"][key] for key in ("return", "risk", "optimum")] == [None] * 3
    assert "the policy has a memory" in outcome["exact"]["reason"]
    assert outcome["model"]["graphs"]["declared"]["steps"] > 256


def test_evaluations_during_training_leave_a_shielded_run_as_it_was():
    settings = partial(arm, DESCENT, shield=COMBINED)
    plain, files = trained(settings(evaluation=GREEDY))
    watched, other = trained(settings(evaluation=GREEDY | {"every": 512, "curve_episodes": 10}))
    assert len(watched.pop("evaluations")["steps"]) == 4
    assert measurements(watched) == measurements(plain)
    first, second = (pickle.loads(each.checkpoints[True]) for each in (files, other))
    assert (first["train_states"], first["shield"]) == (second["train_states"], second["shield"])


def test_an_unshielded_arms_counts_survive_resuming_and_contradict_a_wrong_model():
    settings = arm(DESCENT, env_args={"falls": 2}, episodes=100)
    workspace = MemoryWorkspace(stop_after_checkpoints=1)
    with pytest.raises(Interrupted):
        run(settings, 4352, workspace)
    outcome, _ = run(settings, 4352, workspace)
    again, _ = run(settings, 4352, workspace)  # from the final checkpoint
    assert again["model"] == outcome["model"]
    evaluated = outcome["model"]["graphs"]["declared"]["steps"] - 4352 - 4352 // 2
    returns = np.array(workspace.files["evaluation.json"]["return"]["rider"])
    assert returns.sum() / 2 <= evaluated <= min(600, returns.sum())
    assert "steps with a cost came" in found(settings, outcome)[0].text


@pytest.mark.parametrize(
    ("arguments", "graph", "words"),
    [
        ({}, "exact", None),
        ({"falls": 1.3}, "exact", "contradict the transitions that the environment declares"),
        ({"tires": 6}, "learned", "contradict the learned graph"),
    ],
)
def test_the_deep_check_samples_for_a_mismatch(arguments, graph, words):
    shield = Shield(enabled=True, graph=graph, collect_steps=20_000)
    warnings = check(arm(DESCENT, env_args=arguments, shield=shield), ROOT)
    assert words in warnings[-1] if words else warnings == []


@pytest.mark.parametrize("graph", ["exact", "learned"])
def test_a_shield_on_continuous_actions_is_refused(tmp_path, graph):
    task = DESCENT | {"env": "support.shields:Throttle", "budget": 256}
    variants = {"shielded": {"shield": {"enabled": True, "graph": graph}}}
    keys = {"kind": "safety", "seeds": [0], "tasks": {"hill": task}, "variants": variants}
    (tmp_path / "study.yaml").write_text(yaml.safe_dump(keys))
    [error] = deep_check(load_study(tmp_path / "study.yaml")).errors
    assert "rider has the continuous action space" in error and "need discrete actions" in error
