"""Times the commands on finished studies of several sizes, in which every result is made up.

Run: python benchmarks/commands.py [STUDY ...] [--commands COMMAND ...] [--repeats N]
"""

import argparse
import resource
import subprocess
import sys
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import yaml
from studyctl.spec import Profile, load_study
from studyctl.spec.files import json_line
from studyctl.spec.records import write_study
from studyctl.spec.records.amendments import History
from studyctl.spec.records.fingerprints import Fingerprinter
from studyctl.spec.records.paths import StudyPaths
from studyctl.spec.records.provenance import LATER_RELEASE, Used, source_id, to_record
from studyctl.spec.records.report_files import EXPORTS_FILE
from studyctl.spec.settings import TemporalSettings
from tabulate import tabulate

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT / "tests"))

from support.reports import CER, outcome, task  # noqa: E402

BINS, EPISODES_PER_BIN = 50, 200
RESULTS = "results"

# Tasks and seeds; each task has five variants.
STUDIES = {
    "small": (1, 2),
    "usual": (8, 4),
    "tenfold": (80, 4),
    "seeds": (100, 20),
    "arms": (2000, 1),
}
COMMANDS = (
    *("validate", "validate --deep", "plan", "status", "cancel", "report"),
    *("report --format csv", "report --format latex", "report --format pdf", "run"),
)


def synthetic_manifest(folder: Path, tasks: int, seeds: int) -> Path:
    modes = ("uncorrected", "corrected", "critic_only")
    variants = {mode: {"cer": CER["cer"] | {"update_mode": mode}} for mode in modes}
    manifest = {
        "output": str(folder / RESULTS),
        "seeds": {"count": seeds},
        "tasks": {f"task_{number}": task(budget=20_000) for number in range(tasks)},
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


def fill(manifest: Path) -> int:
    """Give every profile a result, and return their number."""
    study, random = load_study(manifest), np.random.default_rng(0)
    paths = StudyPaths(study.output)
    write_study(paths, study, History())
    fingerprint, used = Fingerprinter(), {"release": Used(LATER_RELEASE)}
    for profile in study.profiles:
        files = paths.item(profile.id)
        files.root.mkdir(parents=True)
        digests = fingerprint(profile).digests | {"source": source_id(used)}
        stored = {"digests": digests, "values": {"source": to_record(used)}}
        files.metadata.write_bytes(json_line({"fingerprint": stored}))
        record = {"id": profile.id, "digests": digests, "outcome": made_up_outcome(profile, random)}
        files.result.write_bytes(json_line(record))
    return len(study.profiles)


def cpu_seconds(*arguments: str, folder: Path) -> float:
    """Of one call, with its start-up and any processes that it starts."""

    def used() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    # Or a report would also bring the formats of earlier calls up to date.
    (folder / RESULTS / EXPORTS_FILE).unlink(missing_ok=True)
    before = used()
    call = [sys.executable, "-m", "studyctl.cli", *arguments]
    subprocess.run(call, check=True, cwd=folder, stdout=subprocess.DEVNULL)
    return used() - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", metavar="STUDY", help=", ".join(STUDIES))
    parser.add_argument("--commands", nargs="+", default=COMMANDS)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    columns = {"Command": options.commands}
    for study in options.studies or ("small", "usual", "tenfold"):
        with TemporaryDirectory() as name:
            folder = Path(name)
            profiles = fill(synthetic_manifest(folder, *STUDIES[study]))
            columns[f"{study}: {profiles:,}"] = [
                median(cpu_seconds(*command.split(), folder=folder) for _ in range(options.repeats))
                for command in options.commands
            ]
    print(tabulate(columns, "keys", "github", floatfmt=".2f"))
    print(f"\nCPU seconds by number of profiles, as medians of {options.repeats}.")


if __name__ == "__main__":
    main()
