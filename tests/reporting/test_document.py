import io
import re
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from matplotlib.figure import Figure
from PIL import Image
from studyctl.cli import main
from studyctl.reporting.analysis import analyse
from studyctl.reporting.formats.elements import Bullets, Heading, Table
from studyctl.reporting.formats.markdown import render
from studyctl.reporting.formats.plots import Plot
from studyctl.reporting.sections.comparisons import difference_plots
from studyctl.spec.records import read_folder
from support.reports import AGENTS, Folder, cer_wins, outcome, task

PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])


def replay(mode):
    return {"no_cer": {}, "mine": {"cer": {"enabled": True, "update_mode": mode}}}


def test_findings_come_first_then_the_setup_then_tables_then_real_plots(tmp_path):
    folder = Folder(tmp_path).complete(cer_wins)
    summary, markdown = folder.report()
    titles = re.findall(r"^## (.*)", markdown, re.MULTILINE)
    assert titles[:4] == ["Findings", "What was run", "Results", "Learning curves"]
    assert re.search(r"\| cer − no_cer (\| \+0\.500 +){8}\|", markdown)
    assert re.findall(r"\]\((.*)\)", markdown) == summary["plots"]
    assert [Image.open(folder.paths.root / file).format for file in summary["plots"]] == ["PNG"] * 2


def test_plots_show_the_data(tmp_path):
    analysis = analyse(read_folder(Folder(tmp_path).complete(cer_wins).paths.root))
    curves, differences = Figure(), Figure()
    analysis.reporter.plots(analysis.tasks["hunt"])[0].draw(curves)
    difference_plots(analysis, "hunt")[0].draw(differences)
    means = [line.get_ydata() for line in curves.axes[0].lines if line.get_linewidth() > 1]
    assert [mean[-1] for mean in means] == pytest.approx([0.4, 0.9])
    assert list(differences.axes[0].lines[1].get_xdata()) == [0.5] * 8


def test_a_label_is_never_mathtext():
    plot = Plot("name", "caption", lambda figure: figure.suptitle(r"$\broken{$ 猫"))
    assert Image.open(io.BytesIO(plot.image("png"))).format == "PNG"


@settings(derandomize=True, max_examples=400, deadline=None)
@given(st.text(alphabet="a1é=@ _*`[]()<>&#;|\\~$!:/-\n", max_size=12))
def test_users_text_stays_text(words):
    wanted = " ".join(f"x {words}".split())
    for block in (Table("t", [{"h": f"x {words}"}]), Bullets([wanted]), Heading(1, wanted)):
        last = [token for token in PARSER.parse(render([block])) if token.type == "inline"][-1]
        assert [(child.type, child.content) for child in last.children] == [("text", wanted)]


@pytest.mark.usefixtures("no_drawing")
class TestNotes:
    @pytest.mark.parametrize(
        ("mode", "learner", "expected"),
        [
            ("uncorrected", "ippo", []),
            ("corrected", "ippo", ["(mine) remains biased"]),
            ("corrected", "pr2_ippo", ["(mine) remains biased", "one-step backup"]),
            ("critic_only", "ippo", ["indirect effects remain"]),
        ],
    )
    def test_caveats_follow_settings_not_names(self, tmp_path, mode, learner, expected):
        folder = Folder(tmp_path, variants=replay(mode), learners={learner: {}})
        summary, markdown = folder.complete(cer_wins).report()
        for phrase, caveat in zip(expected, summary["caveats"], strict=True):
            assert phrase in caveat
            assert phrase in markdown

    def test_broken_exclusive_groups_are_counted(self, tmp_path):
        folder = Folder(tmp_path, tasks={"hunt": task(exclusive=[list(AGENTS)])})
        summary, _ = folder.complete(lambda p: outcome(600, 3 * (p.seed == 0))).report()
        assert summary["profiles"][0]["exclusive"] == [{"agents": [*AGENTS], "broken_episodes": 3}]
        assert "in 6 episodes of 2 profiles" in summary["conclusions"][-1]
        summary, markdown = folder.complete(lambda p: outcome(600 + len(p.variant), 0)).report()
        assert summary["warnings"] == []
        assert "No episode broke an exclusive group." in markdown

    def test_unseen_propositions_and_flat_potentials_are_flagged(self, tmp_path):
        def result(profile):
            unseen = ["typo", "rare"] if profile.seed == 0 else ["typo"]
            flat = ["player_1"] if profile.variant == "shaped" else []
            return outcome(500, unseen_propositions=unseen, flat_potential=flat)

        folder = Folder(tmp_path, variants={"no_cer": {}, "shaped": {"shaping": {"enabled": True}}})
        summary, _ = folder.complete(result).report()
        never, rare, flat = summary["conclusions"][-3:]
        assert "no profile ever saw the proposition typo," in never
        assert "rare (2 of 16)" in rare
        assert "potential of player_1 is 0 everywhere" in flat

    def test_the_papers_gamma_and_upper_limits_are_stated(self, tmp_path):
        folder = Folder(tmp_path, tasks={"hunt": task(comparator="<=", paper_gamma=0.99)})
        summary, markdown = folder.complete(cer_wins).report()
        first = summary["profiles"][0]
        assert (first["gamma"], first["paper_gamma"]) == (1, 0.99)
        assert first["verdict"]["corrected"] == "certified"
        assert "gamma 1 where the paper used 0.99" in markdown
        assert "higher satisfaction still wins" in markdown

    def test_undefined_cosines_stay_out_of_means(self, tmp_path):
        logs = {"player_0": {"factual_actual_cosine": 0.75}, "player_1": {}}
        logs["player_1"]["factual_actual_cosine"] = None
        _, markdown = Folder(tmp_path).complete(lambda _: outcome(5, diagnostics=logs)).report()
        assert re.search(r"\| cer +(\| – +){4}\| 0\.75 +\|", markdown)

    def test_many_tasks_keep_the_opening_short_and_the_tables_whole(self, tmp_path):
        folder = Folder(tmp_path, seeds=[0], tasks={f"t{i}": task() for i in range(14)})
        summary, markdown = folder.complete(cer_wins).report()
        assert summary["conclusions"][-1] == "For 4 more tasks, see the report's tables."
        assert markdown.partition("## Results")[2].count("\n### ") == 14
        assert "Only the first 12 tasks are plotted." in markdown


@pytest.mark.usefixtures("no_drawing")
class TestCommand:
    def run(self, path):
        with pytest.raises(SystemExit) as stop:
            main(["report", str(path)])
        return stop.value.code

    def test_a_moved_folder_gives_the_same_report(self, tmp_path, capsys):
        folder = Folder(tmp_path).complete(lambda p: cer_wins(p) if p.seed else None)
        folder.fail("full/hunt/ippo/cer/seed_0", "Lost")
        assert self.run(folder.manifest) == 0
        assert capsys.readouterr().out.startswith("Partial summary: 14 of 16")
        before = [
            (folder.paths.root / name).read_bytes() for name in ("summary.json", "summary.md")
        ]
        moved = shutil.move(folder.paths.root, tmp_path / "elsewhere")
        folder.manifest.unlink()
        assert self.run(moved) == 0
        assert [(moved / name).read_bytes() for name in ("summary.json", "summary.md")] == before

    def test_only_our_stale_plots_are_removed(self, tmp_path):
        folder = Folder(tmp_path, tasks={"a": task(), "b": task()}).complete(cer_wins)
        folder.report()
        (folder.paths.root / "plots/curves-mine.png").touch()
        folder.amend(tasks={"a": task()})
        folder.report()
        names = {path.name for path in (folder.paths.root / "plots").iterdir()}
        assert names == {"curves-a.png", "differences-a.png", "curves-mine.png"}

    @pytest.mark.parametrize("bad", [{"steps": 1}, outcome(5) | {"episodes": 2}])
    def test_a_wrong_outcome_does_not_count_as_a_result(self, tmp_path, capsys, bad):
        folder = Folder(tmp_path).complete(cer_wins)
        folder.complete(lambda p: bad if p.seed == 2 else None)
        assert self.run(folder.paths.root) == 0
        assert "14 of 16 planned profiles completed" in capsys.readouterr().out

    def test_a_folder_that_cannot_take_the_report_is_bad_input(self, tmp_path, capsys):
        folder = Folder(tmp_path).complete(cer_wins)
        (folder.paths.root / "plots").touch()
        assert self.run(folder.paths.root) == 2
        assert "cannot be written" in capsys.readouterr().err

    def test_a_folder_without_a_study_is_bad_input(self, tmp_path, capsys):
        assert self.run(tmp_path) == 2
        assert "holds no study" in capsys.readouterr().err
