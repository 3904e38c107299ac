"""A user's project, and a private copy of the package that runs its study."""

import compileall
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from textwrap import dedent

import pytest
import yaml
from studyctl.spec.records import read_folder
from support import toy_kind

REPOSITORY = Path(__file__).parents[2]
PILOT_SEED = 999


def unavailable(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def install(site, *, toy):
    """Copy the package as a wheel would, so that tests may edit it. See toy_site for `toy`."""
    package, support = site / "studyctl", Path(__file__).parent
    for part in ("spec", "runtime", "cli", "reporting"):
        shutil.copytree(REPOSITORY / part, package / part, ignore=shutil.ignore_patterns("*.pyc"))
    if toy:  # within the package, where they count as its own code
        for name in ("toy_kind.py", "toy_cmr.py"):
            shutil.copy(support / name, package / "runtime/kinds")
        (package / "runtime/late.py").write_text("VALUE = 1\n")
        shutil.copy(support / "toy_site.py", site / "sitecustomize.py")
    compileall.compile_dir(package, quiet=1)
    return site


def manifest(**changes):
    objective = {"formula": "F both_stag", "threshold": 0.5}
    task = {
        "env": "stag_hunt",
        "budget": 1024,
        "objectives": {"player_0": dict(objective), "player_1": dict(objective)},
    }
    return {
        "name": "toy",
        "output": "out",
        "seeds": [1, 2],
        "tasks": {"hunt": task},
        "variants": {"plain": {}},
        "execution": {"checkpoint_every": "0s"},
    } | changes


def with_graphs(steps=500, **changes):
    """A safety study in which two arms share a graph, and the third needs none."""
    learned = {"enabled": True, "graph": "learned", "collect_steps": steps}
    variants = {"a": {"shield": learned}, "b": {"shield": learned | {"condition": "mixture"}}}
    return {
        "kind": "safety",
        "tasks": {"push": {"budget": 1024}},
        "variants": variants | {"plain": {}},
        "control": "plain",
    } | changes


def own_task(env="game:odds", **env_args):
    """The task `hunt`, on a user's environment."""
    return manifest()["tasks"]["hunt"] | {"env": env, "env_args": env_args}


def full(seed, variant="plain"):
    return f"full/hunt/ippo/{variant}/seed_{seed}"


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
    return value


def is_alive(pid):
    """A zombie's other threads may still hold its files, and with them its locks."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        return fields[0] != "Z" or int(fields[17]) > 1
    except (FileNotFoundError, ProcessLookupError):
        return False


class Project:
    def __init__(self, folder, site, name="project"):
        self.root, self.toy, self.site = folder / name, folder / "toy", site
        self.out = self.root / "out"
        self.root.mkdir()
        self.toy.mkdir()
        self.env = os.environ | {"PYTHONPATH": str(site), "TOY_DIR": str(self.toy)}
        # An edit within a second of the last, to a file of the same size, would leave bytecode.
        self.env["PYTHONDONTWRITEBYTECODE"] = "1"
        self.prefix = []
        self._started = []
        self.write()

    def write(self, **changes):
        (self.root / "study.yaml").write_text(yaml.safe_dump(manifest(**changes), sort_keys=False))

    def file(self, name, text):
        (path := self.root / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(dedent(text))
        return path

    def own_package(self):
        """Switch to a copy of the package that this test may edit."""
        self.site = shutil.copytree(self.site, self.toy / "site")
        self.env["PYTHONPATH"] = str(self.site)
        return self.site / "studyctl"

    def git(self, *arguments):
        identity = ("-c", "user.name=test", "-c", "user.email=test@localhost")
        command = ["git", *identity, "-c", "commit.gpgsign=false", *arguments]
        done = subprocess.run(command, cwd=self.root, check=True, capture_output=True, text=True)
        return done.stdout.strip()

    def commit(self):
        self.git("init", "-q")
        self.git("add", ".")
        self.git("commit", "-q", "--allow-empty", "-m", "Change")

    def start(self, *arguments, **options):
        process = subprocess.Popen(
            [*self.prefix, sys.executable, "-m", "studyctl.cli", *arguments],
            cwd=self.root,
            env=self.env,
            text=True,
            start_new_session=True,
            **{"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT} | options,
        )
        self._started.append(process)
        return process

    def finish(self, process, status=0):
        output, _ = process.communicate(timeout=240)
        assert process.returncode == status, output
        assert "Traceback" not in output, output
        return output

    def cli(self, *arguments, status=0):
        return self.finish(self.start(*arguments), status)

    def fault(self, seed, name):
        order = self.toy / f"seed_{seed}"
        order.write_text(name) if name else order.unlink()

    def diary(self, event):
        diary = self.toy / "diary"
        lines = diary.read_text().split("\n")[:-1] if diary.exists() else []
        return [entry for entry in map(json.loads, lines) if entry["event"] == event]

    def starts(self):
        return [entry["id"] for entry in self.diary("start")]

    def steps(self, item):
        return [entry["step"] for entry in self.diary("step") if entry["id"] == item]

    def wait_for_hold(self, count=1):
        wait_until(lambda: len(self.diary("held")) >= count)
        return self.diary("held")[-1]["pid"]

    def ledger(self, event):
        journal = self.out / "ledger.jsonl"
        lines = journal.read_text().split("\n")[:-1] if journal.exists() else []
        return [entry for entry in map(json.loads, lines) if entry["event"] == event]

    def state(self, item):
        return read_folder(self.out).states[item]

    def statuses(self):
        return [state.status for state in read_folder(self.out).states.values()]

    def assert_complete(self):
        """Every profile has the result of an undisturbed run."""
        folder = read_folder(self.out)
        for profile in (*folder.study.pilots, *folder.study.profiles):
            assert folder.states[profile.id].outcome["value"] == toy_kind.expected(profile.seed)

    def assert_each_step_ran_once(self):
        self.assert_complete()
        for item in read_folder(self.out).states:
            assert self.steps(item) == list(range(toy_kind.STEPS))

    def close(self):
        for order in self.toy.glob("seed_*"):
            order.unlink()
        for process in self._started:
            if process.poll() is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.communicate()
