"""What the report says of thresholds, reruns and edits that came after results."""

import json
import shutil

import pytest
from studyctl.reporting import report as reporting
from studyctl.reporting import write_report
from studyctl.reporting.analysis import analyse
from studyctl.reporting.formats.plots import Figure
from studyctl.reporting.sections.marks import marked
from studyctl.runtime.control.ledger import Ledger
from studyctl.spec.records import read_folder
from support.reports import Folder, cer_wins, outcome, task

pytestmark = pytest.mark.slow


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path, tasks={"hunt": task(0.95), "other": task()}).complete(cer_wins)


@pytest.mark.parametrize(
    ("change", "phrase", "tasks"),
    [
        ({"tasks": {"hunt": task(0.8), "other": task()}}, "threshold from 0.95 to 0.8", ["hunt"]),
        ({"tasks": {"hunt": task(0.95, "<"), "other": task()}}, 'from ">=" to "<"', ["hunt"]),
        ({"families": {"delta": 0.5}}, "families.delta from 0.05 to 0.5", ["hunt", "other"]),
    ],
)
def test_what_decides_a_verdict_is_marked_once_changed(folder, change, phrase, tasks):
    assert folder.report()[0]["adjusted_thresholds"] == {}
    folder.amend(**change)
    adjusted = read_folder(folder.paths.root).adjusted
    assert list(adjusted) == tasks and phrase in adjusted["hunt"][0]


def test_the_mark_is_in_every_format_and_goes_with_the_change(folder):
    folder.amend(tasks={"hunt": task(0.8), "other": task()})
    summary, markdown = folder.report()
    assert {(p["task"], p["adjusted"]) for p in summary["profiles"] + summary["arms"]} == {
        ("hunt", True),
        ("other", False),
    }
    verdicts = [line for line in summary["conclusions"] if "Corrected verdicts on" in line]
    assert [line.endswith(" These verdicts are adjusted.") for line in verdicts] == [True, False]
    assert "Verdicts on hunt are adjusted" in markdown.partition("### hunt")[2]
    tables = folder.tables()
    assert {row["Verdicts are"] for row in tables["profiles-hunt"]} == {"adjusted"}
    assert "Verdicts are" not in tables["profiles-other"][0]
    write_report(folder.paths.root, "latex")
    assert "& adjusted" in (folder.paths.root / "tables/arms-hunt.tex").read_text()
    analysis = analyse(read_folder(folder.paths.root))
    marked(analysis, "hunt", analysis.reporter.plots(analysis.tasks["hunt"])[0]).draw(
        figure := Figure()
    )
    assert "Verdicts are adjusted" in figure.get_suptitle()

    folder.amend(tasks={"hunt": task(0.95), "other": task()})
    assert not read_folder(folder.paths.root).adjusted


def test_a_threshold_is_remembered_while_its_task_is_out_of_the_manifest(folder):
    folder.amend(tasks={"other": task()})
    folder.amend(tasks={"hunt": task(0.8), "other": task()})
    assert list(read_folder(folder.paths.root).adjusted) == ["hunt"]


def test_a_threshold_follows_its_task_to_a_new_name(folder):
    folder.amend(tasks={"renamed": task(0.1), "new": task(0.1, budget=2048)})
    assert list(read_folder(folder.paths.root).adjusted) == ["renamed"]


def test_a_replaced_outcome_turns_a_claim_into_a_lead(folder):
    item = "full/hunt/ippo/cer/seed_3"
    Ledger(folder.paths).record("found", outcomes={item: ["00001-a", "another digest"]})
    summary, _ = folder.report()
    assert [c["exploratory"] for c in summary["comparisons"]] == [True, False]
    assert summary["reruns"] == [item]
    assert summary["conclusions"][1].startswith("Exploratory, to be confirmed on fresh seeds")
    assert {row["Verdicts are"] for row in folder.tables()["arms-hunt"]} == {"exploratory"}


def test_results_of_unknown_and_different_origin_name_no_winner(folder):
    path = folder.paths.item("full/hunt/ippo/cer/seed_3").result
    result = json.loads(path.read_text())
    path.write_text(json.dumps(result | {"digests": result["digests"] | {"source": "other"}}))
    summary, _ = folder.report()
    assert summary["counts"]["pending"] == 1
    assert summary["conclusions"][1].startswith("Left out, for code or inputs that differ")
    assert {comparison["winner"] for comparison in summary["comparisons"]} == {None}


def test_the_report_says_that_the_manifest_has_moved_on(folder):
    folder.manifest.write_text(folder.manifest.read_text().replace("0.95", "0.5"))
    summary, markdown = folder.report()
    assert "threshold from 0.95 to 0.5" in summary["manifest_changed"]
    assert "study.yaml has changed since the last run" in markdown


@pytest.mark.parametrize("writes", [0, 2, 5, 9])
def test_an_interrupted_export_leaves_no_stale_table(tmp_path, monkeypatch, writes):
    folder = Folder(tmp_path).complete(lambda _: outcome(111))
    root = folder.paths.root
    write_report(root, "csv")
    shutil.rmtree(root / "full")
    folder.complete(lambda _: outcome(999))
    left, write_bytes = iter(range(writes)), reporting.write_bytes

    def interrupted(path, content):
        if next(left, None) is None:
            raise KeyboardInterrupt
        write_bytes(path, content)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(reporting, "write_bytes", interrupted)
        write_report(root, "csv", "latex")
    assert not [table for table in root.glob("tables/**/*.*") if "0.111" in table.read_text()]
    assert write_report(root).exports.keys() == {"csv", "latex"}
    assert "0.999" in (root / "tables/arms-hunt.csv").read_text()
