"""Small manifests to change and load."""

import copy
from pathlib import Path

import pytest
import yaml
from studyctl.spec import load_study
from studyctl.spec.parsing.findings import ManifestError, dotted

ROOT = Path(__file__).parents[2]
HUNT = "F (both_stag & X (both_stag & G !unmirrored))"
BASE = {
    "seeds": [0, 1, 2],
    "tasks": {
        "stag_hunt": {
            "budget": 1000,
            "objectives": {"player_0": {"formula": HUNT}, "player_1": {"formula": HUNT}},
        }
    },
    "variants": {"plain": {}, "cer": {"cer": {"enabled": True}}},
    "control": "plain",
}
DROP = object()


def changed(changes, base=BASE):
    """BASE with values set by dotted key. `task.` is short for `tasks.stag_hunt.`."""
    manifest = copy.deepcopy(base)
    for key, value in changes.items():
        *parents, last = key.replace("task.", "tasks.stag_hunt.").split(".")
        place = manifest
        for parent in parents:
            place = place.setdefault(parent, {})
        if value is DROP:
            del place[last]
        else:
            place[last] = copy.deepcopy(value)
    return manifest


def write(folder, source):
    """`source` is the file's text or bytes, or changes to BASE."""
    if isinstance(source, dict):
        source = yaml.safe_dump(changed(source), sort_keys=False)
    path = folder / "study.yaml"
    path.write_bytes(source if isinstance(source, bytes) else source.encode())
    return path


def load(folder, source):
    return load_study(write(folder, source))


def problems(folder, source):
    with pytest.raises(ManifestError) as failure:
        load(folder, source)
    return failure.value.problems


def assert_one_error(folder, source, path, words):
    found = problems(folder, source)
    assert [dotted(each.path) for each in found] == [path.replace("task.", "tasks.stag_hunt.")]
    assert words in str(found[0])
