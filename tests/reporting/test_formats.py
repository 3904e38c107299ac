import csv
import io
import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from studyctl.cli import main
from studyctl.reporting import write_report
from studyctl.reporting.formats import csv as csv_format
from studyctl.reporting.formats import latex
from studyctl.reporting.formats.cells import signed
from studyctl.reporting.formats.elements import Heading, Table
from studyctl.spec.errors import InputError
from studyctl.spec.records.report_files import discard_report
from support.reports import Folder, cer_wins, outcome, task


def run(*arguments):
    with pytest.raises(SystemExit) as stop:
        main(["report", *map(str, arguments)])
    return stop.value.code


def parsed(rows):
    return list(csv.reader(io.StringIO(csv_format.render(Table("t", rows)), newline="")))


@pytest.mark.parametrize("text", ["=1+1", "+A1", "-2+3", "@SUM(A1)", "  =cmd|' /C calc'!A0"])
def test_text_is_never_a_formula_and_numbers_stay_numbers(text):
    assert parsed([{text: text, "n": signed(-1 / 3)}]) == [
        [f"'{text}", "n"],
        [f"'{text}", "-0.3333333333333333"],
    ]


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.text(alphabet="a猫 ,;\"'\n=", max_size=8))
def test_csv_text_reads_back(words):
    assert parsed([{"h": f"x{words}"}]) == [["h"], [f"x{words}"]]


@pytest.mark.parametrize(
    ("text", "source"),
    [
        ("a_b & 5% #1 $x$", r"a\_b \& 5\% \#1 \$x\$"),
        (r"\input{x}", r"\textbackslash{}input\{x\}"),
        ("~^^M", r"\textasciitilde{}\textasciicircum{}\textasciicircum{}M"),
        ("[-0.5, 1e-05] a-1", r"{[}\ensuremath{-}0.5, 1e-05{]} a-1"),
        ("*--only\n\nx", r"{*}-\kern0pt{}-only x"),
        ("α≠猫", r"\ensuremath{\alpha}\ensuremath{\neq}{\ifdefined\Umathchar 猫\else[U+732B]\fi}"),
        ("≤ δ", r"\ensuremath{\leq} \ensuremath{\delta}"),
    ],
)
def test_text_is_never_latex(text, source):
    assert latex.escape(text) == source


def test_every_symbol_of_our_own_has_a_latex_command():
    sources = set(Path(latex.__file__).parents[1].rglob("*.py")) - {Path(latex.__file__)}
    symbols = {char for file in sources for char in file.read_text(encoding="utf-8")}
    assert [char for char in symbols if not latex.escape(char).isascii()] == []


@pytest.mark.usefixtures("no_drawing")
class TestFiles:
    def test_csv_holds_the_unrounded_values_one_to_a_cell(self, tmp_path):
        folder = Folder(tmp_path).complete(lambda p: outcome(100 + p.seed, episodes=300))
        summary, tables = folder.report()[0], folder.tables()
        agent, row = summary["profiles"][0]["agents"]["player_0"], tables["agents-hunt"][0]
        assert [float(row[f"Corrected: {end}"]) for end in ("low", "high")] == agent["corrected"]
        assert (row["Successes: count"], row["Successes: of"]) == ("100", "300")
        assert (row["Threshold: comparator"], row["Threshold: value"]) == (">=", "0.5")
        assert float(tables["arms-hunt"][0]["Minimum: min"]) == 1 / 3
        assert tables["comparisons-hunt"][0]["Comparison: against"] == "no_cer"
        prose = ("objectives", "changes", "settings")
        measured = [rows for name, rows in tables.items() if not name.startswith(prose)]
        cells = {cell for rows in measured for row in rows for cell in row.values()}
        assert all(re.fullmatch(r"[-+.\de]*|[A-Za-z_ ]+\d?|>=", cell) for cell in cells)

    @pytest.mark.parametrize("seeds", [3, 16])
    def test_each_format_has_every_table(self, tmp_path, seeds):
        folder = Folder(tmp_path, seeds=list(range(seeds)))
        folder.complete(lambda p: cer_wins(p) if p.seed or p.variant == "cer" else None)
        folder.fail("full/hunt/ippo/no_cer/seed_0", "=BAD_REASON " + "x" * 400)
        report = write_report(folder.paths.root, "latex", "csv")
        tables = [b for b in report.markdown.read_text().split("\n\n") if b.startswith("|")]
        sizes = [len(table.splitlines()) - 1 for table in tables]
        files = [file for file in report.exports["csv"] if file.parent.name == "tables"]
        assert [len(file.read_text().splitlines()) for file in files] == sizes
        *fragments, article = (f.read_text() for f in report.exports["latex"] if f.suffix == ".tex")
        assert [fragment.count(" \\\\\n") for fragment in fragments] == sizes
        assert ("longtable" in "".join(fragments)) == (seeds == 16)
        assert r"=BAD\_REASON" in article
        assert folder.tables()["attempts"][0]["Reason"] == "'=BAD_REASON " + "x" * 400

    def test_later_reports_keep_exports_current_until_they_are_deleted(self, tmp_path):
        folder = Folder(tmp_path, tasks={"a": task(), "b": task()}).complete(cer_wins)
        tables = folder.paths.root / "tables"
        assert write_report(folder.paths.root).exports == {} and not tables.exists()
        write_report(folder.paths.root, "csv")
        (tables / "mine.csv").touch()
        folder.amend(tasks={"a": task(0.125)})
        write_report(folder.paths.root)
        assert "0.125" in (tables / "agents-a.csv").read_text()
        assert (tables / "mine.csv").exists() and not list(tables.glob("*-b.csv"))
        shutil.rmtree(tables)
        assert write_report(folder.paths.root).exports == {} and not tables.exists()

    def test_a_list_of_exports_cannot_remove_other_files(self, tmp_path):
        folder = Folder(tmp_path).complete(cer_wins)
        listed = {"format_version": 1, "files": {"csv": ["study.json", "../study.yaml"]}}
        (folder.paths.root / "exports.json").write_text(json.dumps(listed))
        write_report(folder.paths.root)
        assert folder.manifest.exists() and folder.paths.study.exists()

    @pytest.mark.parametrize("damage", [None, [], 3, [1], {"csv": None}, {"csv": [[]]}])
    def test_damaged_lists_of_files_name_nothing(self, tmp_path, damage):
        root = Folder(tmp_path, seeds=[0]).complete(cer_wins).paths.root
        record = {"format_version": 1} | dict.fromkeys(("files", "due", "plots"), damage)
        for act in (discard_report, write_report):
            for name in ("exports.json", "summary.json"):
                (root / name).write_text(json.dumps(record))
            act(root)
            assert (root / "summary.md").exists() == (act is write_report)

    def test_the_users_files_with_our_names_stay(self, tmp_path):
        root = Folder(tmp_path, seeds=[0]).complete(cer_wins).paths.root
        theirs = [root / "exports.json", root / "verify"]
        for path in theirs:
            path.write_text('{"mine": 1}')
        write_report(root)
        discard_report(root)
        assert [path.read_text() for path in theirs] == ['{"mine": 1}'] * 2

    def test_the_command_says_where_files_went_and_refuses_other_formats(self, tmp_path, capsys):
        root = Folder(tmp_path).complete(cer_wins).paths.root
        assert run(root, "--format", "csv", "--format", "pdf") == 0
        assert f"As pdf: 2 files in {root / 'plots'}" in capsys.readouterr().out
        assert run(root, "--format", "word") == 2
        with pytest.raises(InputError, match="Did you mean 'latex'"):
            write_report(root, "latx")


def test_latex_comes_with_vector_plots_and_compiles_where_there_is_an_engine(tmp_path):
    folder = Folder(tmp_path, tasks={"hunt_1.5": task()}, seeds=[0, 1], name="a_b")
    folder.complete(lambda p: cer_wins(p) if p.seed or p.variant == "cer" else None)
    folder.fail("full/hunt_1.5/ippo/no_cer/seed_0", r"[*] \end{document} ^^5c & 100% {é} `<|>` ~#$")
    root = folder.paths.root
    assert run(root, "--format", "latex") == 0
    included = re.findall(r"\\includegraphics\[.*\]\{(.*)\}", (root / "summary.tex").read_text())
    assert included == ["plots/curves-hunt_1.5.pdf", "plots/differences-hunt_1.5.pdf"]
    for file in included:
        content = (root / file).read_bytes()
        assert content.startswith(b"%PDF") and b"/Type3" not in content
    if engine := shutil.which("pdflatex"):
        command = [engine, "-halt-on-error", "-interaction=nonstopmode", "summary.tex"]
        subprocess.run(command, cwd=root, check=True, capture_output=True)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_any_text_compiles(tmp_path):
    codes = (*range(0x500), *range(0x2000, 0x2300), *map(ord, "✓猫🙂\udce9"))
    text = "".join(map(chr, codes))
    pieces = [text[at : at + 20] for at in range(0, len(text), 20)]
    blocks = [Heading(1, "猫 α"), *pieces, Table("t", [{"猫": piece} for piece in pieces])]
    (tmp_path / "summary.tex").write_bytes(dict(latex.files(blocks))["summary.tex"])
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "summary.tex"]
    ended = subprocess.run(command, cwd=tmp_path, capture_output=True)
    assert ended.returncode == 0, ended.stdout[-600:]
