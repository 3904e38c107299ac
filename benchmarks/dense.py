"""Training rate and compilation on JaxMARL's own environments, and compilation of five arms.

python benchmarks/dense.py [ENV_ID ...] [--jaxmarl CHECKOUT] [--updates 100] [--repeats 3]

The settings are those of examples/baselines/spread_ippo.yaml. Every figure is the median of CPU
seconds in fresh processes, on one core and with no cache. The two sides take turns.
"""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Any

from harness import ROOT, isolated, timed
from studyctl.spec import load_study
from studyctl.spec.profile import Profile
from tabulate import tabulate

ARMS = [(2.5e-4, 0.01), (1e-4, 0.01), (1e-3, 0.01), (2.5e-4, 0.0), (5e-4, 0.03)]  # lr, entropy


def changed(profile: Profile, **settings: Any) -> Profile:
    return replace(profile, settings=profile.settings.model_copy(update=settings))


def measure(profiles: Sequence[Profile], steps: int) -> dict[str, float]:
    """Compilation includes tracing, and the one update or episode that brings it about."""
    import jaxmarl  # noqa: F401  # its import is no part of compiling
    from studyctl.runtime.kinds import agents, rl
    from studyctl.runtime.training.evaluation import evaluate

    def train(profile: Profile, steps: int) -> Any:
        setup = rl.setup(profile, ROOT)
        arguments = agents.run_arguments(replace(profile, steps=steps), setup)
        return setup.trainer.train(setup.initial_state(), None, **arguments).state

    def play(profile: Profile, state: Any) -> None:
        trainer = rl.setup(profile, ROOT).trainer
        evaluate(trainer.collector, trainer.policies(state.learners), profile.seed, 1)

    totals, seconds = [], []
    for profile in profiles:
        training, state = timed(train, profile, 1)
        seconds.append(training)
        totals.append(training + timed(play, profile, state)[0])
    return {
        "steps/CPU-s": steps / timed(train, profiles[0], steps)[0],
        "compiling training, s": seconds[0],
        "with evaluation, s": totals[0],
        "five arms, s": sum(totals),
    }


def measure_peer(checkout: Path, profile: Profile, steps: int) -> dict[str, float]:
    """The script has no evaluation. Its rate is the best of XLA's default options and ours."""
    import jax
    from peer_jaxmarl import load_script, lowered_training
    from studyctl.runtime.training.program import Workload, compiler_options

    load_script(checkout)  # its imports are no part of compiling
    key = jax.random.key(profile.seed)
    tracing, lowered = timed(lowered_training, checkout, profile, steps, key)
    compiling, default = timed(lowered.compile)
    ours = compiler_options(Workload(learns=True, large_products=True))
    programs = default, lowered.compile(ours)
    seconds = min(timed(lambda each=each: jax.block_until_ready(each(key)))[0] for each in programs)
    return {"JaxMARL steps/CPU-s": steps / seconds, "JaxMARL compiling, s": tracing + compiling}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("envs", nargs="*", default=["MPE_simple_spread_v3"])
    parser.add_argument("--jaxmarl", type=Path, help="a JaxMARL checkout to measure as well")
    parser.add_argument("--updates", type=int, default=100)
    parser.add_argument("--repeats", type=int, default=3)
    options, table = parser.parse_args(), {}
    example = load_study(ROOT / "examples/baselines/spread_ippo.yaml").profiles[0]
    training = example.settings.training
    steps = options.updates * training.num_envs * training.rollout_steps
    for env in options.envs:
        profile, runs = changed(example, env_args={"env_id": env}), []
        arms = [
            changed(profile, training=training.model_copy(update={"lr": lr, "entropy_weight": w}))
            for lr, w in ARMS
        ]
        for _ in range(options.repeats):
            runs.append(isolated(measure, arms, steps))
            if options.jaxmarl:
                runs[-1] |= isolated(measure_peer, options.jaxmarl, profile, steps)
        row = {name: median(run[name] for run in runs) for name in runs[0]}
        if options.jaxmarl:
            row["ratio of rates"] = row["steps/CPU-s"] / row["JaxMARL steps/CPU-s"]
            row["ratio of compiling"] = row["compiling training, s"] / row["JaxMARL compiling, s"]
        table |= {"": list(row), env: list(row.values())}
    print(tabulate(table, "keys", "github", floatfmt=",.2f"))


if __name__ == "__main__":
    main()
