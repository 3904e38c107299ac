"""What a profile really used decides whether a run goes on, and what is pooled."""

import json
import os
import shutil

import pytest
from studyctl.spec.records import read_folder
from support.control import full, is_alive, own_task, wait_until

pytestmark = pytest.mark.slow

GAME = '''
    """Reads from everywhere."""
    import json, pathlib, sys
    sys.path.insert(0, str(pathlib.Path(__file__).parents[1] / "lib"))
    import arena, far

    def odds(native=None):
        import runpy
        maps = sum(float(path.read_text()) for path in pathlib.Path("maps").glob("*.txt"))
        try:
            extra = float(open("override").read())
        except FileNotFoundError:
            extra = 0
        extra += pathlib.Path("optional").exists()
        script = runpy.run_path("script.py")["P"]
        return json.load(open("odds.json"))["p"] + far.P + arena.P + maps + extra + script
'''


def install_arena(project, version, p=1, local=False):
    site = project.toy / "site-packages"
    shutil.rmtree(site, ignore_errors=True)
    info = f"{site}/arena-{version}.dist-info"
    project.file(site / "arena/__init__.py", f"P = {p}")
    project.file(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: Arena\nVersion: {version}\n")
    project.file(f"{info}/RECORD", f"arena/__init__.py,sha256={p},5\n")
    if local:
        project.file(f"{info}/direct_url.json", "{}")
    project.env["PYTHONPATH"] = os.pathsep.join((str(project.site), str(site)))


@pytest.fixture
def half_run(project):
    """Seed 1 has finished, and seed 2 has not started."""
    install_arena(project, "1.0", local=True)
    for name, text in {
        "game.py": GAME,
        "../lib/far.py": "P = 1",
        "odds.json": '{"p": 1}',
        "maps/a.txt": "1",
        "script.py": "P = 1",
        "model.xml": "<a/>",
    }.items():
        project.file(name, text)
    project.write(tasks={"hunt": own_task(native="model.xml")})
    project.cli("run", "--only", "seed=1")
    return project


def test_every_way_of_reading_is_recorded_and_a_change_is_named(half_run):
    edits = {
        "odds.json": ('{"p": 2}', "file odds.json"),
        "../lib/far.py": ("P = 2", "module far (../lib/far.py)"),
        "maps/b.txt": ("1", "listing maps/*.txt"),
        "override": ("1", "file override"),
        "optional": ("", "file optional"),
        "script.py": ("P = 2", "file script.py"),
        "model.xml": ("<b/>", "file model.xml"),
    }
    for name, (text, _) in edits.items():
        half_run.file(name, text)
    install_arena(half_run, "2.0")
    refusal = half_run.cli("run", status=2)
    assert [named for _, named in edits.values() if named not in refusal] == []
    assert "package arena from 1.0, build " in refusal and "studyctl reproduce" in refusal
    assert half_run.starts() == [full(1)]


def test_a_package_rebuilt_under_its_old_version_is_a_change(half_run):
    install_arena(half_run, "1.0", p=2, local=True)
    assert "Changed: package arena from 1.0, build " in half_run.cli("run", status=2)


def test_an_installed_environments_own_files_count_wherever_it_is_installed(project):
    code = "import pathlib\ndef odds(): return (pathlib.Path(__file__).parent / 'p').read_text()"
    project.write(seeds=[1], tasks={"hunt": own_task("arena:odds")})
    for venv, p, status in (("one", "1", 0), ("other", "1", 0), ("other", "2", 2)):
        site = project.toy / venv / "site-packages"
        project.file(site / "arena/__init__.py", code)
        project.file(site / "arena/p", p)
        project.env["PYTHONPATH"] = os.pathsep.join((str(project.site), str(site)))
        output = project.cli("run", status=status)
    assert "Changed: file site-packages/arena/p." in output


def test_what_decides_no_result_stops_nothing(half_run):
    package = half_run.own_package()
    install_arena(half_run, "1.0", local=True)
    half_run.file("game.py", GAME.replace("Reads from everywhere.", "Another docstring."))
    for name in ("analysis.py", "maps/notes.md", "notes.json"):
        half_run.file(name, "1")
    for name in (
        "runtime/cmr/rejection.py",
        "spec/kinds/cmr/method.py",
        "runtime/control/workers/worker.py",
    ):
        (package / name).write_text("UNUSED = 1\n" + (package / name).read_text())
    half_run.cli("run")
    assert half_run.statuses() == ["completed"] * 2 and not read_folder(half_run.out).amendments


def test_a_project_that_moved_with_its_library_goes_on_and_a_copy_is_judged_by_itself(half_run):
    for part in ("project", "lib"):
        shutil.copytree(half_run.root.parent / part, half_run.toy / "copy" / part)
    half_run.file("../lib/far.py", "P = 2")
    assert "module far" in half_run.cli("run", status=2)
    half_run.root = half_run.toy / "copy/project"
    assert "2 of 2 completed" in half_run.cli("run")


def test_another_checkout_on_the_path_is_a_change(project):
    project.write(tasks={"hunt": own_task("elsewhere:odds")})
    for name, seed, status in (("first", 1, 0), ("second", 2, 2)):
        project.file(project.toy / name / "elsewhere.py", f"def odds(): return {name!r}")
        project.env["PYTHONPATH"] = os.pathsep.join((str(project.site), str(project.toy / name)))
        output = project.cli("run", "--only", f"seed={seed}", status=status)
    assert "Changed: module elsewhere." in output


def test_logs_temporaries_and_declared_scratch_files_are_no_inputs(project):
    game = """
        import os, subprocess

        def odds():
            with open("log.txt", "a") as log:
                log.write("again")
            subprocess.run("date +%N > stamp; date +%N > passing", shell=True)
            text = open("log.txt").read() + open("stamp").read() + open("passing").read()
            os.remove("passing")
    """
    project.file("game.py", game)
    project.write(tasks={"hunt": own_task()})
    project.cli("run", "--only", "seed=1")
    project.file("stamp", "by another process")
    refusal = project.cli("run", status=2)
    assert "Changed: file stamp.\n" in refusal and "execution.scratch_files" in refusal
    project.write(tasks={"hunt": own_task()}, execution={"scratch_files": ["st*"]})
    assert "2 of 2 completed" in project.cli("run")


@pytest.mark.parametrize("jobs", ["the same worker", "a new worker"])
def test_a_file_edited_in_mid_run_stops_it_and_fails_nothing(project, jobs):
    project.file("game.py", "def odds(): return open('odds.txt').read()")
    project.file("odds.txt", "1")
    memory = {"worker_memory_mib": 1} if jobs == "a new worker" else {}
    project.write(tasks={"hunt": own_task()}, execution={"scratch_files": ["../toy/*"], **memory})
    project.fault(1, "hold")
    controller = project.start("run", "--jobs", "1")
    project.wait_for_hold()
    project.file("odds.txt", "2")
    project.fault(1, None)
    assert "file odds.txt changed since the study" in project.finish(controller, 2)
    assert project.statuses() == ["completed", "pending"]
    project.file("odds.txt", "1")
    project.cli("run")
    assert not read_folder(project.out).amendments


def test_an_orphaned_worker_writes_nothing_into_a_recreated_folder(project):
    project.file("game.py", "def odds(): return 'old'")
    project.write(seeds=[1], tasks={"hunt": own_task()})
    project.fault(1, "hold")
    controller = project.start("run")
    orphan = project.wait_for_hold()
    controller.kill()
    shutil.rmtree(project.out)
    project.file("game.py", "def odds(): return 'the new one'")
    project.env["TOY_DIR"] = str(project.root)
    project.cli("run")
    before = {path: path.read_bytes() for path in project.out.rglob("*") if path.is_file()}
    project.fault(1, None)
    wait_until(lambda: not is_alive(orphan))
    assert {path: path.read_bytes() for path in project.out.rglob("*") if path.is_file()} == before
    assert project.state(full(1)).outcome["played"] == "the new one"


def test_a_result_made_with_other_code_is_never_pooled(project):
    project.write(seeds=[1, 2, 3], tasks={"hunt": own_task()})
    for folder, value in (("other", 10), ("out", 1)):
        project.file("game.py", f"def odds(): return {value}")
        project.cli("run", "--output", folder)
    shutil.rmtree(project.out / full(1))
    shutil.copytree(project.root / "other" / full(1), project.out / full(1))

    assert project.statuses() == ["pending", "completed", "completed"]
    status = project.cli("status")
    assert "2 of 3 completed" in status and f"(module game (game.py)): {full(1)}" in status
    assert "holds 1 profile made with other settings or code" in project.cli("run", status=2)


def test_one_tasks_module_never_shares_a_process_with_anothers(project):
    project.file("loud.py", "import os, sys\nsys.loud = os.environ['LOUD'] = '1'\nodds = int")
    project.file(
        "game.py", "import os, sys\ndef odds(): return [hasattr(sys, 'loud'), 'LOUD' in os.environ]"
    )
    project.write(tasks={"noisy": own_task("loud:odds"), "hunt": own_task()})
    project.cli("run", "--jobs", "1")
    assert project.state(full(2)).outcome["played"] == [False, False]
    used = json.loads((project.out / full(2) / "metadata.json").read_text())["fingerprint"]
    assert (
        "module game" in used["values"]["source"] and "module loud" not in used["values"]["source"]
    )
    project.file("loud.py", "odds = float")
    assert "holds 2 profiles made with" in project.cli("run", status=2)


CACHED = """
    import os
    def odds():
        if not os.path.exists("cache") or os.path.getmtime("cache") < os.path.getmtime("p"):
            text = open("p").read()
            open("cache", "w").write(text)
        return open("cache").read()
"""
SAVED_BACK = "def odds():\n p = open('p').read().strip()\n open('p', 'w').write(p)"
LATEST = "import glob\ndef odds(): return open(max(glob.glob('data/*/p'))).read()"
HIDDEN = "import sys\nsys.path.append('lib')\nimport far\nodds = int"
OPTIONAL = "try: import local\nexcept ImportError: pass\nodds = int"
RESOLVED = "import pathlib\ndef odds(): return pathlib.Path('link/p').resolve().read_text()"
MATCHED = "import pathlib\ndef odds(): return len(list(pathlib.Path('data').glob('*.txt')))"
LISTED = "import os\ndef odds(): return len(os.listdir('empty'))"


@pytest.mark.parametrize(
    ("game", "edit", "named"),
    [
        (CACHED, "p", "file cache"),
        (SAVED_BACK, "p", "file p"),
        (LATEST, "data/v2/p", "listing data/*/"),
        (HIDDEN, "far.py", "module far"),
        (OPTIONAL, "local.py", "module local"),
        (RESOLVED, "data/v1/p", "file link/p"),
        (MATCHED, "data/first.txt", "listing data/*.txt"),
        (LISTED, "empty/first", "listing empty/*"),
    ],
    ids=[
        "behind a cache",
        "saved back",
        "a later version",
        "a hidden module",
        "a module that was missing",
        "a link",
        "a first match",
        "a first file",
    ],
)
def test_an_edit_that_acts_by_a_detour_is_named_and_can_be_superseded(project, game, edit, named):
    for name, text in {"game.py": game, "p": "1\n", "data/v1/p": "1", "lib/far.py": "1"}.items():
        project.file(name, text)
    (project.root / "empty").mkdir()
    (project.root / "link").symlink_to("data/v1")
    project.env["TOY_CHECK"] = "1"  # so that the cache is there before any worker
    project.write(tasks={"hunt": own_task()})
    project.cli("run", "--only", "seed=1")
    os.utime(project.file(edit, "9"), (2**31, 2**31))
    for _ in range(2):  # a worker may be the first to find it
        assert named in (refusal := project.cli("run", status=2))
    assert "--supersede" in refusal and project.statuses() == ["completed", "pending"]
    assert "2 of 2 completed" in project.cli("run", "--supersede", "--jobs", "1")


def test_an_environment_may_keep_logs_and_work_with_other_programs(project):
    game = """
        import os, sqlite3, subprocess, tempfile

        def odds(log):
            os.makedirs("out/logs", exist_ok=True)
            for name in (log, "out/logs/more"):
                open(name, "a").write("again")
            with sqlite3.connect("log.db") as database:
                database.execute("create table if not exists episodes (n)")
                database.execute("insert into episodes values (1)")
            folder = tempfile.mkdtemp(dir=".")
            subprocess.run("date +%N > map", shell=True, cwd=folder)
            subprocess.run(["sh", "-c", 'date +%N > "$0"', "answer"])
            open(f"{folder}/map").read() + open("answer").read()
    """
    project.file("game.py", game)
    project.env["TOY_CHECK"] = "1"
    tasks = {name: own_task(log="episodes.log") for name in ("hunt", "other")}
    project.write(tasks=tasks, seeds=[1, 2, 3])
    project.cli("run", "--only", "seed=1,2", "--jobs", "1")
    for folder in project.root.glob("tmp*"):
        shutil.rmtree(folder)
    assert "6 of 6 completed" in project.cli("run", "--jobs", "1")
