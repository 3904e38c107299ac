"""What a manifest may say of the baselines, and the shipped examples."""

import runpy

import numpy as np
import pytest
from studyctl.runtime.envs.monitor import Monitor
from studyctl.spec import load_study
from studyctl.spec.records.fingerprints import Fingerprinter
from studyctl.spec.settings import Iql
from support.spec import DROP, ROOT, assert_one_error, load

PLAIN = {"variants": DROP, "control": DROP}
OWN = PLAIN | {"task.env": "mine:make"}
IQL = {"learners": {"iql": {}}}


def normalises(study):
    trainings = (arm.settings.training for arm in study.arms)
    return [(each.normalise_observations, each.normalise_values) for each in trainings]


def test_only_users_environments_are_normalised_by_default(tmp_path):
    built_in = load(tmp_path, PLAIN)
    assert normalises(built_in) == [(False, False)]
    assert not any(
        "normalise" in key for key in Fingerprinter()(built_in.profiles[0]).chosen["training"]
    )
    assert normalises(load(tmp_path, OWN)) == [(True, True)]
    assert normalises(load(tmp_path, OWN | {"task.training.normalise_values": False})) == [
        (True, False)
    ]


def test_a_variant_is_compared_with_the_tasks_own_default(tmp_path):
    def variant(value):
        changes = {"variants.cer": {"training": {"normalise_values": value}}}
        return changes | {"task.env": "mine:make", "varies": ["normalise_values"]}

    assert normalises(load(tmp_path, variant(False))) == [(True, True), (True, False)]
    assert_one_error(tmp_path, variant(True), "varies[0]", "no variant changes")


@pytest.mark.parametrize(
    ("changes", "path", "words"),
    [
        ({"task.training.network": "gru"}, "task.training.network", "CER cannot be combined"),
        ({"task.training.network": "cnn"}, "task.training.network", "cnn needs images"),
        (
            PLAIN | {"task.training": {"network": "gru", "num_envs": 6}},
            "task.training.num_envs",
            "do not divide 6 environments",
        ),
        (IQL | {"task.training.clip": 0.1}, "task.training.clip", "acts only for ippo, mappo"),
        ({"learners.iql.train_every": 257}, "learners.iql.train_every", "a rollout's 256 steps"),
        (
            {"learners.iql": {"initial_epsilon": 0.05, "exploration_share": 0.5}},
            "learners.iql.exploration_share",
            "if the epsilons differ",
        ),
        ({"learners.mappo.global_state": False}, "learners.mappo.global_state", "module:factory"),
        ({"task.ends_when_settled": True}, "task.ends_when_settled", "only iql combines"),
        (
            IQL | {"variants.cer.cer.update_mode": "corrected"},
            "variants.cer.cer.update_mode",
            "only",
        ),
        ({"evaluation.curve_episodes": 5}, "evaluation.curve_episodes", "with evaluation.every"),
        (
            {
                "task.objectives.player_1.formula": "F both_stag",
                "task.training.share_parameters": True,
            },
            "task.training.share_parameters",
            "anybody to share with",
        ),
    ],
)
def test_what_cannot_work_or_would_not_act_is_refused(tmp_path, changes, path, words):
    assert_one_error(tmp_path, changes, path, words)


def test_iql_takes_a_rollout_that_no_minibatches_divide(tmp_path):
    study = load(tmp_path, IQL | {"task.training": {"num_envs": 3, "rollout_steps": 3}})
    assert [type(arm.settings.learner) for arm in study.arms] == [Iql, Iql]


def test_iql_is_recorded_as_greedy_beside_a_learner_that_samples(tmp_path):
    study = load(
        tmp_path, PLAIN | {"learners": {"ippo": {}, "iql": {}}, "control": {"learner": "ippo"}}
    )
    assert [arm.settings.evaluation.actions for arm in study.arms] == ["sample", "greedy"]


def test_office_worlds_shortest_solutions_have_the_published_lengths():
    game = runpy.run_path(str(ROOT / "examples/office_world/office.py"))["Office"]()
    lengths = {}
    for arm in load_study(ROOT / "examples/office_world/study.yaml").arms:
        monitor = Monitor.compile(arm.settings.objectives["robot"].formula, "index")
        letters, steps = game.labels @ monitor.bits(game.propositions), 0
        cells, states = np.array([game.start]), np.array([0])
        while not monitor.accepting[states].any():
            after = game.successors[cells]
            pairs = after, monitor.transitions[states[:, None], letters[after]]
            cells, states = np.unique(np.reshape(pairs, (2, -1)), axis=1)
            steps += 1
        lengths[arm.task] = steps
    assert lengths == {"coffee": 15, "mail": 29, "both": 29, "patrol": 30}
