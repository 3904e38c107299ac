"""Times validate, plan, status and report on the CER study and on 10,000 synthetic profiles.

Run: python benchmarks/commands.py
"""

import resource
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import yaml
from studyctl.spec import Profile, load_study
from studyctl.spec.amendments import History
from studyctl.spec.fingerprints import Fingerprinter
from studyctl.spec.paths import StudyPaths
from studyctl.spec.records import json_line, write_study
from studyctl.spec.settings import TemporalSettings
from tabulate import tabulate

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT / "tests"))

from support.reports import CER, outcome, task  # noqa: E402

REPEATS, BINS, EPISODES_PER_BIN = 3, 50, 200


def synthetic_manifest(folder: Path) -> Path:
    """100 tasks, 5 variants and 20 seeds."""
    modes = ("uncorrected", "corrected", "critic_only")
    variants = {mode: {"cer": CER["cer"] | {"update_mode": mode}} for mode in modes}
    manifest = {
        "seeds": {"count": 20},
        "tasks": {f"task_{number}": task(budget=20_000) for number in range(100)},
        "variants": {"plain": {}, "shaped": {"shaping": {"enabled": True}}, **variants},
        "control": "plain",
    }
    path = folder / "synthetic.yaml"
    path.write_text(yaml.safe_dump(manifest, sort_keys=False))
    return path


def made_up_outcome(profile: Profile, random: np.random.Generator) -> dict[str, Any]:
    settings = profile.settings
    assert isinstance(settings, TemporalSettings)
    agents, rate = tuple(settings.objectives), random.uniform(0.2, 1)
    rising = np.linspace(0, rate, BINS)
    curve = {
        "steps": np.linspace(0, profile.steps, BINS + 1, dtype=int)[1:].tolist(),
        "episodes": [EPISODES_PER_BIN] * BINS,
        "successes": {a: random.binomial(EPISODES_PER_BIN, rising).tolist() for a in agents},
    }
    successes = random.binomial(settings.episodes, rate, len(agents)).tolist()
    return outcome(*successes, episodes=settings.episodes, agents=agents, curve=curve)


def fill(manifest: Path, paths: StudyPaths) -> int:
    """Give every profile a result, and return their number."""
    study, random = load_study(manifest), np.random.default_rng(0)
    write_study(paths, study, History())
    fingerprint = Fingerprinter(None)
    for profile in study.profiles:
        files = paths.item(profile.id)
        files.root.mkdir(parents=True)
        digests = fingerprint(profile).digests
        record = {"id": profile.id, "digests": digests, "outcome": made_up_outcome(profile, random)}
        files.result.write_bytes(json_line(record))
    return len(study.profiles)


def seconds(command: str, argument: Path) -> tuple[float, float]:
    """Wall and CPU time of one call, start-up included."""

    def clocks() -> tuple[float, float]:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return time.perf_counter(), usage.ru_utime + usage.ru_stime

    before = clocks()
    call = [sys.executable, "-m", "studyctl.cli", command, str(argument)]
    subprocess.run(call, check=True, capture_output=True)
    after = clocks()
    return after[0] - before[0], after[1] - before[1]


def main() -> None:
    rows = []
    with TemporaryDirectory() as name:
        folder = Path(name)
        for manifest in (ROOT / "manifests/cer-20261012.yaml", synthetic_manifest(folder)):
            results = folder / manifest.stem
            profiles = fill(manifest, StudyPaths(results))
            calls = {"validate": manifest, "plan": manifest, "status": results, "report": results}
            for command, argument in calls.items():
                walls, cpus = zip(
                    *(seconds(command, argument) for _ in range(REPEATS)), strict=True
                )
                rows.append((manifest.stem, profiles, command, median(walls), median(cpus)))
    headers = ("Study", "Profiles", "Command", "Wall seconds", "CPU seconds")
    print(tabulate(rows, headers, "github", floatfmt=".2f", intfmt=","))
    print(f"\nMedians of {REPEATS} calls. Every profile has a made-up result.")


if __name__ == "__main__":
    main()
