"""What amendments, margins and advice do to claims, where no run is needed to tell."""

import pytest
from studyctl.reporting.formats.cells import ends
from studyctl.spec import load_study
from studyctl.spec.errors import InputError
from studyctl.spec.planning.chances import power_of_effect
from studyctl.spec.planning.designs import designs, suite_designs
from studyctl.spec.planning.plan import plan_text
from studyctl.spec.records.amendments import History
from support.adaptive import Experiment, task

WIDE = task() | {"metrics": {"score": {"better": "higher", "range": [0, 500]}}}
EARLY = {"count": 30, "until": "decided"}
GRID = {"params.rate": [1, 2]}


@pytest.fixture
def load(tmp_path):
    def load(**keys):
        Experiment(tmp_path, **{"seeds": {"count": 12}} | keys)
        return load_study(tmp_path / "study.yaml")

    return load


@pytest.mark.parametrize(
    ("before", "after", "wins", "mean"),
    [
        ({}, {"seeds": [*range(12), 13, 12]}, True, False),
        ({}, {"seeds": [*range(12), 57, 93]}, True, True),
        ({}, {"seeds": [*range(12), 13]}, True, True),
        ({"seeds": [5, 6]}, {"seeds": [5, 6, 4]}, True, True),
        ({}, {"families": {"margin": 0.1}}, False, True),
        ({}, {"tasks": {"t": WIDE}}, False, True),
        ({"seeds": EARLY}, {"families": {"margin": 0.1}}, True, True),
        ({"seeds": EARLY}, {"tasks": {"t": WIDE}}, True, True),
        ({"families": {"margin": 0.1}}, {"families": {"margin": {"t": 0.1}}}, False, False),
    ],
)
def test_an_amendment_marks_the_statements_that_it_bears_on(load, before, after, wins, mean):
    old, new = load(**before), load(**before | after)
    history = History().amending(old, new, after_results=True)
    history, [contrast] = History.from_record(history.to_record(), new), new.contrasts
    assert len(history.amendments) == 1
    assert [history.is_exploratory(contrast, of_mean=m) for m in (False, True)] == [wins, mean]


@pytest.mark.parametrize(("verb", "narrowed"), [("Removed", True), ("Added", False)])
def test_an_old_record_tells_removed_comparisons_from_added_ones(load, verb, narrowed):
    entry = {"kind": "contrasts", "sentence": f"{verb} 1 comparison.", "after_results": True}
    record = History().to_record() | {"amendments": [entry]}
    assert History.from_record(record, load()).narrowed_suite == narrowed


@pytest.mark.parametrize(("margin", "over"), [({"t": 0.1, "w": 25}, 0.075), ({"w": 25}, None)])
def test_each_task_may_have_its_own_margin(load, margin, over):
    study = load(tasks={"t": task(), "w": WIDE}, families={"margin": margin})
    assert [each.margin for each in designs(study)] == [margin.get("t"), 25]
    assert suite_designs(study, designs(study))[0].margin == pytest.approx(over)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"families": {"margin": 25}}, "on t, no two means .* `margin: {t: 0.05, w: 25}`"),
        ({"families": {"margin": {"t": 1}}}, "margin.t: on t, no two means"),
        ({"families": {"margin": {"t": 0}}}, "margin.t: must be greater than 0"),
        ({"families": {"margin": {"x": 1}}}, "there is no task 'x'"),
        ({"tuning": {"seeds": 5, "grid": GRID}}, "{start: 1000000, count: 5}"),
        ({"tuning": {"seeds": [11], "grid": GRID}}, "start: 1000000, .* exploratory"),
        ({"tasks": {"t": task() | {"metrics": {"score": "higher"}}}}, "score: {better: higher}"),
    ],
)
def test_a_refusal_gives_a_fix_that_fits(load, keys, words):
    with pytest.raises(InputError, match=words):
        load(**{"tasks": {"t": task(), "w": WIDE}} | keys)


def test_a_list_that_a_variant_replaces_with_one_value_points_to_tuning(load):
    [warning] = load(tasks={"t": task(gain=[0.1, 0.2])}).warnings
    assert "grid: {params.gain: [0.1, 0.2]}" in warning
    assert not load(tasks={"t": task(layers=[64, 64])}).warnings


@pytest.mark.parametrize(
    ("effect", "reason", "mean_can"), [(0.3, "stops the comparison", True), (0, "false", False)]
)
def test_plan_says_never_where_no_number_of_seeds_would_do(load, effect, reason, mean_can):
    study = load(seeds=EARLY)
    power = power_of_effect(study, effect, 0.6)
    [row] = power["comparisons"]
    assert reason in row["wins"]["never"] and bool(row["mean"]["seeds_for_80"]) == mean_can
    assert "Never, under Wins" in (text := plan_text(study, power)) and "over 4,000" not in text


@pytest.mark.parametrize(
    ("interval", "bounds", "text"),
    [
        ((0.0004, 0.26), [0], "[+0.0004, +0.2600]"),
        ((-0.0004, 0.26), [0], "[-0.0004, +0.2600]"),
        ((-0.02, 0.099), [0, 0.1, -0.1], "[-0.020, +0.099]"),
        ((0, 0.26), [0], "[+0.00, +0.26]"),
    ],
)
def test_rounding_leaves_each_end_on_its_side(interval, bounds, text):
    assert ends(interval, "+z.2f", bounds).text == text
