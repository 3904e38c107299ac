"""Studies without thresholds: rl, and kinds that give the report nothing or only their metrics."""

import re
from dataclasses import replace

import pytest
from matplotlib.figure import Figure
from statsmodels.stats.weightstats import DescrStatsW
from studyctl.reporting import write_report
from studyctl.reporting.analysis import analyse
from studyctl.reporting.kinds import REPORTERS
from studyctl.reporting.kinds.reporter import Reporter
from studyctl.reporting.results import Metric
from studyctl.runtime.control.ledger import Ledger
from studyctl.spec.files import write_json
from studyctl.spec.kinds import KINDS, Kind
from studyctl.spec.kinds.kind import Measure
from studyctl.spec.manifest import Families, Manifest
from studyctl.spec.records import read_folder
from studyctl.spec.settings import Model
from support.reports import RL, Folder, rl_outcome

pytestmark = pytest.mark.usefixtures("no_drawing")

OF_VERDICTS = re.compile("verdict|certif|refuted|inconclusive|threshold|clopper|adjusted", re.I)
BASE = [100 + 2 * seed for seed in range(8)]
FAST = [200 + 3 * seed for seed in range(8)]


def fast_wins(profile, **keys):
    return rl_outcome((FAST if profile.variant == "fast" else BASE)[profile.seed], **keys)


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path, **RL)


def every_text(folder):
    """The report in every format. Tidy tables have the same columns in every kind of study."""
    report = write_report(folder.paths.root, "csv", "latex")
    files = {report.json, report.markdown, *report.exports["csv"], *report.exports["latex"]}
    files = {file for file in files if file.parent.name != "tidy"}
    return "\n".join(file.read_text() for file in files if file.suffix != ".pdf")


def test_arms_are_compared_on_return_and_have_intervals_over_seeds(folder):
    summary, markdown = folder.complete(fast_wins).report()
    [comparison] = summary["comparisons"]
    assert comparison["differences"] == {str(seed): 100 + seed for seed in range(8)}
    assert (comparison["p_value"], comparison["winner"]["variant"]) == (2 / 256, "fast")
    for arm, values in zip(summary["arms"], (BASE, FAST), strict=True):
        assert arm["metrics"]["return"]["mean"] == sum(values) / 8
        assert arm["t_intervals"]["return"] == pytest.approx(DescrStatsW(values).tconfint_mean())
    assert summary["conclusions"][1:] == [
        "On pole, fast wins on most seeds against base: its return is higher on 8 of 8 seeds "
        "(corrected p = 0.0078; share of wins [0.63, 1.00]). The mean difference is +104 (t "
        "interval [+101, +106], description only). The worst seed gives 200 for fast and 100 for "
        "base.",
        "On pole, the mean is not tested: the compared metric has no known range. A task's `range` "
        "declares one. "
        "Added now that results exist, it makes the statement on the mean exploratory.",
        "Mean return on pole, with t intervals as description: "
        "107 [102.9, 111.1] for base (8 seeds) and 210.5 [204.36, 216.64] "
        "for fast (8 seeds).",
    ]
    assert re.search(r"\| base +\| 8/8 +\| 107 \[102\.9, 111\.1\] +\| 100 to 114 ", markdown)
    profile = summary["profiles"][0]
    assert (profile["return_mean"], profile["return_sd"]) == (100, 2)
    assert profile["agents"]["player_1"] == {"return_mean": 75, "return_sd": 1.5, "diagnostics": {}}


def test_the_curve_is_the_return_per_episode_and_bridges_an_empty_bin(folder):
    analysis = analyse(read_folder(folder.complete(fast_wins).paths.root))
    curves, arms = analysis.reporter.plots(analysis.tasks["pole"])
    curves.draw(figure := Figure())
    means = [list(line.get_ydata()) for line in figure.axes[0].lines if line.get_linewidth() > 1]
    assert means == [[2, 54.5, 107], [2, 106.25, 210.5]]
    arms.draw(figure := Figure())
    assert list(figure.axes[0].lines[0].get_xdata()) == BASE


def test_without_a_finished_training_episode_there_is_no_curve(folder):
    curve = {"steps": [1024], "episodes": [0], "returns": [0]}
    summary, _ = folder.complete(lambda profile: fast_wins(profile, curve=curve)).report()
    assert summary["plots"] == ["plots/arms-pole.png", "plots/differences-pole.png"]


def test_no_format_speaks_of_verdicts_at_any_stage(folder):
    assert not OF_VERDICTS.findall(every_text(folder))
    folder.complete(lambda profile: fast_wins(profile) if profile.seed == 0 else None)
    folder.fail("full/pole/ippo/fast/seed_1", "Lost")
    assert not OF_VERDICTS.findall(text := every_text(folder))
    assert "100 for base (1 seed) and 200 for fast (1 seed)" in text
    folder.complete(fast_wins).amend(families={"delta": 0.1})
    assert not OF_VERDICTS.findall(text := every_text(folder))
    assert "fast appears to win on most seeds against base" in text


def test_a_replaced_outcome_marks_the_results(folder):
    folder.complete(fast_wins)
    outcomes = {"full/pole/ippo/fast/seed_3": ["00001-a", "another digest"]}
    Ledger(folder.paths).record("found", outcomes=outcomes)
    assert {row["Results are"] for row in folder.tables()["arms-pole"]} == {"exploratory"}
    assert "These results are exploratory." in folder.report()[1]


def test_traits_of_the_environment_stand_beside_the_returns(folder):
    for profile in folder.complete(fast_wins).study.profiles:
        traits = {"environment": {"hidden_cap": 3, "repeats": False}}
        write_json(folder.paths.item(profile.id).metadata, traits)
    summary, _ = folder.report()
    assert "pole, on episodes cut at an inferred cap of 3 steps, " in summary["conclusions"][-1]
    assert "share their seeds but not their episodes" in summary["caveats"][0]
    assert [arm["inferred_cap"] for arm in summary["arms"]] == [3, 3]
    assert {row["Inferred cap"] for row in folder.tables()["profiles-pole"]} == {"3"}


def test_diagnostics_may_have_any_name_and_no_value(folder):
    logs = {"player_0": {"=a|b": 1.0, "gap": None}, "player_1": {"=a|b": 2.0}}
    folder.complete(lambda profile: fast_wins(profile, diagnostics=logs))
    rows = [(row["Diagnostic"], row["Mean"]) for row in folder.tables()["diagnostics-pole"]]
    assert rows == [("'=a|b", "1.5"), ("gap", "")] * 2


class DiceTask(Model):
    budget: int


class DiceFamilies(Families):
    metric: str = "score"


class Dice(Manifest):
    tasks: dict[str, DiceTask]
    families: DiceFamilies = DiceFamilies()


@pytest.fixture
def dice(tmp_path, monkeypatch):
    """A study of a kind that `reporting` has never heard of."""
    monkeypatch.setitem(KINDS, "dice", Kind(manifest=Dice, settings=Model))
    keys = {"tasks": {"roll": {"budget": 1}}, "variants": {"a": {}, "b": {}}, "control": "a"}
    return Folder(tmp_path, kind="dice", **keys)


def test_an_unknown_kind_is_compared_on_the_number_that_the_manifest_names(dice):
    summary, markdown = dice.complete(lambda p: {"score": (p.variant == "b") * 2e-6}).report()
    assert summary["comparisons"][0]["winner"]["variant"] == "b"
    assert re.search(r"\| b − a +\| 8/8 +\| \+2e-06 ", markdown)
    names = {"changes", "arms", "comparisons", "differences", "profiles"}
    assert {"results", *(f"{name}-roll" for name in names)} <= {*dice.tables()}
    assert not OF_VERDICTS.findall(every_text(dice))


@pytest.mark.parametrize("keys", [{}, {"score": "high"}, {"score": [1]}])
def test_an_outcome_without_that_number_is_no_result(dice, keys):
    summary, _ = dice.complete(lambda _: {"pips": 3, **keys}).report()
    assert summary["counts"]["failed"] == 16
    assert "no number named 'score' to compare. It has: pips." in summary["profiles"][0]["reason"]


def test_a_kind_may_name_only_its_metrics(folder, monkeypatch):
    measures = {"return": Measure(lower_is_better=True), "gap": Measure()}
    monkeypatch.setitem(KINDS, "rl", replace(KINDS["rl"], measures=lambda *_: measures))
    metrics = {"return": Metric("loss", key="return_mean")}
    monkeypatch.setitem(REPORTERS, "rl", Reporter(metrics=metrics))
    summary, _ = folder.complete(lambda p: fast_wins(p, gap=None if p.seed else 0.5)).report()
    assert "base wins on most seeds against fast: its loss is lower" in summary["conclusions"][1]
    assert summary["comparisons"][0]["worst"] == {"arm": 221, "against": 114}
    assert summary["conclusions"][-1] == (
        "Mean gap on pole: 0.5 for base (1 seed) and 0.5 for fast (1 seed)."
    )
