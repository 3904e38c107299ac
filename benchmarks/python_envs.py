"""Training on PettingZoo environments: against skrl's IPPO, and with the safe learners.

python benchmarks/python_envs.py    (the comparison is left out unless skrl is installed)
"""

from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

from harness import ROOT, isolated, timed
from studyctl.spec import load_study
from studyctl.spec.kinds.safety.learners import Cpo, Icpo, Lagrangian
from studyctl.spec.kinds.safety.settings import SafetySettings
from studyctl.spec.kinds.safety.shield import Shield
from studyctl.spec.settings import Training
from tabulate import tabulate

STEPS = 10_240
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


def rate(collector: Any, begin: Callable[[], None] = lambda: None) -> int:
    """Steps per CPU-second, once compiled. `begin` is called before each run."""
    from studyctl.runtime.training.loop import Trainer

    trainer = Trainer(collector)

    def seconds(steps: int) -> float:
        begin()
        return timed(trainer.train, trainer.initial_state(0), None, seed=0, steps=steps)[0]

    seconds(1)
    return round(STEPS / seconds(STEPS))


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


def safe(changes: dict[str, Any]) -> int:
    from studyctl.runtime.envs import parallel_env
    from studyctl.runtime.safety.collector import SafetyCollector
    from studyctl.runtime.safety.env import SafetyEnvs
    from studyctl.runtime.shields import build_graph

    training = ONE_ENVIRONMENT.model_dump()
    settings = SafetySettings(env="push", limit=0.25, training=training, **changes)
    graph = build_graph(parallel_env("push"), settings.shield) if "shield" in changes else None
    collector = SafetyCollector(SafetyEnvs(settings, lambda: parallel_env("push")), graph, ROOT)
    return rate(collector, lambda: collector.use_graph(graph))


def main() -> None:
    runs = {"skrl IPPO": skrl} if find_spec("skrl") else {}
    runs |= {"studyctl IPPO": ours, "the environment alone": environment_alone}
    for title, rates in {
        "Simple Spread": {name: isolated(run) for name, run in runs.items()},
        "Push": {name: isolated(safe, changes) for name, changes in SAFE_ARMS.items()},
    }.items():
        first = next(iter(rates.values()))
        rows = [(name, value, round(value / first, 2)) for name, value in rates.items()]
        print(tabulate(rows, [title, "steps/CPU-s", "ratio"], "github"), end="\n\n")


if __name__ == "__main__":
    main()
