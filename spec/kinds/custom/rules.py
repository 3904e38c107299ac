"""What can be checked of a custom study without loading the user's code."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from ...errors import closest, suggest
from ...parsing.findings import Findings, KeyPath
from ...parsing.shorthands import grid_advice
from ...phrases import quoted
from ...profile import Arm
from ...settings import is_import_path
from .manifest import CustomManifest, CustomTask
from .placeholders import NAME, OWN_ARGUMENTS, OWN_PLACEHOLDERS, mentioned
from .settings import CustomSettings

_NEEDED = {
    "seed": ("so every seed would be the same run", '`--seed, "{seed}"`'),
    "result": ("the file to which it must write its metrics", '`--out, "{result}"`'),
}
_SHELL_WORDS = ("|", "||", "&&", ">", ">>", "<", "2>", "2>&1")


def check_tasks(manifest: CustomManifest, findings: Findings) -> None:
    for name, task in manifest.tasks.items():
        path = ("tasks", name)
        _check_entry_point(task, path, findings)
        _check_lists(manifest, task, path, findings)
        for metric in task.metrics:
            if not (metric.strip() and metric.isprintable()):
                cause = "a metric's name is one line of text"
                findings.error((*path, "metrics", metric), cause, "Rename it.")
        if (compared := manifest.families.metric) is not None and compared not in task.metrics:
            cause = f"the task {name} has no metric {quoted(compared)}"
            fix = suggest(compared, task.metrics)
            findings.error(("families", "metric"), cause, fix, premises=["metrics"])


def _check_lists(
    manifest: CustomManifest, task: CustomTask, path: KeyPath, findings: Findings
) -> None:
    """Warn of a list where a variant gives one value, since it was probably meant as a sweep."""
    for name, values in task.params.items():
        others = (variant.params.get(name) for variant in manifest.variants.values())
        if isinstance(values, list) and any(isinstance(v, int | float | str) for v in others):
            text = "your code gets this whole list, although a variant gives it one value. "
            findings.warn((*path, "params", name), text + grid_advice(f"params.{name}", values))


def _check_entry_point(task: CustomTask, path: KeyPath, findings: Findings) -> None:
    if (task.function is None) == (task.command is None):
        if not any(findings.is_replaced((*path, key)) for key in ("function", "command")):
            fix = "Remove one." if task.command else "Add one, as in `function: train:main`."
            findings.error(path, "a task has either a function or a command", fix)
    elif task.function is not None and not is_import_path(task.function):
        cause = f"{quoted(task.function)} is not of the form module:function"
        findings.error((*path, "function"), cause, "For main in train.py, write `train:main`.")
    elif task.command:
        path, names = (*path, "command"), mentioned(task.command)
        for name, (why, example) in _NEEDED.items():
            if name not in names:
                cause = f"the command never mentions {{{name}}}, {why}"
                findings.error(path, cause, f"Pass it on, as in {example}.")
        for index, word in enumerate(task.command):
            if word in _SHELL_WORDS:
                cause = f"no shell runs the command, so {word} would be a plain argument"
                findings.error((*path, index), cause, "Put that part in a script.")
            elif "\0" in word:
                findings.error((*path, index), "no argument can hold a NUL", "Remove it.")


def check_arm(settings: CustomSettings, paths: Mapping[str, KeyPath], findings: Findings) -> None:
    own = OWN_PLACEHOLDERS if settings.command else OWN_ARGUMENTS
    names = mentioned(settings.command or ())
    for name in settings.params:
        path = paths[f"params.{name}"]
        if not re.fullmatch(NAME, name):
            fix = "Use letters, digits and _, with no digit first."
            findings.error(path, f"{quoted(name)} cannot be a parameter's name", fix)
        elif name in own:
            findings.error(path, f"studyctl sets {name} itself", "Remove or rename it.")
        elif settings.command and name not in names:
            cause = (
                f"the command of {paths['command'][1]} never mentions {{{name}}}, so its profiles "
                "would not act on this setting"
            )
            match = closest(name, [each for each in names if each not in own])
            fix = f"Did you mean '{match}'?" if match else "Mention it there, or remove it."
            findings.error(path, cause, fix)
    for name in names:
        if name not in own and name not in settings.params:
            fix = f"Give it a value under the task's params, or write {{{{{name}}}}} for the text."
            cause = f"an arm has no value for {{{name}}}"
            findings.error(paths["command"], cause, fix, premises=["params"])


def check_plan(
    manifest: CustomManifest, arms: Sequence[Arm], base: Path, findings: Findings, complete: bool
) -> None:
    piloted = {name for arm in arms if arm.stage == "pilot" for name in arm.settings.params}
    for name in manifest.pilot.params if manifest.pilot and complete else ():
        if name not in piloted and any(arm.stage == "pilot" for arm in arms):
            cause = "no pilot would act on this setting, since no arm of its block sets it"
            fix = "Give its full value under the task's params, or remove it."
            findings.error(("pilot", "params", name), cause, fix, premises=["params"])
