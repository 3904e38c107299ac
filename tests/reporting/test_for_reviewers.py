"""What was run, the table for a paper, tidy tables, the HTML page, and curves."""

import base64
import re
import shutil
import subprocess
from html.parser import HTMLParser

import numpy as np
import pytest
from matplotlib.figure import Figure
from statsmodels.stats.weightstats import DescrStatsW
from studyctl.reporting import write_report
from studyctl.reporting.analysis import analyse
from studyctl.spec.records import read_folder
from studyctl.spec.records.report_files import discard_report
from support.reports import AGENTS, RL, Folder, cer_wins, custom, outcome, rl_outcome, task

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_drawing")]

MARKUP = '=<img src="x"> & </td><script>'


def scored(profile):
    return {"metrics": {"score": profile.seed * (1 + (profile.variant == "b"))}, "curves": {}}


def test_the_setup_gives_formulas_settings_and_what_each_arm_changes(tmp_path):
    folder = Folder(tmp_path, tasks={"hunt": task(training={"lr": 0.02})}).complete(cer_wins)
    markdown, tables = folder.report()[1], folder.tables()
    setup = markdown.partition("## What was run")[2].partition("\n## ")[0]
    assert "built-in game stag_hunt" in setup and "F both_stag" in setup and "lr = 0.02" in setup
    assert [row["Differs from no_cer in"] for row in tables["changes-hunt"]] == [
        "",
        "cer.enabled = true (from false); cer.update_mode = uncorrected",
    ]
    assert "ratio_cap" not in setup  # it acts on neither arm


def test_verdicts_are_by_arm_and_only_unwritten_thresholds_are_defaults(tmp_path):
    hunt = task()
    del hunt["objectives"]["player_1"]["threshold"]  # player_0 writes the same value
    summary, markdown = Folder(tmp_path, tasks={"hunt": hunt}).complete(cer_wins).report()
    assert summary["conclusions"][-2:] == [
        "On hunt, verdicts use a default threshold: satisfaction >= 0.5 for player_1.",
        "Corrected verdicts on hunt: no_cer is refuted on 8 of 8 seeds; "
        "cer is certified on 8 of 8 seeds.",
    ]
    assert re.findall(r"\| (player_\d) .*\(default\)", markdown) == ["player_1"]


@pytest.mark.parametrize(("limit", "is_default"), [({}, True), ({"limit": 0.25}, False)])
def test_a_games_own_limit_is_a_default(tmp_path, limit, is_default):
    keys = {"tasks": {"push": {"budget": 1024, **limit}}, "variants": None, "control": None}
    markdown = Folder(tmp_path, kind="safety", **keys).report()[1]
    assert ("<= 0.25 (the game's default)" in markdown) == is_default


def test_the_table_for_a_paper_stands_alone(tmp_path):
    folder = custom(tmp_path).complete(scored)
    row = r"\| b +\| 8 +\| 7\.0 ± 4\.9 +\| \+3\.5 \[\+1\.5, \+5\.5\]† +\| 7/0/1∗ +\|"
    assert re.search(row, folder.report()[1])
    folder.amend(families={"delta": 0.1})
    write_report(folder.paths.root, "latex")
    source = (folder.paths.root / "tables/results.tex").read_text()
    assert "description only" in source and "in parentheses is exploratory" in source
    if shutil.which("pdflatex"):
        paper = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
        (tmp_path / "paper.tex").write_text(rf"{paper}{source}\end{{document}}")
        command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
        ended = subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
        assert b"Overfull" not in ended.stdout


def two_baselines(root):
    """pr2_ippo against iql and against the control, on two tasks and with no variants."""
    pole = {"env": "my_game:make_env", "budget": 1024, "range": [0, 100]}
    folder = Folder(
        root,
        kind="rl",
        tasks={"pole": pole, "cart": pole},
        learners={"ippo": {}, "iql": {}, "pr2_ippo": {}},
        variants=None,
        control={"learner": "ippo"},
        contrasts=[{"arm": {"learner": "pr2_ippo"}, "against": {"learner": "iql"}}],
    )
    means = {"ippo": 20, "iql": 10, "pr2_ippo": 50}
    return folder.complete(lambda profile: rl_outcome(means[profile.learner] + profile.seed))


def test_the_table_for_a_paper_has_every_comparison(tmp_path):
    rows = two_baselines(tmp_path).tables()["results"]
    assert [(row["Arm"], row["Against"]) for row in rows if row["Task"] == "pole"] == [
        ("ippo", ""),
        ("pr2_ippo", "ippo"),
        ("pr2_ippo", "iql"),
        ("iql", "ippo"),
    ]


def test_a_study_without_variants_names_its_arms_by_their_learners(tmp_path):
    markdown = two_baselines(tmp_path).report()[1]
    assert "pr2_ippo against iql" in markdown and "/default" not in markdown
    assert markdown.count("pole and cart were evaluated with greedy actions for iql.") == 1


def test_tidy_tables_concatenate_across_kinds_and_keep_missing_profiles(tmp_path):
    for name in "abc":
        (tmp_path / name).mkdir()
    temporal = Folder(tmp_path / "a").complete(lambda p: cer_wins(p) if p.seed else None)
    temporal.fail("full/hunt/ippo/cer/seed_0", "Lost")
    rl = Folder(tmp_path / "b", **RL).complete(lambda p: rl_outcome(p.seed))
    own = custom(tmp_path / "c", note=MARKUP).complete(scored)
    first, second, third = (folder.tidy() for folder in (temporal, rl, own))
    for file in (temporal.paths.root / "tables/tidy").iterdir():
        others = (folder.paths.root / "tables/tidy" / file.name for folder in (rl, own))
        (header,) = {each.read_text().splitlines()[0] for each in (file, *others)}
        assert header.startswith("study,kind,task,learner,variant,")
    cer = [r for r in first["metrics"] if r["variant"] == "cer" and r["metric"][:3] == "min"]
    assert [(r["seed"], r["status"], r["value"]) for r in cer[:2]] == [
        ("0", "failed", ""),
        ("1", "completed", "0.901"),
    ]
    curve = [r for r in second["curves"] if (r["variant"], r["seed"]) == ("base", "5")]
    assert [(r["step"], r["value"]) for r in curve] == [("256", "2.0"), ("768", "5.0")]
    assert [float(r["difference"]) for r in third["differences"]] == list(range(8))
    assert [third["comparisons"][0][key] for key in ("won", "tied", "finding")] == [*"71", "better"]
    assert {r["value"] for r in third["settings"] if r["setting"] == "params.note"} == {
        f"'{MARKUP}"
    }


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.links += [value for key, value in attrs if key in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_the_page_holds_its_plots_and_keeps_users_text_as_text(tmp_path):
    folder = custom(tmp_path, note=MARKUP).complete(scored)
    report = write_report(folder.paths.root, "html")
    [file] = report.exports["html"]
    page = Page(file.read_text("utf-8"))
    assert MARKUP in page.text and "script" not in page.tags
    assert all(sentence in page.text for sentence in report.conclusions)
    assert all(link.startswith(("#", "data:")) for link in page.links)
    images = [base64.b64decode(link.split(",")[1]) for link in page.links if "image/png" in link]
    assert images == [b"arms-t", b"differences-t"]
    discard_report(folder.paths.root)
    assert not file.exists() and write_report(folder.paths.root).exports["html"] == [file]


def test_a_report_on_200_seeds_is_short_and_its_csv_whole(tmp_path):
    folder = Folder(tmp_path, seeds={"count": 200}).complete(lambda p: outcome(p.seed))
    markdown = folder.report()[1]
    assert len(markdown.splitlines()) < 120 and "400 rows to tables/profiles-hunt.csv" in markdown
    assert len(folder.tables()["profiles-hunt"]) == 400


def curve_axes(folder):
    analysis = analyse(read_folder(folder.paths.root))
    plot = analysis.reporter.plots(*analysis.tasks.values())[0]
    plot.draw(figure := Figure())
    return figure.axes[0], plot.caption


def test_the_band_is_a_t_interval_and_the_axis_fits_it(tmp_path):
    def slow(profile):
        wins = dict.fromkeys(AGENTS, (50 + profile.seed, 100 + 2 * profile.seed))
        return outcome(5, curve={"steps": [1, 2], "episodes": [1000] * 2, "successes": wins})

    axes, caption = curve_axes(Folder(tmp_path, seeds={"count": 12}).complete(slow))
    steps, heights = axes.collections[0].get_paths()[0].vertices.T
    expected = DescrStatsW(0.1 + np.arange(12) / 500).tconfint_mean()
    assert np.unique(heights[steps == 2]) == pytest.approx(expected)
    assert "pointwise 95% t intervals" in caption
    low, high = axes.get_ylim()
    assert 0.04 < low < heights.min() and heights.max() < high < 0.13
    assert [text.get_text() for text in axes.texts] == ["↑ threshold 0.5"]


def test_a_curve_starts_once_every_seed_has_ended_an_episode(tmp_path):
    def late(profile):
        episodes = [0, profile.seed % 2, 1, 1]
        return rl_outcome(
            5, curve={"steps": [1, 2, 3, 4], "episodes": episodes, "returns": episodes}
        )

    axes, _ = curve_axes(Folder(tmp_path, **RL).complete(late))
    assert {tuple(line.get_xdata()) for line in axes.lines} == {(3, 4)}
