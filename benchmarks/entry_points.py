"""Times the Python entry points on a small and a large input, each in a fresh process.

Run: python benchmarks/entry_points.py DIR, where DIR is the finished CER study.
"""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from commands import STUDIES, synthetic_manifest
from harness import ROOT, isolated, timed
from studyctl.runtime import load_policy
from studyctl.spec import compile_ltlf, load_study
from studyctl.spec.chats import read_twins
from tabulate import tabulate

STEPS = 1000


def play(name: str, *, shielded: bool = False) -> tuple[float, float]:
    """Seconds to build the environment, and then to take random steps in it."""
    from studyctl.runtime.envs import parallel_env
    from studyctl.runtime.shields import shield_env

    def act(agent: str, observation: Any) -> Any:
        mask = observation.get("action_mask") if isinstance(observation, dict) else None
        return env.action_space(agent).sample(mask)

    def build() -> Any:
        return shield_env(parallel_env(name), budget=0.25) if shielded else parallel_env(name)

    def steps() -> None:
        seen, _ = env.reset(seed=0)
        for _ in range(STEPS):
            seen = env.step({agent: act(agent, seen[agent]) for agent in env.agents})[0]
            if not env.agents:
                seen, _ = env.reset()

    building, env = timed(build)
    return building, timed(steps)[0]


def call(function: Callable[[Any], Any], argument: Any) -> tuple[float]:
    return (timed(function, argument)[0],)


def sequence_of_goals(length: int) -> str:
    return "".join(f"F (goal_{step % 4} & X " for step in range(length)) + "true" + ")" * length


def main(study: Path, scratch: Path) -> None:
    cases: dict[str, Callable[[], tuple[float, ...]]] = {}
    for size in ("small", "tenfold"):
        (scratch / size).mkdir()
        manifest = synthetic_manifest(scratch / size, *STUDIES[size])
        cases[f"load_study: {size}"] = partial(call, load_study, manifest)
    for length in (3, 30):
        formula = sequence_of_goals(length)
        cases[f"compile_ltlf: {length} goals in order"] = partial(call, compile_ltlf, formula)
    rows = (ROOT / "manifests/tool-calls/swap.jsonl").read_text("utf-8").splitlines(keepends=True)
    for copies in (1, 100):
        twins = scratch / f"{copies}.jsonl"
        twins.write_text("".join(rows * copies), "utf-8")
        cases[f"read_twins: {len(rows) * copies:,} rows"] = partial(call, read_twins, twins)
    for name in ("stag_hunt", "harvest"):
        profile = study / f"full/{name}/ippo/cer/seed_100"
        cases[f"load_policy: {name}"] = partial(call, load_policy, profile)
        cases[f"parallel_env: {name}"] = partial(play, name)
    for name in ("push", "lake"):
        cases[f"shield_env: {name}"] = partial(play, name, shielded=True)
    table = [(name, *isolated(cases[name])) for name in sorted(cases)]
    print(tabulate(table, ("Call", "CPU seconds", f"{STEPS:,} steps"), "github", floatfmt=".3f"))


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]), Path(scratch))
