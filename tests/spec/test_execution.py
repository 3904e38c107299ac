"""Settings of how a study runs that would do nothing, or be misread."""

import pytest
from support.spec import assert_one_error, load, write


@pytest.mark.parametrize(
    ("execution", "path", "words"),
    [
        ({"executor": "slurm", "jobs": 3}, "jobs", "counts local workers"),
        ({"slurm": {"options": ["--gres=gpu:1"]}}, "slurm.options[0]", "held to the CPU"),
        ({"slurm": {"options": ["--gpus-per-node=1"]}}, "slurm.options[0]", "held to the CPU"),
        ({"slurm": {"gpus": "a100"}}, "slurm.gpus", "with a type, a100:1"),
        ({"slurm": {"gpus": "a100:1", "options": ["--gres=gpu:1"]}}, "slurm.options[0]", "ignored"),
        ({"slurm": {"memory_mib": "8G"}}, "slurm.memory_mib", "none"),
        (
            {"slurm": {"memory_mib": 8000, "options": ["--mem-per-cpu=2G"]}},
            "slurm.options[0]",
            "both say how much memory",
        ),
        ({"slurm": {"options": ["-C a; b"]}}, "slurm.options[0]", "'-C a; b' is not in"),
    ],
)
def test_inactive_and_malformed_settings_are_refused(tmp_path, execution, path, words):
    assert_one_error(tmp_path, {"execution": execution}, f"execution.{path}", words)


def test_a_bare_pilot_is_a_pilot_and_null_is_none(tmp_path):
    text = write(tmp_path, {}).read_text()
    assert len(load(tmp_path, text + "pilot:\n").pilots) == 2
    assert not load(tmp_path, text + "pilot: null\n").pilots
