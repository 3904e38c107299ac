"""CPU time and memory of verifying one profile per task of a finished study. Writes nothing.

python benchmarks/verify.py DIR [TASK ...] [--budget STEPS] [--episodes N] [--agent NAME]
                                [--siblings N]
"""

import argparse
from pathlib import Path
from typing import Any

from harness import isolated, peak_mib, timed
from studyctl.runtime.verify.request import TEAM_EPISODES, Request, SiblingRequest
from studyctl.spec.records import read_study
from studyctl.spec.records.paths import StudyPaths
from studyctl.spec.records.verification import Checkpoints, Exact, FromSibling
from tabulate import tabulate


def measure(folder: Path, base: Path, request: Request) -> dict[str, Any]:
    from studyctl.runtime.kinds.temporal import verify
    from studyctl.runtime.saved import SavedProfile

    seconds, findings = timed(lambda: list(verify(SavedProfile(folder, base), request, "0")))
    first, crossed = findings[0], [each for each in findings if isinstance(each, FromSibling)]
    return {
        "method": first.prefix,
        "agents": len(findings) - len(crossed),
        "nodes": first.nodes if isinstance(first, Exact) else None,
        "CPU s": round(seconds, 1),
        "of which cross-play": round(sum(each.seconds for each in crossed), 1),
        "peak MiB": peak_mib(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("tasks", nargs="*")
    parser.add_argument("--budget", type=int, default=51_200, help="of a learned response")
    parser.add_argument("--episodes", type=int, default=1000)
    parser.add_argument("--agent", help="the only one to deviate")
    parser.add_argument("--siblings", type=int, default=0)
    options, rows = parser.parse_args(), []
    paths = StudyPaths(options.folder)
    study, _ = read_study(paths)
    first = {profile.task: profile for profile in reversed(study.profiles)}
    for task in options.tasks or reversed(first):
        profile = first[task]
        agents = (options.agent,) if options.agent else tuple(profile.settings.objectives)
        seeds = sorted(each.seed for each in study.profiles if each.arm_name == profile.arm_name)
        due = Checkpoints(paths).siblings(profile, seeds, options.siblings)
        siblings = SiblingRequest(len(due), TEAM_EPISODES, due, {seed: [*agents] for seed in due})
        request = Request(agents, agents, False, options.budget, options.episodes, False, siblings)
        row = isolated(measure, paths.item(profile.id).root, study.base, request)
        rows.append({"task": task, **row})
    print(tabulate(rows, "keys", "github"))


if __name__ == "__main__":
    main()
