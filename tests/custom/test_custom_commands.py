import json
import shutil
import sys
import venv

import pytest
from support.control import is_alive, wait_until

pytestmark = pytest.mark.slow

SCRIPT = ["train.py", "{seed}", "{result}"]


def pinned(project):
    return json.loads((project.out / "pinned.json").read_text())["values"]


def test_a_python_script_logs_and_reports_what_it_uses(project):
    project.file("lib/é.py", "SCALE = 2\n")
    project.file("data.txt", "3")
    project.file("named.cfg", "")
    project.file("custom_site/sitecustomize.py", "import builtins\nbuiltins.BONUS = 100\n")
    project.env["PYTHONPATH"] += f":{project.root / 'custom_site'}"
    project.file(
        "train.py",
        r"""
        import json, sys, yaml
        from lib.é import SCALE

        seed, result, log, note, folder, _ = sys.argv[1:]
        assert note == "a b; $(touch hacked) {seed}"
        open(folder + "/model", "w").close()
        with open(log, "w", encoding="utf-8-sig", newline="") as file:
            file.write('{"step": 1, "loss": 5}\r\n\r\n{"step": 2, "loss": 3}')
        score = int(seed) * SCALE + int(open("data.txt").read()) + BONUS
        json.dump({"score": score}, open(result, "w", encoding="utf-8-sig"))
        """,
    )
    command = ["python", *SCRIPT, "{log}", "{note}", "{folder}", "--config=named.cfg"]
    project.write({"command": command, "params": {"note": "a b; $(touch hacked) {seed}"}})
    project.cli("run")
    assert project.scores() == [105, 107]
    assert project.states()[0].outcome["curves"] == {"loss": {"steps": [1, 2], "values": [5, 3]}}
    files = {key for key in pinned(project) if key.startswith("file ")}
    assert files == {f"file {name}" for name in ("train.py", "lib/é.py", "data.txt", "named.cfg")}
    assert "package pyyaml" in pinned(project)
    project.file("lib/é.py", "SCALE = 2  # a comment changes nothing\n")
    assert "Nothing is waiting" in project.cli("run", "--dry-run")
    project.file("lib/é.py", "SCALE = 3\n")
    assert "file lib/é.py" in project.cli("run", status=2)


def test_a_program_and_another_interpreters_packages_are_recorded(project):
    venv.create(project.root / "env", symlinks=True)
    packages = "env/lib/python{}.{}/site-packages".format(*sys.version_info)
    project.file(f"{packages}/gadget/__init__.py", "VALUE = 4\n")
    project.file(f"{packages}/gadget-1.0.dist-info/METADATA", "Name: gadget\nVersion: 1.0\n")
    project.file(f"{packages}/gadget-1.0.dist-info/RECORD", "gadget/__init__.py,,\n")
    project.file("inner.py", "import gadget\nprint('{\"score\": %d}' % gadget.VALUE)\n")
    script = '#!/bin/sh\nenv/bin/python inner.py > "$2"\n'
    project.file("go.sh", script).chmod(0o755)
    project.write({"command": ["./go.sh", "{seed}", "{result}"]}, seeds=[1, 2, 3])
    assert "every seed gave the same numbers" in project.cli("run")
    assert project.scores() == [4, 4, 4]
    assert "file inner.py" in pinned(project)
    project.file("go.sh", script + "true\n")
    shutil.move(*(project.root / f"{packages}/gadget-{n}.0.dist-info" for n in (1, 2)))
    refusal = project.cli("run", status=2)
    assert "program ./go.sh" in refusal
    assert "gadget-1.0.dist-info/METADATA (now missing)" in refusal


def test_each_way_for_a_command_to_fail_has_its_cause(project):
    project.file(
        "go.sh",
        """
        case $1 in
          1) echo "out of ideas" >&2; exit 3;;
          2) ;;
          3) echo '{"score": NaN}' > "$2";;
          4) echo 'score: 1' > "$2";;
          5) kill -9 $$;;
          6) echo 'loss 1' > "$3"; sleep 600;;
          7) echo '{"step": 1, "loss": "low"}' > "$3";;
          8) sleep 600;;
        esac
        """,
    )
    command = ["sh", "go.sh", "{seed}", "{result}", "{log}"]
    project.write({"command": command}, seeds=list(range(1, 9)), execution={"stall_timeout": "3s"})
    project.cli("run", status=1)
    causes = ["status 3. out of ideas", "wrote no file at {result}", "not finite", "not JSON"]
    causes += ["signal 9", "'loss 1' to {log}", "'low' is not one number", "no progress"]
    for state, cause in zip(project.states(), causes, strict=True):
        assert cause in state.reason


def test_a_missing_program_or_script_is_found_before_the_run(project):
    for first, cause in (("no-such-program", "on the PATH"), ("python", "no script train.py")):
        project.write({"command": [first, *SCRIPT]})
        assert cause in project.cli("validate", "--deep", status=2)


def test_cancel_ends_a_commands_descendants(project):
    project.file(
        "train.py",
        """
        import os, subprocess, sys, time

        child = subprocess.Popen(["sleep", "600"], start_new_session=True)
        with open(os.environ["TOY_DIR"] + "/pids", "w") as file:
            print(os.getpid(), child.pid, file=file)
        with open(sys.argv[3], "w") as file:
            print('{"step": 1500, "x": 1}', file=file)
        time.sleep(600)
        """,
    )
    project.write({"command": ["python", *SCRIPT, "{log}"]}, seeds=[1])
    controller = project.start("run")
    wait_until((project.out / "full/t/default/default/seed_1/progress.jsonl").exists)
    assert "at step 1,500" in project.cli("status")
    project.cli("cancel")
    project.finish(controller, status=130)
    pids = (project.toy / "pids").read_text().split()
    wait_until(lambda: not any(map(is_alive, pids)))
    assert project.statuses() == ["pending"]
