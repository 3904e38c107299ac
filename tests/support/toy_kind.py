"""Stands in for every kind in a copy of the package, so that faults are cheap to stage.

Its result depends on every step, so a resume from the wrong place shows. The folder in TOY_DIR
holds its orders (one file per seed, naming a fault) and its diary.
"""

import builtins
import json
import os
import sys
import time
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name

STEPS = 4


def expected(seed):
    value = seed
    for step in range(STEPS):
        value = advance(value, step)
    return value


def advance(value, step):
    return (value * 31 + step) % 1009


def note(event, profile, **facts):
    line = {"event": event, "id": profile.id, "pid": os.getpid(), "time": time.time(), **facts}
    with (Path(os.environ["TOY_DIR"]) / "diary").open("a") as diary:
        diary.write(json.dumps(line) + "\n")


def misbehave(profile, workspace):
    order = Path(os.environ["TOY_DIR"]) / f"seed_{profile.seed}"
    fault = order.read_text() if order.exists() else None
    if fault == "raise":
        raise ValueError("[bold]toy[/bold] \x1b[2J trouble")
    if fault == "exit":
        raise SystemExit(0)
    if fault == "nan":
        workspace.write_json("metrics.json", {"loss": float("nan")})
    if fault == "object":
        workspace.save_checkpoint({"value": Path()}, final=True)
    if fault == "big":
        workspace.save_checkpoint({"step": 2, "value": 0, "pad": bytes(2**24)}, final=False)
    if fault in ("hold", "hold, then import"):
        note("held", profile)
        deadline = time.monotonic() + 120
        while order.exists() and time.monotonic() < deadline:
            time.sleep(0.02)
    if fault == "hold, then import":
        import_module("..late", __package__)


def play(settings, base):
    """A user's environment is here a function that gives a number."""
    if ":" not in settings.env:
        return None
    sys.path.insert(0, str(base))
    return resolve_name(settings.env)(**settings.env_args)


def check(settings, base):
    if os.environ.get("TOY_CHECK"):
        play(settings, base)
    return []


def prepare(name, profile, workspace):
    note("prepare", profile, seed=profile.seed)
    misbehave(profile, workspace)
    workspace.save_checkpoint(
        {name: [profile.seed, profile.settings.shield.collect_steps]}, final=True
    )
    return {}


def run(profile, workspace):
    if getattr(profile.settings, "learns_graph", False):
        workspace.write_pickle("seen.pkl", {"graph": workspace.load_shared("graph")["graph"]})
    wanted = ("JAX_PLATFORMS", "OMP_NUM_THREADS", "UV", "SLURM_JOB_ID")
    variables = {name: os.environ.get(name) for name in wanted}
    note("start", profile, cores=sorted(os.sched_getaffinity(0)), **variables)
    print("the kind's own output")
    played = play(profile.settings, workspace.base)
    workspace.describe({})
    state = workspace.load_checkpoint(final=True)
    if state is None:
        state = workspace.load_checkpoint(final=False) or {"step": 0, "value": profile.seed}
        for step in range(state["step"], STEPS):
            if step == STEPS // 2:
                misbehave(profile, workspace)
            time.sleep(float(os.environ.get("TOY_PAUSE", 0)))
            state = {"step": step + 1, "value": advance(state["value"], step)}
            note("step", profile, step=step)
            workspace.progress(profile.steps * (step + 1) // STEPS, {})
            if workspace.checkpoint_due():
                workspace.save_checkpoint(state, final=False)
        workspace.save_checkpoint(state, final=True)
    if (Path(os.environ["TOY_DIR"]) / "evaluation").exists():
        raise getattr(builtins, (Path(os.environ["TOY_DIR"]) / "evaluation").read_text())
    return outcome(profile.settings) | {"value": state["value"], "played": played}


def outcome(settings):
    """The least that counts as an outcome of either kind."""
    focal = getattr(settings, "focal", None)
    keys = "steps train_seconds eval_seconds mean_length curve diagnostics patterns exact shield"
    keys += " unseen_propositions flat_potential training collection"
    counts = {"successes": 0, "violations": 0}
    agents = dict.fromkeys([focal] if focal else settings.objectives, counts)
    return dict.fromkeys(keys.split()) | {"episodes": 1, "focal": focal, "agents": agents}
