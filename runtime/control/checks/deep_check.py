"""A kind's own check of a study's arms, which loads its libraries and the user's code.

As a program it reads a study's record from standard input, and writes its findings as JSON.
"""

import json
import os
import subprocess
import sys
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple

from ....spec.digests import digest, flatten
from ....spec.errors import InputError
from ....spec.kinds import KINDS
from ....spec.phrases import listed
from ....spec.profile import point_name
from ....spec.records.states import describe_stall
from ....spec.study import Arm, Study
from ...kinds import load_kind
from ..executors.executor import local_variables
from ..workers.children import guard_children
from ..workers.watchdog import watched
from .inputs import require_extra


class Checked(NamedTuple):
    errors: list[str]
    warnings: list[str]


def deep_check(study: Study) -> Checked:
    kind = KINDS[study.kind]
    try:
        require_extra(study.kind)
    except InputError as error:
        return Checked([str(error)], [])
    runtime = load_kind(study.kind)
    errors, warnings, broken = [], [], set()
    for arm in {(arm.task, kind.deep_case(arm.settings)): arm for arm in study.arms}.values():
        try:
            settings = kind.as_pinned(arm.settings, arm.pins)
            warnings += _of_task(arm, runtime.check(settings, study.base))
        except InputError as error:
            errors += _of_task(arm, [str(error)])
            broken.add(arm.task)
    own = [arm for arm in study.arms if getattr(arm.settings, "needs_rehearsal", False)]
    tried = _rehearse(runtime, [arm for arm in own if arm.task not in broken], study)
    found = errors + tried.errors, warnings + tried.warnings
    return Checked(*(list(dict.fromkeys(texts)) for texts in found))


def _rehearse(runtime: ModuleType, arms: Sequence[Arm], study: Study) -> Checked:
    """Rehearse each arm, and find the settings that the user's classes never read."""
    errors, warnings = [], []
    first_with: dict[str, Arm] = {}  # by what is left of an arm without those settings
    for arm in {(each.name, point_name(each.point)): each for each in arms}.values():
        try:
            unread = runtime.rehearse(arm.settings, study.base)
        except InputError as error:
            errors += _of_task(arm, [str(error)])
            continue
        dump = partial(arm.settings.model_dump, mode="json")
        if arm.point is not None:
            if keys := arm.point.keys() & _dotted(dump(include=unread)).keys():
                text = f"With the learner {arm.learner}, your code never reads {listed(keys)}, "
                warnings += _of_task(arm, [f"{text}so tuning it does nothing."])
            continue
        twin = first_with.setdefault(digest([arm.task, dump(exclude=unread)]), arm)
        ours, theirs = _dotted(dump()), _dotted(twin.settings.model_dump(mode="json"))
        if keys := sorted(key for key in ours | theirs if ours.get(key) != theirs.get(key)):
            cause = (
                f"The arms {twin.learner}/{twin.variant} and {arm.learner}/{arm.variant} would "
                f"train alike: they differ only in {listed(keys)}, which your code never reads. "
                "Read it there, or use blocks to leave one of them out."
            )
            errors += _of_task(arm, [cause])
            continue
        defaults = KINDS[study.kind].task_defaults(study.manifest, arm.task)
        idle = _dotted(dump(include=unread, exclude_defaults=True))
        if keys := [key for key, value in idle.items() if defaults.get(key, ...) != value]:
            text = f"With the learner {arm.learner}, your code never reads {listed(keys)}."
            warnings += _of_task(arm, [text])
    return Checked(errors, warnings)


def _dotted(settings: dict[str, Any]) -> dict[str, Any]:
    """By dotted key, with the wrappers numbered, and without empty groups."""
    wrappers = {str(number): each for number, each in enumerate(settings.get("wrappers", ()))}
    return {k: v for k, v in flatten(settings | {"wrappers": wrappers}).items() if v != {}}


def _of_task(arm: Arm, texts: Iterable[str]) -> list[str]:
    return [f"tasks.{arm.task}: {text}" for text in texts]


def deep_check_apart(study: Study, python: str, arms: Sequence[Arm]) -> Checked:
    """Check these arms in another process, so that the controller stays light."""
    variables = local_variables(1)
    if KINDS[study.kind].trains_with_jax:  # on a GPU, each check would take most of its memory
        variables["JAX_PLATFORMS"] = "cpu"
    done = subprocess.run(
        [python, "-B", "-P", "-m", __name__],
        input=json.dumps(replace(study, arms=tuple(arms)).to_record()),
        cwd=study.base,
        env=variables,
        capture_output=True,
        errors="replace",
        check=False,
    )
    if done.returncode and "Timeout (" in done.stderr:
        return Checked(_of_task(arms[0], [describe_stall(done.stderr)]), [])
    if done.returncode or not done.stdout:
        why = done.stderr.strip().rpartition("\n")[2] or f"exit status {done.returncode}"
        cause = f"The check before training crashed ({why}). `studyctl validate --deep` shows more."
        return Checked([cause], [])
    return Checked(*json.loads(done.stdout))


def main() -> None:
    end_children = guard_children()
    study = Study.from_record(json.load(sys.stdin))
    with os.fdopen(os.dup(1), "w") as findings:
        os.dup2(2, 1)  # away from whatever libraries and the user's code print
        with watched(study.manifest.execution.stall_seconds, sys.stderr):
            json.dump(deep_check(study), findings)
    end_children()
    os._exit(0)  # without waiting for an environment's threads


if __name__ == "__main__":
    main()
