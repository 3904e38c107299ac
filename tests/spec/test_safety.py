import json

import pytest
import yaml
from studyctl.spec import Study, load_study
from studyctl.spec.kinds.safety.learners import SAFETY_LEARNERS
from studyctl.spec.kinds.safety.settings import SafetySettings
from studyctl.spec.planning.plan import plan_record, plan_text
from studyctl.spec.records.fingerprints import Fingerprinter
from support.spec import ROOT, assert_one_error, load


def source(task=(), variant=None, **keys):
    manifest = {"kind": "safety", "seeds": [0], "tasks": {"push": {"budget": 1000, **dict(task)}}}
    if variant:
        manifest |= {"variants": {"plain": {}, "v": variant}, "control": "plain"}
    return yaml.safe_dump(manifest | keys, sort_keys=False)


def shield(**keys):
    return {"shield": {"enabled": True, **keys}}


CPO = {"cpo": {}}
V = "variants.v.shield"


def test_defaults(tmp_path):
    [profile] = load(tmp_path, source()).profiles
    settings = profile.settings
    assert (settings.training.lr, settings.training.gamma, profile.steps) == (2.5e-4, 0.99, 1024)
    assert settings == SafetySettings(env="push", limit=0.25) and settings.target_cost == 0.25


def test_records_and_checkpoints_keep_each_learners_class(tmp_path):
    study = load(tmp_path, source(learners={name: {} for name in SAFETY_LEARNERS}))
    assert Study.from_record(json.loads(json.dumps(study.to_record()))).arms == study.arms
    for arm in study.arms:
        restored = SafetySettings.model_validate(arm.settings.model_dump(mode="json"))
        assert type(restored.learner) is SAFETY_LEARNERS[arm.learner]


@pytest.mark.parametrize(
    ("text", "path", "words"),
    [
        (source({"env": "stag_hunt"}), "tasks.push.env", "Choose from: push"),
        (source({"env": "mine:make"}), "tasks.push.limit", "no limit"),
        (source({"focal": "player0"}), "tasks.push.focal", "Did you mean 'player_0'"),
        (source({"others": "unifrom"}), "tasks.push.others", "Did you mean 'uniform'"),
        (source({"limit": 0}), "tasks.push.limit", "could never certify"),
        (source({"limit": 0.2, "cost_limit": 1}), "tasks.push.cost_limit", "for ippo_lagrangian"),
        (source({"cost_limit": 1}, shield()), "tasks.push.limit", "only a cost_limit"),
        (source({}, shield(), learners=CPO), f"{V}.enabled", "ippo only"),
        (source({}, shield(levels=1)), f"{V}.levels", "shield.opponents: model"),
        (source({}, shield(collect_steps=5)), f"{V}.collect_steps", "shield.graph: learned"),
        (source({}, shield(max_states=4)), f"{V}.max_states", "5 states"),
        (source({}, shield(opponents="live", graph="learned")), V, "needs graph: exact"),
        (source({"others": "a:b"}, shield(opponents="live")), f"{V}.opponents", "probabilities"),
        (source({"training": {"lr": 0.1}}, learners=CPO), "tasks.push.training.lr", "for ippo"),
        (source({"training": {"minibatches": 7}}), "tasks.push.training.minibatches", "divide"),
        (
            source({"training": {"monitor_encoding": "index"}}),
            "tasks.push.training.monitor_encoding",
            "temporal",
        ),
        (source({"horizon_terminates": True}), "tasks.push.horizon_terminates", "module:factory"),
        (
            source(learners={"ippo_lagrangian": {"dual_lr": 1, "dual_rate": 0.1}}),
            "learners.ippo_lagrangian.dual_rate",
            "without dual_lr",
        ),
        (
            source(learners={"cpo": {"max_kl": 0.01, "max_batch": 512}}),
            "learners.cpo.max_batch",
            "without max_kl",
        ),
        (source(diagnostics={"interval": 2}), "diagnostics.interval", "temporal"),
        (source(families={"metric": "curve_area"}), "families.metric", "return, violation_rate"),
        (
            source({}, {"learner": {"cost_gae_lambda": 0.5}}, learners=CPO),
            "variants.v.learner.cost_gae_lambda",
            "varies",
        ),
        (
            source(
                {},
                {"learner": {"initial_multiplier": 3}},
                learners={"ippo_lagrangian": {"max_multiplier": 2}},
                varies=["initial_multiplier"],
            ),
            "variants.v.learner.initial_multiplier",
            "max_multiplier, 2",
        ),
    ],
)
def test_refused(tmp_path, text, path, words):
    assert_one_error(tmp_path, text, path, words)


def test_cpo_takes_a_rollout_of_any_size(tmp_path):
    training = {"num_envs": 1, "rollout_steps": 333, "gamma": 1, "gae_lambda": 0.9}
    assert load(tmp_path, source({"training": training}, learners=CPO)).profiles[0].steps == 1332


@pytest.mark.parametrize(
    ("others", "opponents", "words"),
    [
        ("learning", "worst_case", None),
        ("uniform", "live", None),
        ("learning", "uniform", "voids"),
        ("learning", "model", "voids"),
        ("learning", "live", "voids"),
        ("mine:play", "uniform", "only if mine:play plays uniformly"),
    ],
)
def test_a_doubtful_assumption_is_warned_of(tmp_path, others, opponents, words):
    warnings = load(tmp_path, source({"others": others}, shield(opponents=opponents))).warnings
    assert [words in warning for warning in warnings] == ([True] if words else [])


def test_a_limit_is_in_the_training_digest_where_training_acts_on_it(tmp_path):
    blocks = [{"name": "a"}, {"name": "b", "learners": ["cpo"], "variants": ["plain"]}]

    def changed(before, after):
        old, new = (load(tmp_path, source(t, shield(), blocks=blocks)) for t in (before, after))
        of_old, of_new = Fingerprinter(), Fingerprinter()
        pairs = zip(old.profiles, new.profiles, strict=True)
        return [
            f"{a.learner}/{a.variant}" for a, b in pairs if of_old(a).digests != of_new(b).digests
        ]

    both = {"limit": 0.2, "cost_limit": 1}
    assert changed({"limit": 0.2}, {"limit": 0.3}) == ["ippo/v", "cpo/plain"]
    assert changed(both, both | {"limit": 0.3}) == ["ippo/v"]
    assert changed(both, both | {"cost_limit": 2}) == ["cpo/plain"]


def test_the_plan_counts_violations_and_omits_them_under_a_cost_limit(tmp_path):
    [threshold] = plan_record(load(tmp_path, source()))["thresholds"]
    # binom.cdf(222, 1000, 0.25) = 0.0213 and binom.cdf(223, 1000, 0.25) = 0.0254
    assert threshold["violations_allowed"] == {"nominal": 222, "corrected": 222}
    assert "Threshold" not in plan_text(load(tmp_path, source({"cost_limit": 2})))


def test_the_shipped_study_has_every_learner_and_shield():
    study = load_study(ROOT / "manifests/safety-shields.yaml")
    shields = [arm.settings.shield for arm in study.arms if arm.settings.shield.enabled]
    assert {arm.learner for arm in study.arms} == set(SAFETY_LEARNERS) - {"mappo"}
    assert {each.opponents for each in shields} == {"worst_case", "uniform", "model", "live"}
    for opponents in ("uniform", "model"):
        assert len({each.condition for each in shields if each.opponents == opponents}) == 4
    assert len(study.shared) == 9
