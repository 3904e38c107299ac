"""Training on PettingZoo environments: against skrl's IPPO, and with the safe learners.

python benchmarks/python_envs.py    (the comparison is left out unless skrl is installed)
python benchmarks/python_envs.py --push    (only Push, as a share of Stag Hunt's speed)
"""

import argparse
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

from harness import ROOT, ippo_profiles, isolated, timed
from studyctl.spec import load_study
from studyctl.spec.kinds.safety.learners import Cpo, Icpo, Lagrangian
from studyctl.spec.kinds.safety.settings import SafetySettings
from studyctl.spec.kinds.safety.shield import Shield
from studyctl.spec.settings import Training
from tabulate import tabulate

STEPS, COMPILED_STEPS = 10_240, 204_800
ONE_ENVIRONMENT = Training(num_envs=1, rollout_steps=256)
EXAMPLE = ROOT / "examples/simple_spread"
SAFE_ARMS = {
    "ippo": {},
    "ippo_lagrangian": {"learner": Lagrangian()},
    "cpo": {"learner": Cpo()},
    "icpo": {"learner": Icpo()},
    "shield, ordinary": {"shield": Shield(enabled=True)},
    "shield, combined": {"shield": Shield(enabled=True, condition="combined")},
    "shield, learned graph": {"shield": Shield(enabled=True, graph="learned")},
    "shield, opponent model": {"shield": Shield(enabled=True, opponents="model")},
    "shield, live opponents": {"shield": Shield(enabled=True, opponents="live")},
}


def rate(collector: Any, begin: Callable[[], None] = lambda: None, steps: int = STEPS) -> int:
    """Steps per CPU-second, once compiled. `begin` is called before each run."""
    from studyctl.runtime.safety.compiled.trainer import trainer_for

    trainer = trainer_for(collector)

    def seconds(steps: int) -> float:
        begin()
        return timed(trainer.train, trainer.initial_state(0), None, seed=0, steps=steps)[0]

    seconds(1)
    return round(steps / seconds(steps))


def example_settings() -> Any:
    settings = load_study(EXAMPLE / "study.yaml").profiles[0].settings
    return settings.model_copy(update={"training": ONE_ENVIRONMENT})


def ours() -> int:
    from studyctl.runtime.environment import make_collector

    return rate(make_collector(example_settings(), EXAMPLE))


def example_env() -> Any:
    from studyctl.runtime.environment import create

    return create(example_settings(), EXAMPLE)


def environment_alone() -> int:
    env = example_env()

    def play() -> None:
        for step in range(STEPS):
            if step == 0 or not env.agents:
                env.reset()
            env.step(dict.fromkeys(env.agents, step % 5))

    return round(STEPS / timed(play)[0])


def skrl() -> int:
    from peer_skrl import trainer_for

    trainer_for(example_env(), ONE_ENVIRONMENT, 256).train()
    return round(STEPS / timed(trainer_for(example_env(), ONE_ENVIRONMENT, STEPS).train)[0])


def safe(changes: dict[str, Any], compiled: bool) -> int:
    from studyctl.runtime.envs import parallel_env
    from studyctl.runtime.safety.choice import Collectors
    from studyctl.runtime.safety.collector import SafetyCollector
    from studyctl.runtime.safety.env import SafetyEnvs

    settings = SafetySettings(env="push", limit=0.25, **changes)
    collectors = Collectors(SafetyEnvs(settings, lambda: parallel_env("push")), ROOT)
    graph = collectors.graph(seed=0) if settings.shield.enabled else None
    collector = (
        collectors.make(graph) if compiled else SafetyCollector(collectors.task, graph, ROOT)
    )

    def begin() -> None:
        collector.use_graph(graph)
        if declared := collectors.listing.graph:
            collector.count_steps({"declared": declared})

    return rate(collector, begin, COMPILED_STEPS if compiled else STEPS)


def stag_hunt() -> int:
    from studyctl.runtime.environment import make_collector

    settings = ippo_profiles("no_cer")["stag_hunt"].settings
    return rate(make_collector(settings, ROOT), steps=COMPILED_STEPS)


def compare_push(arms: list[str]) -> None:
    """Push with default settings on both paths. Steps are counted, as in a study."""
    reference = isolated(stag_hunt)
    rows: list[Any] = [("Stag Hunt, ippo", reference, 1)]
    for name in arms:
        compiled, python = (isolated(safe, SAFE_ARMS[name], each) for each in (True, False))
        rows.append((f"Push, {name}", compiled, round(compiled / reference, 2), python))
    headers = ["", "steps/CPU-s", "share of Stag Hunt", "on the Python path"]
    print(tabulate(rows, headers, "github"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--push", nargs="*", choices=SAFE_ARMS, help="these arms, or else all")
    if (arms := parser.parse_args().push) is None:
        compare_simple_spread()
    compare_push(arms or list(SAFE_ARMS))


def compare_simple_spread() -> None:
    runs = {"skrl IPPO": skrl} if find_spec("skrl") else {}
    runs |= {"studyctl IPPO": ours, "the environment alone": environment_alone}
    rates = {name: isolated(run) for name, run in runs.items()}
    first = next(iter(rates.values()))
    rows = [(name, value, round(value / first, 2)) for name, value in rates.items()]
    print(tabulate(rows, ["Simple Spread", "steps/CPU-s", "ratio"], "github"), end="\n\n")


if __name__ == "__main__":
    main()
