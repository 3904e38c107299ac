import pytest
from support.spec import BASE, DROP, assert_one_error, load

FORMULA = "task.objectives.player_0.formula"
THRESHOLD = "task.objectives.player_0.threshold"
BOTH = {"learners": {"ippo": {}, "pr2_ippo": {}}}
PR2 = {"learners": {"pr2_ippo": {}}}
CORRECTED = {"enabled": True, "update_mode": "corrected"}
TRACE = {"variants.cer.cer": CORRECTED | {"trace_cap": 2}}
LAMBDA = {"variants.cer": {"training": {"gae_lambda": 0.5}}, "varies": ["training.gae_lambda"]}
RATE = {"variants.cer.training.lr": 0.1, "varies": ["training.lr"]}
PURSUIT = {
    "task.env": "classic_2",
    FORMULA: "G !goal_reached",
    "task.objectives.player_1.formula": "F goal_reached",
}


def blocks(*entries):
    return {"blocks": [{"name": f"b{index}", **entry} for index, entry in enumerate(entries)]}


@pytest.mark.parametrize(
    ("changes", "path", "words"),
    [
        ({"variants.plain.cer.update_mode": "corrected"}, None, "with cer.enabled: true"),
        ({"variants.cer.cer.ratio_cap": 2}, None, "with cer.update_mode: corrected"),
        ({"variants.cer.cer.trace_cap": 2}, None, "with cer.update_mode: corrected"),
        (TRACE | PR2, "variants.cer.cer.trace_cap", "only for ippo"),
        ({"variants.cer.shaping.discount": 0.5}, None, "with shaping.enabled: true"),
        ({"task.training.gae_lambda": 1} | PR2, None, "only for ippo"),
        ({"task.labeller": "a:b"}, None, "module:factory"),
        ({"task.env_args": {"size": 3}}, None, "module:factory"),
        ({"task.max_episode_steps": 5}, None, "module:factory"),
        ({"variants.cer.learner.temperature": 2, "varies": ["temperature"]}, None, "for pr2_ippo"),
        (LAMBDA | BOTH, "variants.cer", "does nothing for the learner pr2_ippo"),
        (
            {"variants.wide.cer": CORRECTED | {"trace_cap": 2}, "variants.cer.cer": CORRECTED}
            | BOTH,
            "variants.wide",
            "nothing beyond 'cer' for the learner pr2_ippo",
        ),
        ({"task.training.lr": 1, "variants.plain.training.lr": 2} | RATE, None, "overrides"),
        (blocks({"variants": ["plain"]}), "variants.cer", "no block uses"),
        (
            {"learners.pr2_ippo.temperature": 2} | blocks({"learners": ["ippo"]}),
            "learners.pr2_ippo",
            "no block uses",
        ),
        (
            {"tasks.spare": BASE["tasks"]["stag_hunt"] | {"env": "a:b"}}
            | blocks({"tasks": ["stag_hunt"]}),
            None,
            "no block uses",
        ),
        (blocks({"seeds": [5]}), "seeds", "no block uses"),
        ({"families.correction": "holm", "variants.cer": DROP}, None, "plans none"),
        ({"varies": ["training.lr"]}, "varies[0]", "no variant changes"),
    ],
)
def test_inactive_settings(tmp_path, changes, path, words):
    assert_one_error(tmp_path, changes, path or next(iter(changes)), words)


@pytest.mark.parametrize(
    "changes",
    [
        {"variants.plain.cer": {"enabled": False, "update_mode": "uncorrected", "ratio_cap": 1}},
        {"variants.plain.shaping.discount": 0.9, "variants.plain.learner.temperature": 1},
        {"task.training.gae_lambda": 0.95, "task.env_args": {}} | PR2,
        {"task.training.gae_lambda": 1} | BOTH,
        TRACE | BOTH,
        LAMBDA,
        RATE | {"task.training.lr": 1},
        {"task.training.lr": 0.1, "variants.cer.training.lr": 0.1},
        {"task.env": "a.b:c", "task.labeller": "a:b", "task.env_args": {"size": 3}},
        {"task.training.gamma": 0.99},
        {THRESHOLD: 0.99},
        {FORMULA: "X " * 19 + "both_stag"},
    ],
)
def test_defaults_and_settings_that_act_are_legal(tmp_path, changes):
    assert load(tmp_path, changes).warnings == ()


@pytest.mark.parametrize(
    ("changes", "path", "words"),
    [
        ({"task.env": "staghunt"}, None, "Did you mean 'stag_hunt'?"),
        ({"task.env": "mpe2.simple_v3"}, None, "`mpe2.simple_v3:parallel_env`"),
        ({"variants.cer.cer": True}, None, '`cer: {"enabled": true}`'),
        ({"learners": ["ippo"]}, None, '`learners: {"ippo": {}}`'),
        ({"task.env": "../a.py:make"}, None, "my_game:make_env"),
        ({"task.labeller": "labels", "task.env": "a:b"}, None, "module:function"),
        ({"task.objectives.player_2": {"formula": "F both_stag"}}, None, "no agent 'player_2'"),
        ({"task.objectives.player_1": DROP}, "task.objectives", "no objective for player_1"),
        ({FORMULA: "F both_stags"}, None, "Did you mean 'both_stag'?"),
        ({FORMULA: "F both_stag & G !both_stag"}, None, "unsatisfiable"),
        ({FORMULA: "G X true"}, None, "unsatisfiable"),
        ({FORMULA: "X " * 20 + "both_stag"}, None, "unsatisfiable in an episode of 20 steps"),
        ({FORMULA: "X last"}, None, "unsatisfiable in an episode of 20 steps"),
        ({FORMULA: f"F (both_stag & {'X ' * 9}last)"}, None, "the limit is 256"),
        (
            {FORMULA: "F gaol", "task.env": "a:b"}
            | {"task.propositions": ["goal", "both_stag", "unmirrored"]},
            None,
            "Did you mean 'goal'?",
        ),
        ({"task.propositions": ["both_stag", "unmirrored", "x"]}, "task.propositions[2]", "'x'"),
        ({"task.exclusive": [["player_0", "p"]]}, "task.exclusive[0][1]", "no agent 'p'"),
        ({"task.exclusive": [["player_0"]]}, "task.exclusive[0]", "two or more"),
        ({"task.training.minibatches": 3}, None, "8 × 32 = 256"),
        (
            {"variants.cer.training.num_envs": 1, "task.training.minibatches": 64}
            | {"varies": ["num_envs"]},
            None,
            "1 × 32 = 32",
        ),
        ({"variants.cer.shaping.enabled": True}, None, "cannot be combined with CER"),
        ({"variants.cer.training.lr": 0.1}, None, "`varies: [training.lr]`"),
        ({"variants.cer.training.gamma": 1, "task.training.gamma": 0.9}, None, "varies"),
        ({"variants.cer.learner.value_clip": 1}, None, "`varies: [learner.value_clip]`"),
        ({"varies": ["training.lrr"]}, "varies[0]", "Did you mean 'training.lr'?"),
        ({"seeds": DROP}, None, "is missing"),
        ({"seeds": [1, 2, 1]}, "seeds[2]", "repeated seed 1"),
        ({"seeds": {"count": 500_000}}, None, "1,000,000 profiles"),
        (blocks({}, {"variants": ["cer"], "seeds": [2, 3]}), "blocks[1]", "repeated profiles"),
        (blocks({"variants": ["plain", "cer", "cer"]}), "blocks[0].variants[2]", "repeated"),
        (blocks({"variants": ["plain", "cerr"]}), "blocks[0].variants[1]", "Did you mean 'cer'?"),
        (blocks({"cases": [{"task": "x"}]}), "blocks[0].cases[0].task", "unknown task"),
        (blocks({"learners": ["ppo"]}), "blocks[0].learners[0]", "Did you mean 'ippo'?"),
        (blocks({"cases": [{"task": "stag_hunt"}], "tasks": ["x"]}), "blocks[0].tasks", "cases"),
        (blocks({}, {"name": "b0", "seeds": [9]}), "blocks[1]", "repeated block"),
        ({"control": DROP}, "variants", "no control"),
        ({"control": {"variant": "x"}}, "control.variant", "unknown variant"),
        ({"control": {"variant": "ippo"}}, "control.variant", "is a learner"),
        ({"control": {}}, None, "names no arm"),
        (blocks({}, {"variants": ["cer"], "seeds": [9]}), "control", "ippo/plain on seeds 9"),
        ({"control": {"learner": "pr2_ippo", "variant": "plain"}}, None, "missing control"),
        ({"contrasts": [{"arm": "cer", "against": "cer"}]}, "contrasts[0]", "two different arms"),
        ({"pilot.block": "x"}, None, "unknown block"),
        ({"pilot.seed": 1}, None, "also a seed of the study"),
        ({"families.sizes.stag_hunt": 5}, None, "has 6 profiles"),
        ({"families.sizes": {}}, None, "Add `stag_hunt: 6`"),
        ({"families.sizes.x": 1, "families.sizes.stag_hunt": 6}, None, "no family 'x'"),
        # ln(0.05 / (2 · 2 · 6)) / ln(0.995) = 1231.7; the nominal bound would need only 875.
        ({THRESHOLD: 0.995}, None, "a perfect policy needs 1,232"),
        ({THRESHOLD: 0.95, "families.bound": "hoeffding"}, None, "could never certify"),
        ({THRESHOLD: 1}, None, "Relax the threshold"),
        ({THRESHOLD: 0, "task.objectives.player_0.comparator": "<="}, None, "never certify <= 0"),
        ({"variants.CER": {}}, None, "case is ignored"),
        ({"output": "a\0b"}, None, "not a usable path"),
    ],
)
def test_rules(tmp_path, changes, path, words):
    assert_one_error(tmp_path, changes, path or next(iter(changes)), words)


@pytest.mark.parametrize("name", ["..", "a/b", "a b", "a\n", "-a", "a.", "", "NUL", "é", "a" * 65])
def test_unsafe_names(tmp_path, name):
    assert_one_error(tmp_path, {"name": name}, "name", "unsafe as a folder name")
    assert_one_error(tmp_path, {"blocks": [{"name": name}]}, "blocks[0].name", "unsafe")


def test_unsafe_task_and_variant_names(tmp_path):
    task = BASE["tasks"]["stag_hunt"] | {"env": "stag_hunt"}
    assert_one_error(tmp_path, {"tasks.a/b": task}, "tasks['a/b']", "unsafe")
    assert_one_error(tmp_path, {"variants.$x": {}}, "variants['$x']", "unsafe")


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        (PURSUIT | {"task.training.gamma": 0.99}, "gamma: classic_2 can stop early"),
        ({"task.env": "a:b", "task.training.gamma": 0.99}, "if episodes differ in length"),
        ({FORMULA: "F last"}, "holds in every episode"),
        ({THRESHOLD: 0.6, "task.exclusive": [["player_0", "player_1"]]}, "more than 1"),
        ({"variants.again": {}}, "same settings as 'plain'"),
        ({"variants.spare": {}} | blocks({"variants": ["plain", "cer"]}), "no block uses"),
        ({"contrasts": [{"arm": "plain", "against": "cer"}]}, "counts once"),
        ({"variants.cer.training.num_envs": 3, "varies": ["num_envs"]}, "different numbers"),
    ],
)
def test_warnings(tmp_path, changes, words):
    (warning,) = load(tmp_path, changes).warnings
    assert words in warning
