"""Which change to a CMR study's settings or files changes which digest."""

import codecs
import os

import pytest
from studyctl.runtime.control.checks.inputs import changed_input, pin_inputs
from studyctl.spec.inputs import Input, contents_digest
from studyctl.spec.records.amendments import History
from studyctl.spec.records.fingerprints import Fingerprinter
from support.cmr_studies import DISTIL, load_cmr, write_files

RICH = DISTIL | {
    "task.warmup.data": "warmup.jsonl",
    "task.chat_template": "template.jinja",
    "task.reward": "rewards:score",
}
ARMS = ("grpo/plain", "grpo/cmr", "opd/plain", "opd/cmr")
EVERYTHING = dict.fromkeys(("start", *ARMS), "training")
MEASURING = dict.fromkeys(EVERYTHING, "evaluation")


@pytest.fixture
def folder(tmp_path):
    write_files(tmp_path)
    (tmp_path / "rewards.py").write_text("score = len\n")
    return tmp_path


def pinned(folder, changes=None):
    return pin_inputs(load_cmr(folder, RICH | (changes or {})), None, {})


def digests(study):
    fingerprint = Fingerprinter()
    items = {f"{p.learner}/{p.variant}": p for p in study.profiles if p.seed == 2}
    items["start"] = next(iter(study.shared.values()))
    return {name: fingerprint(item).digests for name, item in items.items()}


def differences(old, new):
    parts = {name: [p for p in old[name] if old[name][p] != new[name][p]] for name in old}
    return {name: " ".join(changed) for name, changed in parts.items() if changed}


@pytest.mark.parametrize(
    ("file", "was", "now", "expected"),
    [
        ("model/model.safetensors", "\0", "\1", EVERYTHING),
        ("model/config.json", "576", "577", EVERYTHING),
        ("template.jinja", "\n", "\n\n", EVERYTHING),
        ("warmup.jsonl", "No.", "Yes.", EVERYTHING),
        ("prompts.jsonl", "Task", "Job", dict.fromkeys(ARMS, "training")),
        ("swap.jsonl", "Task", "Job", {"grpo/cmr": "training", "opd/cmr": "training"}),
        ("swap-held-out.jsonl", "Task", "Job", MEASURING),
        ("prompts-held-out.jsonl", "Task", "Job", MEASURING),
    ],
)
def test_an_edited_file_changes_the_digests_of_what_reads_it(folder, file, was, now, expected):
    study = pinned(folder)
    before = digests(study)
    (folder / file).write_text((folder / file).read_text().replace(was, now, 1))
    assert differences(before, digests(pinned(folder))) == expected
    assert changed_input(study.profiles[-1], folder, {}) == file.partition("/")[0]


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"task.twins.swap.tolerance": 3}, {}),
        ({"seeds": [2, 1, 7]}, {}),
        ({"evaluation.points": 2}, dict.fromkeys(ARMS, "evaluation")),
        ({"evaluation.samples": 2}, MEASURING),
        ({"task.training.lr": 1}, dict.fromkeys(ARMS, "training")),
        ({"task.warmup.steps": 3}, EVERYTHING),
        (
            {"varies": ["kl"], "variants.plain.training.kl": 1},
            dict.fromkeys(("grpo/plain", "opd/plain", "opd/cmr"), "training"),
        ),
    ],
)
def test_a_setting_changes_the_digests_of_what_it_decides(folder, changes, expected):
    assert differences(digests(pinned(folder)), digests(pinned(folder, changes))) == expected


def test_files_saved_by_another_editor_change_nothing(folder):
    before = digests(pinned(folder))
    for file in (*folder.glob("*.jsonl"), folder / "template.jinja", folder / "model/config.json"):
        ending = b"\r\n \r\n" if file.suffix == ".jsonl" else b"\r\n"
        file.write_bytes(codecs.BOM_UTF8 + file.read_bytes().rstrip().replace(b"\n", ending))
    (folder / "model/README.md").write_text("A model card.")
    os.utime(folder / "model/model.safetensors", (0, 0))
    assert digests(pinned(folder)) == before


def test_every_byte_of_large_weights_counts(folder):
    size, model = 2**26, Input("model", "model", "model")
    seen = set()
    with (folder / "model/model.safetensors").open("wb", buffering=0) as file:
        file.truncate(size)
        for place in (5000, size // 2 + 5000, size - 1):
            seen.add(contents_digest(model, folder))
            os.pwrite(file.fileno(), b"\1", place)
    assert len(seen | {contents_digest(model, folder)}) == 4


def test_a_tolerance_is_an_amendment_that_leaves_comparisons_confirmatory(folder):
    old, new = pinned(folder), pinned(folder, {"task.twins.swap.tolerance": 3})
    history = History().amending(old, new, after_results=True)
    [amendment] = history.amendments
    assert amendment.sentence.startswith("Changed twins.swap.tolerance from 1.0 to 3.0 for 8 ")
    assert not history.exploratory


def test_the_order_of_the_families_counts_since_it_decides_which_is_left_out(folder):
    one, other = (
        digests(pinned(folder, {"cmr.families": dict.fromkeys(names, "swap.jsonl")}))
        for names in (["swap", "again"], ["again", "swap"])
    )
    assert differences(one, other) == {"grpo/cmr": "training", "opd/cmr": "training"}
