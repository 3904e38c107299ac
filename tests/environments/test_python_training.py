import pytest
from studyctl.runtime.environment import make_collector
from studyctl.runtime.kinds.temporal import check
from studyctl.runtime.user_code import load_function
from studyctl.spec import InputError
from studyctl.spec.settings import Ippo, Pr2Ippo
from support.environments import MIXED, MIXED_FORMULAS
from support.training import (
    LOCK,
    LOCK_FORMULAS,
    ROOT,
    run_profile,
    settings_for,
)
from support.workspace import Interrupted, MemoryWorkspace

pytestmark = pytest.mark.slow


def mixed(variant="no_cer", learner=None, **env_args):
    return settings_for(
        MIXED,
        MIXED_FORMULAS,
        variant,
        training={"entropy_weight": 0.1},  # or PR2 may settle before its critic has seen the cue
        learner=learner or Ippo(),
        env_args=env_args,
        max_episode_steps=50,
    )


# tests/learners tries every pair, and the collectors share the learners.
@pytest.mark.parametrize(
    ("learner", "variant"),
    [(Ippo(), "no_cer"), (Ippo(), "rm_shaping"), (Ippo(), "critic_only"), (Pr2Ippo(), "corrected")],
)
def test_learners_and_variants_learn_with_mixed_spaces_and_masks(learner, variant):
    outcome, _ = run_profile(mixed(variant, learner), 5120)
    assert all(agent["successes"] >= 190 for agent in outcome["agents"].values())
    assert outcome["unseen_propositions"] == ["absent"]


def test_a_run_does_not_depend_on_the_one_before():
    runs = [run_profile(mixed(), 320, seed)[1].load_checkpoint(final=True) for seed in (1, 2, 1)]
    assert runs[0]["train_states"] == runs[2]["train_states"] != runs[1]["train_states"]


def test_a_live_run_resumes_with_its_weights_and_history():
    workspace = MemoryWorkspace(stop_after_checkpoints=1)
    with pytest.raises(Interrupted):
        run_profile(mixed(), 4160, workspace=workspace)
    outcome, _ = run_profile(mixed(), 4160, workspace=workspace)
    assert [line["steps"] for line in workspace.lines] == [4096, 4160]
    assert sum(outcome["curve"]["episodes"]) == 2080
    assert outcome["agents"]["dial"]["successes"] >= 190


@pytest.mark.parametrize(
    ("ending", "cap"),
    [
        ("truncate", None),
        ("silent", None),
        ("declared", 2),
        ("one late", None),
        ("out of reach", 9),
    ],
)
def test_hidden_caps_end_episodes_where_the_environment_means_them_to(ending, cap):
    collector = make_collector(mixed(ending=ending), ROOT)
    steps = list(collector.open_env().random_episode(0))
    assert [(step.terminated, step.truncated) for step in steps] == [(False, False), (False, True)]
    assert collector.facts["hidden_cap"] == cap


@pytest.mark.parametrize(
    ("env_args", "cause"),
    [
        ({"fault": "continuous"}, "dial's action mask has 3 entries"),
        ({"fault": "early"}, "dial finished at step 1 while the other agents went on"),
        ({"fault": "nan"}, "grid's observation is not finite: entry 0 is nan"),
        ({"fault": "shape"}, "grid's observation does not fit its space"),
        ({"fault": "range"}, "dial's observation does not fit its space"),
        ({"fault": "no action"}, "dial's action mask allows no action"),
        ({"fault": "string"}, "must be a collection of the propositions"),
        ({"ending": "never"}, "had not ended after 50 steps"),
        ({"colour": 1}, "unexpected keyword argument 'colour'"),
    ],
)
def test_faults_are_named_by_the_deep_check_and_by_training(env_args, cause):
    with pytest.raises(InputError, match=cause):
        check(mixed(**env_args), ROOT)
    with pytest.raises(InputError, match=cause):
        run_profile(mixed(**env_args), 640)


@pytest.mark.parametrize(
    ("env", "formulas", "cause"),
    [
        (MIXED, {"dial": "F p"}, "has the agents dial, grid, but the objectives are for dial"),
        ("support.environments:not_an_environment", MIXED_FORMULAS, "returned int"),
        ("support.nowhere:make", MIXED_FORMULAS, "No module named 'support.nowhere'"),
        ("support.training:Miscounted", LOCK_FORMULAS, "an array of 5 booleans"),
        (LOCK, LOCK_FORMULAS | {"a": "F typo"}, "a's formula uses typo"),
    ],
)
def test_a_task_that_does_not_fit_its_environment_is_refused(env, formulas, cause):
    with pytest.raises(InputError, match=cause):
        check(settings_for(env, formulas), ROOT)


def test_the_deep_check_warns_of_a_proposition_that_never_held():
    (warning,) = check(mixed(), ROOT)
    assert warning.startswith("absent never held")


def test_a_users_jax_game_gets_the_compiled_path():
    assert make_collector(settings_for(LOCK, LOCK_FORMULAS), ROOT).facts["collector"] == "compiled"


def test_a_game_that_masks_every_action_is_refused():
    with pytest.raises(InputError, match="allows no action"):
        run_profile(settings_for("support.training:Jammed", LOCK_FORMULAS), 64)


def test_one_studys_module_never_stands_in_for_anothers(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)  # so that the path is restored afterwards
    for name in "ab":
        (tmp_path / name).mkdir()
        (tmp_path / name / "namesake.py").write_text(f"def make():\n    return {name!r}\n")
    assert load_function("namesake:make", tmp_path / "a")() == "a"
    with pytest.raises(InputError, match="already has a module namesake"):
        load_function("namesake:make", tmp_path / "b")
