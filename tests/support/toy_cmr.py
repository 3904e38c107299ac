"""Stands in for the CMR kind in a copy of the package. Its weights are text that names its past."""

import os
import sys

from ...spec.errors import InputError
from .toy_kind import misbehave, note


def check(settings, base):
    print("a library's chatter")
    note("check", _Nobody, revision=settings.revision)
    verdict = base / "verdict"
    if verdict.exists() and verdict.read_text() == "crash":
        raise RuntimeError("a bug")
    if verdict.exists():
        raise InputError(verdict.read_text())
    return ["look twice"]


class _Nobody:
    id = None


def prepare(name, profile, workspace):
    note("prepare", profile, revision=workspace.revision_of(profile.settings.model))
    _save(workspace, name)
    return {}


def run(profile, workspace):
    settings = profile.settings
    variables = {name: os.environ.get(name) for name in ("OMP_NUM_THREADS", "CUDA_VISIBLE_DEVICES")}
    revision, cores = workspace.revision_of(settings.model), sorted(os.sched_getaffinity(0))
    note("start", profile, revision=revision, cores=cores, jax="jax" in sys.modules, **variables)
    misbehave(profile, workspace)
    source = "teacher" if settings.teacher_arm else "start"
    past = (workspace.folder_of(source) / "weights/past").read_text()
    assert workspace.load_shared(source)["past"] == past
    _save(workspace, f"{past}, {profile.learner} {profile.seed} at {settings.training.kl}")
    keys = "steps train_seconds eval_seconds skill reward opening curve diagnostics"
    margins = {"start": {"pos": [0]}, "end": {"pos": [0]}}
    return dict.fromkeys(keys.split()) | {"families": dict.fromkeys(settings.twins, margins)}


def _save(workspace, past):
    with workspace.write_folder("weights") as folder:
        (folder / "past").write_text(past)
    workspace.save_checkpoint({"past": past}, final=True)
