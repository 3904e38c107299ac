"""The time that Slurm's default settings take for many short profiles, which only sleep.

python benchmarks/slurm.py FOLDER [--profiles 200] [--seconds 10] [--partition NAME]

Run it on a login node, with a new FOLDER that the compute nodes share.
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path

import yaml

SOURCE = """import time

def main(seed, seconds):
    time.sleep(seconds)
    return {"score": seed}
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--profiles", type=int, default=200)
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--partition")
    options = parser.parse_args()
    task = {"function": "nap:main", "params": {"seconds": options.seconds}}
    manifest = {
        "kind": "custom",
        "output": "out",
        "seeds": {"count": options.profiles},
        "tasks": {"nap": task | {"metrics": {"score": {"better": "higher"}}}},
        "execution": {"executor": "slurm", "slurm": {"partition": options.partition}},
    }
    folder = options.folder
    folder.mkdir(parents=True)
    (folder / "nap.py").write_text(SOURCE)
    (folder / "study.yaml").write_text(yaml.safe_dump(manifest))
    git = ("git", "-c", "user.name=benchmark", "-c", "user.email=benchmark@localhost")
    for command in (("init", "-q"), ("add", "."), ("commit", "-qm", "Plan the study")):
        subprocess.run([*git, *command], cwd=folder, check=True)
    started = time.monotonic()
    run = [sys.executable, "-m", "studyctl.cli", "run", "study.yaml"]
    subprocess.run(run, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    jobs = len(list(folder.glob("out/jobs/*")))
    print(f"{options.profiles} profiles: {time.monotonic() - started:.0f} s, in {jobs} jobs")


if __name__ == "__main__":
    main()
