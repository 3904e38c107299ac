"""A kind's own check of a study's arms, which loads its libraries and the user's code.

As a program it reads a study's record from standard input, and writes its findings as JSON.
"""

import json
import os
import subprocess
import sys
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from ....spec.errors import InputError
from ....spec.execution import seconds
from ....spec.kinds import KINDS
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
    check = load_kind(study.kind).check
    errors, warnings = [], []
    for arm in {(arm.task, kind.deep_case(arm.settings)): arm for arm in study.arms}.values():
        try:
            warnings += _of_task(arm, check(kind.as_pinned(arm.settings, arm.pins), study.base))
        except InputError as error:
            errors += _of_task(arm, [str(error)])
    return Checked(list(dict.fromkeys(errors)), list(dict.fromkeys(warnings)))


def _of_task(arm: Arm, texts: Iterable[str]) -> list[str]:
    return [f"tasks.{arm.task}: {text}" for text in texts]


def deep_check_apart(study: Study, python: str, arms: Sequence[Arm]) -> Checked:
    """Check these arms in another process, so that the controller stays light."""
    done = subprocess.run(
        [python, "-B", "-P", "-m", __name__],
        input=json.dumps(replace(study, arms=tuple(arms)).to_record()),
        cwd=study.base,
        env=local_variables(1),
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
        with watched(seconds(study.manifest.execution.stall_timeout), sys.stderr):
            json.dump(deep_check(study), findings)
    end_children()
    os._exit(0)  # without waiting for an environment's threads


if __name__ == "__main__":
    main()
