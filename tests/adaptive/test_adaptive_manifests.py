"""What `validate` and `plan` make of `until`, `tuning` and shorthands."""

from dataclasses import replace

import pytest
from studyctl.spec import load_study
from studyctl.spec.planning.plan import plan_record, plan_text
from studyctl.spec.records.design_changes import compare_designs
from studyctl.spec.study import Study
from support.cmr_studies import DISTIL, manifest_text, write_files
from support.spec import DROP, assert_one_error, load, problems

UNTIL = {"count": 50, "until": "decided"}
RATES = {"training.lr": [1e-4, 1e-3]}


def tuned(grid=RATES, seeds=(100, 101)):
    return {"tuning": {"seeds": seeds if isinstance(seeds, dict) else [*seeds], "grid": grid}}


def in_grid(key, rest=""):
    return f"tuning.grid['{key}']{rest}" if "." in key else f"tuning.grid.{key}"


@pytest.mark.parametrize(
    ("changes", "path", "words"),
    [
        ({"seeds": UNTIL | {"count": 6}}, "seeds.until", "no arm could stop before its 6 seeds"),
        ({"seeds": UNTIL | {"until": "decide"}}, "seeds.until", "Did you mean 'decided'?"),
        ({"seeds": UNTIL, "variants": DROP, "control": DROP}, "seeds.until", "only on comparisons"),
        (
            {"seeds": UNTIL, "blocks": [{"name": "a"}, {"name": "b", "seeds": [70]}]},
            "seeds.until",
            "is in two blocks",
        ),
        (tuned(seeds=[2, 7]), "tuning.seeds", "also runs on seeds 2"),
        (tuned() | {"pilot": {"seed": 100}}, "tuning.seeds", "also a tuning seed"),
        (tuned(seeds=UNTIL | {"start": 9}), "tuning.seeds.until", "all the tuning seeds"),
        (tuned({"lr": [1, 2]}), in_grid("lr"), "Did you mean 'training.lr'?"),
        (tuned({"budget": [1, 2]}), in_grid("budget"), "not a key that a variant could set"),
        (tuned({"training": {"lr": [1, 2]}}), in_grid("training"), "`training.lr: [A, B]`"),
        (tuned({"training.lr": [1]}), in_grid("training.lr"), "Give at least 2"),
        (tuned({"training.lr": [1, -1]}), in_grid("training.lr", "[1]"), "greater than 0"),
        (tuned({"training.lr": [1, 1.0]}), in_grid("training.lr", "[1]"), "repeated value"),
        (tuned({"training.minibatches": [4, 7]}), in_grid("training.minibatches", "[1]"), "divide"),
        (tuned({"learner.temperature": [1, 2]}), in_grid("learner.temperature"), "for pr2_ippo"),
        (tuned({"cer.enabled": [True, False]}), in_grid("cer.enabled"), "as variants"),
        (
            tuned({f"training.{key}": [*range(1, 1000)] for key in ("lr", "clip", "epochs")}),
            "tuning.grid",
            "997,002,999 points, and the limit is 256",
        ),
        (tuned(seeds={"start": 9, "count": 10**8}), "tuning.grid", "runs, and the limit"),
        (
            tuned() | {"variants.cer.training": {"lr": 0.1}, "varies": ["lr"]},
            "variants.cer.training.lr",
            "no variant may set it",
        ),
        ({"seeds": 10}, "seeds", "`seeds: {count: 10}`"),
        ({"seeds": "1k"}, "seeds", "`seeds: {count: 1000}`"),
        ({"seeds": "5-9"}, "seeds", "`seeds: {start: 5, count: 5}`"),
        ({"seeds": "range(5, 9)"}, "seeds", "`seeds: {start: 5, count: 4}`"),
        ({"task.budget": "10M"}, "task.budget", "Write 1e7."),
        ({"task.budget": "2.5k"}, "task.budget", "Write 2500."),
        ({"task.budget": "1,500,000"}, "task.budget", "Write 1.5e6."),
        ({"task.budget": "5*10**6"}, "task.budget", "Write 5e6."),
        ({"families": {"delta": "5%"}}, "families.delta", "Write 0.05."),
        ({"task.budget": [1, 2]}, "task.budget", "add a task for each"),
        ({"task.training": {"lr": [0.1, 0.2]}}, "task.training.lr", "{training.lr: [0.1, 0.2]}"),
        (
            {"learners": {"ippo": {"value_clip": [1, 2]}}},
            "learners.ippo.value_clip",
            "{learner.value_clip: [1, 2]}",
        ),
    ],
)
def test_each_fault_gives_one_error_with_its_fix(tmp_path, changes, path, words):
    if "blocks" in changes:  # one for each arm
        assert all(words in str(each) for each in problems(tmp_path, changes))
    else:
        assert_one_error(tmp_path, changes, path, words)


def test_the_plan_counts_tuning_runs_apart_from_every_family(tmp_path):
    study = load(tmp_path, tuned(RATES | {"training.hidden": [[8], [8, 8], [16]]}))
    assert (len(study.tuning_runs), study.families) == (2 * 6 * 2, {"stag_hunt": 6})
    assert len({run.id for run in study.tuning_runs}) == len(plan_record(study)["tuning"]) == 24
    assert "24 tuning runs" in plan_text(study)
    trainings = [run.settings.training for run in study.tuning_runs[:8:2]]
    expected = [(1e-4, (8,)), (1e-4, (8, 8)), (1e-4, (16,)), (1e-3, (8,))]
    assert [(each.lr, each.hidden) for each in trainings] == expected
    assert Study.from_record(study.to_record()).tuning_runs == study.tuning_runs


def test_a_key_is_tuned_only_for_the_arms_on_which_it_acts(tmp_path):
    learners = {"learners": {"ippo": {}, "pr2_ippo": {}}}
    study = load(tmp_path, tuned({"learner.temperature": [1, 2]} | RATES, [9]) | learners)
    runs = [run.learner for run in study.tuning_runs]
    assert (runs.count("ippo"), runs.count("pr2_ippo")) == (2 * 2, 2 * 4)
    [warning] = study.warnings
    assert "not tuned for ippo/plain and ippo/cer" in warning


def test_a_task_whose_value_the_grid_replaces_gets_a_warning(tmp_path):
    [warning] = load(tmp_path, tuned() | {"task.training": {"lr": 0.5}}).warnings
    assert warning.startswith("tasks.stag_hunt.training.lr: tuning.grid replaces this")


def test_a_choice_is_no_amendment_but_another_grid_is(tmp_path):
    study = load(tmp_path, tuned())
    last = study.tuning_runs[-1]
    chosen = replace(study, choices={last.arm_name: last.point})
    assert {p.variant: p.settings.training.lr for p in chosen.profiles}["cer"] == 1e-3
    assert compare_designs(study, chosen) == ([], set())
    changes, touched = compare_designs(chosen, load(tmp_path, tuned({"training.lr": [1, 1e-3]})))
    assert [kind for kind, *_ in changes] == ["tuning"] and len(touched) == 1


def test_a_student_is_tuned_on_its_teachers_chosen_point(tmp_path):
    write_files(tmp_path)
    (tmp_path / "study.yaml").write_text(manifest_text(DISTIL | tuned(seeds=[9])))
    study = load_study(tmp_path / "study.yaml")
    teacher = [run for run in study.tuning_runs if run.arm_name == "calls/grpo/plain"][1]
    chosen = replace(study, choices={teacher.arm_name: teacher.point})
    students = [run for run in chosen.tuning_runs if run.learner == "opd"]
    assert {run.waits_for["teacher"].id for run in students} == {teacher.id}
