"""Training rate and compilation on other libraries' environments, beside a peer's own learner.

python benchmarks/libraries.py [CASE ...] [--jaxmarl CHECKOUT | --alone] [--repeats 3]

Each case takes its peer's configuration, on both sides. Every figure is the median of CPU seconds
in fresh processes, on one core and with no cache. The two sides take turns.
"""

import argparse
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import peer_jaxmarl
import peer_rejax
import peer_sb3
from harness import ROOT, isolated, timed
from studyctl.spec import load_study
from studyctl.spec.profile import Profile
from tabulate import tabulate

OTHER_ARMS = [(1e-4, 0.01), (1e-3, 0.01), (2.5e-4, 0.0), (5e-4, 0.03)]  # lr, entropy

Peer = Callable[[Profile, int], tuple[float, float]]  # its seconds of compiling and of training


class Case(NamedTuple):
    manifest: str
    steps: int
    peer: Peer
    task: str = "spread"
    env_id: str | None = None  # in place of the manifest's


def cases(checkout: Path) -> dict[str, Case]:
    jaxmarl = partial(peer_jaxmarl.seconds, checkout)
    ippo, mappo = (f"examples/baselines/spread_{name}.yaml" for name in ("ippo", "mappo"))
    cartpole = "benchmarks/cartpole.yaml"
    return {
        "spread": Case(ippo, 204_800, jaxmarl),
        "reference": Case(ippo, 204_800, jaxmarl, env_id="MPE_simple_reference_v3"),
        "recurrent": Case(mappo, 20_480, jaxmarl),
        "gymnax": Case(cartpole, 500_000, peer_rejax.seconds, "rejax"),
        "sb3": Case(cartpole, 20_480, peer_sb3.seconds, "sb3"),
        "sb3_zoo": Case(cartpole, 20_480, peer_sb3.seconds, "sb3_zoo"),
    }


def changed(profile: Profile, **settings: Any) -> Profile:
    return replace(profile, settings=profile.settings.model_copy(update=settings))


def arms_of(case: Case) -> list[Profile]:
    """The case's profile, and four more that differ from it in their rate and entropy weight."""
    profile = next(p for p in load_study(ROOT / case.manifest).profiles if p.task == case.task)
    if case.env_id:
        profile = changed(profile, env_args={"env_id": case.env_id})
    vary = profile.settings.training.model_copy
    others = (vary(update={"lr": lr, "entropy_weight": weight}) for lr, weight in OTHER_ARMS)
    return [profile, *(changed(profile, training=training) for training in others)]


def measure(profiles: Sequence[Profile], steps: int) -> dict[str, float]:
    """Compilation includes tracing, and the one update or episode that brings it about."""
    from studyctl.runtime.kinds import agents, rl
    from studyctl.runtime.training.evaluation import evaluate

    import_module(profiles[0].settings.env.partition(":")[0])  # its import is no part of compiling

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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"of {', '.join(cases(ROOT))}; by default all")
    parser.add_argument("--jaxmarl", type=Path, help="a checkout, for its training scripts")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--alone", action="store_true", help="leave the peers out")
    options, table = parser.parse_args(), {}
    known = cases(options.jaxmarl)
    names = options.cases or list(known)
    if unknown := set(names) - set(known):
        parser.error(f"unknown case: {', '.join(unknown)}")
    if not (options.jaxmarl or options.alone) and any(known[n].task == "spread" for n in names):
        parser.error("the cases of MPE need --jaxmarl or --alone")
    for name in names:
        case, runs = known[name], []
        arms = arms_of(case)
        for _ in range(options.repeats):
            runs.append(isolated(measure, arms, case.steps))
            if not options.alone:
                compiling, training = isolated(case.peer, arms[0], case.steps)
                runs[-1] |= {"peer's steps/CPU-s": case.steps / training}
                runs[-1] |= {"peer's compiling, s": compiling}
        row = {figure: median(run[figure] for run in runs) for figure in runs[0]}
        if not options.alone:
            row["ratio of rates"] = row["steps/CPU-s"] / row["peer's steps/CPU-s"]
        table |= {"": list(row), name: list(row.values())}
    print(tabulate(table, "keys", "github", floatfmt=",.2f"))


if __name__ == "__main__":
    main()
