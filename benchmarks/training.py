"""Training, evaluation, compilation and memory for every task of the CER study.

python benchmarks/training.py [TASK ...] [--jaxmarl CHECKOUT] [--share 0.1] [--variants no_cer cer]
"""

import argparse
from pathlib import Path
from statistics import geometric_mean
from time import perf_counter
from typing import Any

from harness import ROOT, ippo_profiles, isolated, peak_mib, timed
from studyctl.spec.profile import Profile
from tabulate import tabulate


def measure(profile: Profile, steps: int) -> dict[str, Any]:
    from studyctl.runtime.environment import make_collector
    from studyctl.runtime.training.evaluation import evaluate
    from studyctl.runtime.training.loop import Trainer
    from studyctl.runtime.training.program import Program

    settings, seed = profile.settings, profile.seed
    trainer = Trainer(make_collector(settings, ROOT))

    def run(steps: int) -> Any:
        state, every = trainer.initial_state(seed), settings.diagnostics_interval
        return trainer.train(state, None, seed=seed, steps=steps, probe_interval=every).state

    def evaluated(state: Any, episodes: int) -> float:
        policies = trainer.policies(state.learners)
        return timed(evaluate, trainer.collector, policies, seed, episodes)[0]

    evaluated(run(1), 1)
    started = perf_counter()
    seconds, state = timed(run, steps)
    wall = perf_counter() - started
    return {
        "steps/CPU-s": round(steps / seconds),
        "steps/s": round(steps / wall),
        "evaluation s": round(evaluated(state, settings.episodes), 2),
        "compilation s": round(Program.compile_seconds, 1),
        "peak MiB": peak_mib(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(ippo_profiles("cer")))
    parser.add_argument("--variants", nargs="+", default=["no_cer", "cer"])
    parser.add_argument("--share", type=float, default=0.1, help="of each task's budget to train")
    parser.add_argument("--jaxmarl", type=Path, help="a JaxMARL checkout to measure as well")
    options, rows = parser.parse_args(), []
    for task in options.tasks:
        for variant in options.variants:
            profile = ippo_profiles(variant)[task]
            batch = profile.settings.training.num_envs * profile.settings.training.rollout_steps
            steps = batch * max(1, round(options.share * profile.steps / batch))
            row = {"task": task, "variant": variant, **isolated(measure, profile, steps)}
            if options.jaxmarl and variant == "no_cer":
                from peer_jaxmarl import measure_peer

                row |= isolated(measure_peer, options.jaxmarl, profile, steps)
                fastest = max(row["JaxMARL"], row["JaxMARL, our XLA options"])
                row["ratio"] = round(row["steps/CPU-s"] / fastest, 2)
            print(row, flush=True)
            rows.append(row)
    print(tabulate(rows, "keys", "github"))
    if ratios := [row["ratio"] for row in rows if "ratio" in row]:
        print(f"Against JaxMARL: geometric mean {geometric_mean(ratios):.2f}, least {min(ratios)}")


if __name__ == "__main__":
    main()
