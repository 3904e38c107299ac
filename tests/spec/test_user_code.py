"""Users' learners, networks and wrappers, and the environment's reward, in a manifest."""

import json

import pytest
import yaml
from studyctl.spec import Study
from studyctl.spec.kinds import KINDS
from studyctl.spec.records.fingerprints import Fingerprinter, isolation_key, user_code
from support.spec import BASE, HUNT, assert_one_error, changed, load

OWN_GAME = {"env": "my_game:make", "budget": 1000}
TASKS = {
    "temporal": OWN_GAME | {"objectives": {"a": {"formula": HUNT}}},
    "safety": {"env": "push", "budget": 1000, "limit": 0.25},
    "rl": OWN_GAME,
}
MINE = {"class": "my_learners:Mine", "settings": {"beta": 0.1, "depth": {"actor": 2}}}
OWN = {"learners.mine": MINE}
BETA = {"variants.other.learner.settings.beta": 0.2, "varies": ["learner.settings.beta"]}
WRAPPED = {"variants.other.wrappers": ["my_wrappers:bonus"], "varies": ["wrappers"]}
CER = {"variants.other.cer.enabled": True}
REWARD = {"variants.other.reward": "environment"}
every_kind = pytest.mark.parametrize("kind", TASKS)


def source(kind, changes):
    base = {"kind": kind, "seeds": [0], "tasks": {"t": TASKS[kind]}, "variants": {"plain": {}}}
    return yaml.safe_dump(changed(changes, base | {"control": "plain"}), sort_keys=False)


def identities(folder, kind, changes):
    profiles, fingerprint = load(folder, source(kind, changes)).profiles, Fingerprinter()
    return {p.learner: (fingerprint(p).digests, isolation_key(p)) for p in profiles}


@every_kind
def test_code_reaches_the_settings_and_survives_the_record(tmp_path, kind):
    network = {"class": "my_networks:Wide", "settings": {"width": 3}}
    changes = {
        "tasks.t.wrappers": ["first:one", {"class": "first:two", "settings": {"scale": 2}}],
        "tasks.t.training": {"network": network, "gae_lambda": 0.5, "lr": 0.1},
        "variants.bare": {"wrappers": [], "training": {"network": "mlp"}},
        "varies": ["learner.settings.beta", "wrappers", "training.network"],
        "pilot": {},
    }
    study = load(tmp_path, source(kind, OWN | BETA | WRAPPED | changes))
    plain, other, bare = study.profiles
    assert plain.id == "full/t/mine/plain/seed_0"
    assert plain.settings.learner.model_dump() == MINE
    assert other.settings.learner.settings == {"beta": 0.2, "depth": {"actor": 2}}
    assert [pilot.settings.learner for pilot in study.pilots] == [
        profile.settings.learner for profile in study.profiles
    ]
    assert plain.settings.training.network.model_dump() == network
    assert plain.settings.wrappers[1].settings == {"scale": 2}
    mine = (*["my_game:make"] * (kind != "safety"), "my_learners:Mine")
    assert user_code(plain) == (*mine, "my_networks:Wide", "first:one", "first:two")
    assert user_code(other) == (*mine, "my_networks:Wide", "my_wrappers:bonus")
    assert user_code(bare) == mine
    assert len({Fingerprinter()(p).digests["training"] for p in study.profiles}) == 3
    assert len({KINDS[kind].deep_case(arm.settings) for arm in study.arms}) == 3
    assert Study.from_record(json.loads(json.dumps(study.to_record()))) == study


@every_kind
def test_a_users_learner_leaves_the_baseline_alone(tmp_path, kind):
    alone = identities(tmp_path, kind, {})
    added = identities(tmp_path, kind, {"learners.ippo": {}} | OWN)
    edits = {"learners.ippo": {}} | OWN | {"learners.mine.settings.beta": 1}
    edited = identities(tmp_path, kind, edits)
    assert alone["ippo"] == added["ippo"] == edited["ippo"]
    assert added["mine"][0]["training"] != edited["mine"][0]["training"]


@pytest.mark.parametrize("limit", ["limit", "cost_limit"])
def test_a_users_safety_learner_trains_on_its_limit(tmp_path, limit):
    both = {"learners.ippo": {}} | OWN
    one, other = (
        identities(tmp_path, "safety", both | {f"tasks.t.{limit}": value}) for value in (0.3, 0.4)
    )
    assert one["ippo"] == other["ippo"]
    assert one["mine"][0]["training"] != other["mine"][0]["training"]


@pytest.mark.parametrize("name", ["copy", "keys", "model_fields", "_x", "shield", "a.b-2"])
def test_a_learner_may_have_any_safe_name(tmp_path, name):
    study = load(tmp_path, source("rl", {"learners": {name: "my_learners:Mine"}}))
    assert [p.learner for p in study.profiles] == [name]
    assert Study.from_record(study.to_record()) == study


def test_settings_are_read_as_env_args_are(tmp_path, monkeypatch):
    monkeypatch.setenv("DATA", "/maps")
    values = "{a: 1e-3, b: false, c: '7', d: $DATA/x, e: [1, null], f: costs $5}"
    text = source("rl", OWN | {"learners.mine.settings": "HERE", "tasks.t.env_args": "HERE"})
    settings = load(tmp_path, text.replace("HERE", values)).profiles[0].settings
    expected = {"a": 0.001, "b": False, "c": "7", "d": "/maps/x", "e": [1, None], "f": "costs $5"}
    assert settings.learner.settings == settings.env_args == expected


@every_kind
@pytest.mark.parametrize(
    ("changes", "path", "words"),
    [
        ({"learners.ippo": MINE}, "learners.ippo", "built in"),
        ({"learners.ipo": {}}, "learners.ipo", "Did you mean 'ippo'?"),
        ({"learners.mine.settings": {}}, "learners.mine", "add `class: module:name`"),
        ({"learners.IPPO": MINE}, "learners.IPPO", "where case is ignored"),
        ({"learners.a/b": MINE}, "learners['a/b']", "unsafe as a folder name"),
        ({"learners.mine.class": "my.Mine"}, "learners.mine.class", "form module:name"),
        (OWN | {"learners.mine.beta": 1}, "learners.mine.beta", "The keys are: class, settings"),
        (OWN | {"learners.mine.settings": [1]}, "learners.mine.settings", "must be a mapping"),
        ({"tasks.t.training.network": "lstm"}, "tasks.t.training.network", "cnn, module:name"),
        ({"tasks.t.training.network": {}}, "tasks.t.training.network.class", "is missing"),
        ({"tasks.t.wrappers": ["bonus"]}, "tasks.t.wrappers[0]", "form module:name"),
        ({"tasks.t.wrappers": "a:b"}, "tasks.t.wrappers", "must be a list"),
        (WRAPPED | {"varies": []}, "variants.other.wrappers", "`varies: [wrappers]`"),
        (BETA, "variants.other.learner.settings.beta", "only for your own learner"),
        (
            OWN | BETA | {"varies": []},
            "variants.other.learner.settings.beta",
            "`varies: [learner.settings.beta]`",
        ),
        (OWN | {"varies": ["learner.settings.beta"]}, "varies[0]", "no variant changes"),
        (OWN | {"varies": ["learner.settings"]}, "varies[0]", "List each"),
        (OWN | BETA | {"learners.ippo": {}}, "variants.other", "nothing for the learner ippo"),
        (
            OWN | {"variants.other.learner.value_clip": 1, "varies": ["value_clip"]},
            "variants.other.learner.value_clip",
            "only for ippo",
        ),
    ],
)
def test_mistakes(tmp_path, kind, changes, path, words):
    assert_one_error(tmp_path, source(kind, changes), path, words)


@pytest.mark.parametrize(
    ("kind", "changes", "path", "words"),
    [
        ("temporal", WRAPPED | CER, "variants.other.wrappers", "its own rewards"),
        ("temporal", CER | {"tasks.t.wrappers": ["a:b"]}, "tasks.t.wrappers", "its own rewards"),
        ("temporal", REWARD | CER, "variants.other.reward", "its own rewards"),
        ("temporal", REWARD | {"tasks": BASE["tasks"]}, "variants.other.reward", "has no rewards"),
        (
            "safety",
            OWN | {"variants.other.shield.enabled": True},
            "variants.other.shield.enabled",
            "ippo only",
        ),
        (
            "safety",
            {"learners.cpo": {}, "tasks.t.training.network": "a:B"},
            "tasks.t.training.network",
            "only for ippo, mappo, ippo_lagrangian and your own learner",
        ),
    ],
)
def test_combinations_that_cannot_work(tmp_path, kind, changes, path, words):
    assert_one_error(tmp_path, source(kind, changes), path, words)


def test_the_environments_reward_may_be_shaped_and_discounted(tmp_path):
    changes = REWARD | {"variants.other.shaping.enabled": True, "varies": ["gamma"]}
    study = load(tmp_path, source("temporal", changes | {"variants.other.training.gamma": 0.9}))
    assert [p.settings.reward for p in study.profiles] == ["formula", "environment"]
    assert study.warnings == ()
