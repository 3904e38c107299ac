"""The overhead of a study: `studyctl run` on trivial custom profiles, with its report.

python benchmarks/custom.py [PROFILES ...]
"""

import resource
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

EXPERIMENT = """\
import random

def main(seed, shift):
    return {"score": random.Random(f"{seed} {shift}").random() * 0.9 + shift}
"""
MANIFEST = """\
kind: custom
seeds: {count: %d}
tasks:
  trivial:
    function: trivial:main
    params: {shift: 0.0}
    metrics: {score: {better: higher, range: [0, 1]}}
variants: {base: {}, shifted: {params: {shift: 0.05}}}
varies: [params.shift]
control: base
"""


def write_study(folder: Path, profiles: int) -> None:
    (folder / "trivial.py").write_text(EXPERIMENT)
    (folder / "study.yaml").write_text(MANIFEST % (profiles // 2))


def timed(folder: Path, *arguments: str) -> str:
    """The wall time of a command, and the CPU time of it and its workers."""
    before, began = resource.getrusage(resource.RUSAGE_CHILDREN), time.monotonic()
    command = [sys.executable, "-m", "studyctl.cli", *arguments]
    subprocess.run(command, cwd=folder, stdout=subprocess.DEVNULL, check=True)
    wall, after = time.monotonic() - began, resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return f"{wall:.1f} s ({cpu:.1f} s CPU)"


if __name__ == "__main__":
    for profiles in map(int, sys.argv[1:] or (2_500, 10_000)):
        with TemporaryDirectory() as name:
            write_study(folder := Path(name), profiles)
            first, again = (timed(folder, "run", "--jobs", "2") for _ in range(2))
            report = timed(folder, "report")
        print(f"{profiles:,} profiles: run {first}, run again {again}, report {report}")
