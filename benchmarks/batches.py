"""Many seeds on one GPU: `studyctl run` to its report, against JaxMARL's `vmap` over seeds.

JAX_PLATFORMS=cuda python benchmarks/batches.py [TASK ...] [--seeds 256] [--jaxmarl CHECKOUT]

Each side is a fresh process with no compiled programs. Times are seconds by the clock.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import yaml
from harness import ROOT
from studyctl.spec import load_study
from studyctl.spec.records import read_folder


def manifest(task: str, seeds: int, budget: int | None) -> dict[str, Any]:
    """One arm of IPPO: the baseline on MPE Simple Spread, or a task of the CER study."""
    source = "examples/baselines/spread_ippo" if task == "spread" else "manifests/cer-20261012"
    shipped = yaml.safe_load((ROOT / f"{source}.yaml").read_text())
    settings = shipped["tasks"][task] | ({"budget": budget} if budget else {})
    return {"kind": shipped["kind"], "seeds": {"count": seeds}, "tasks": {task: settings}}


def measure(path: Path) -> dict[str, Any]:
    began, command = time.monotonic(), [sys.executable, "-m", "studyctl.cli", "run", path]
    subprocess.run([*command, "--output", path.parent / "out"], stdout=subprocess.PIPE, check=True)
    wall, folder = time.monotonic() - began, read_folder(path.parent / "out")
    outcomes = [state.outcome or {} for state in folder.states.values()]
    metadata = json.loads((folder.path / next(iter(folder.states)) / "metadata.json").read_text())
    parts = {
        name: round(sum(each[f"{name}_seconds"] for each in outcomes), 1)
        for name in ("compile", "train", "eval")
    }
    key = "returns" if "returns" in outcomes[0]["curve"] else "successes"
    lasts = [(each["curve"][key], each["curve"]["episodes"][-1]) for each in outcomes]
    scores = [(sums if key == "returns" else sums["player_0"])[-1] / n for sums, n in lasts]
    last = round(sum(scores) / len(scores), 3)
    return {"device": metadata["device"], "wall": round(wall, 1), **parts, "last score": last}


def measure_peer(checkout: Path, path: Path, precision: str | None) -> dict[str, Any]:
    import jax
    from peer_jaxmarl import lowered_training

    jax.config.update("jax_default_matmul_precision", precision)
    profiles = load_study(path).profiles
    began, keys = time.monotonic(), jax.random.split(jax.random.key(0), len(profiles))
    program = lowered_training(checkout, profiles[0], profiles[0].steps, keys).compile()
    compiled = time.monotonic()
    returns = jax.device_get(program(keys)["metrics"]["returned_episode_returns"])
    return {
        "compile": round(compiled - began, 1),
        "train": round(time.monotonic() - compiled, 1),
        "last score": round(float(returns[:, -max(1, returns.shape[1] // 50) :].mean()), 3),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=["spread", "stag_hunt"])
    parser.add_argument("--seeds", type=int, default=256)
    parser.add_argument("--budget", type=int, help="in place of the task's own")
    parser.add_argument("--jaxmarl", type=Path, help="a JaxMARL checkout to measure as well")
    parser.add_argument("--precision", help="of JaxMARL's matrix products; ours is `highest`")
    options = parser.parse_args()
    for task in options.tasks:
        with TemporaryDirectory() as name:
            path = Path(name) / "study.yaml"
            path.write_text(yaml.safe_dump(manifest(task, options.seeds, options.budget)))
            os.environ["JAX_COMPILATION_CACHE_DIR"] = f"{name}/ours"
            print(task, "studyctl", ours := measure(path), flush=True)
            if options.jaxmarl:
                os.environ["JAX_COMPILATION_CACHE_DIR"], began = f"{name}/peer", time.monotonic()
                with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                    peer = pool.submit(measure_peer, options.jaxmarl, path, options.precision)
                    found = peer.result() | {"wall": round(time.monotonic() - began, 1)}
                print(
                    task, "JaxMARL", found, f"ratio {found['wall'] / ours['wall']:.2f}", flush=True
                )


if __name__ == "__main__":
    main()
