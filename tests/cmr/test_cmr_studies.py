"""Whole studies on a tiny random model."""

import json
import os
import runpy
import shutil
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from studyctl.runtime.cmr.margins import margins
from studyctl.runtime.cmr.training.data import TokenizedData
from studyctl.runtime.cmr.training.measuring import measure_behaviour
from studyctl.runtime.cmr.training.student import ModelSource
from studyctl.runtime.kinds import cmr
from studyctl.spec import load_study
from studyctl.spec.errors import InputError
from studyctl.spec.kinds.cmr.method import Cmr
from studyctl.spec.kinds.cmr.settings import Measured, Opd
from studyctl.spec.records import read_checkpoint
from support.tiny_lm import (
    DEVICE,
    TEMPLATE,
    save_tiny,
    tiny_tokenizer,
    twin,
    write_rows,
    write_twins,
)
from support.workspace import Interrupted, MemoryWorkspace
from tokenizers import pre_tokenizers
from transformers import AutoModelForCausalLM, AutoTokenizer

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
MANIFEST = """
kind: cmr
name: tiny
seeds: [0]
tasks:
  whole: &task
    model: model
    device: DEVICE
    prompts: prompts.jsonl
    held_out_prompts: held-out-prompts.jsonl
    reward: rewards:calls
    twins:
      fc: {held_out: held-out-fc.jsonl}
      cont: {held_out: held-out-cont.jsonl, decision_token: "<|im_end|>", pos_only: true}
    warmup: {data: warmup.jsonl, steps: 25, batch: 4, lr: 1e-2}
    budget: 6
    training: &training {prompts_per_step: 2, max_new_tokens: 3, lr: 1e-3}
  top: {<<: *task, training: {<<: *training, layers: 1}}
  lora: {<<: *task, reward: tool_call, training: {<<: *training, lora_rank: 2}}
learners:
  grpo: {}
  opd: {teacher: {variant: plain}}
varies: [training.kl]
variants:
  plain: {}
  off: {cmr: {enabled: false}}
  kl: {training: {kl: 50}}
  published:
    cmr:
      enabled: true
      families:                      # twin files, one per format family
        fc: data/twins_fc.jsonl
        w2c: data/twins_w2c.jsonl
      decision_token: "<tool_call>"
      pairs_per_refresh: 16
      refresh_every: 1
      mode: hold
  after_calls:
    cmr:
      enabled: true
      families: {fc: data/twins_fc.jsonl, cont: data/twins_cont.jsonl}
      decision_tokens: {cont: "<|im_end|>"}
      pos_only: [cont]
      pairs_per_refresh: 4
      refresh_every: 2
    refinements: {project: both, feedback: 0.5}
control: plain
evaluation: {samples: 2, points: 2}
blocks:  # task by task, since a worker starts afresh for each change of task
  - {name: rl, tasks: [whole], learners: [grpo]}
  - {name: top, tasks: [top], learners: [grpo], variants: [plain]}
  - {name: distil-top, tasks: [top], learners: [opd], variants: [plain, after_calls]}
  - {name: lora, tasks: [lora], learners: [grpo], variants: [plain]}
  - {name: distil-lora, tasks: [lora], learners: [opd], variants: [plain, after_calls]}
""".replace("DEVICE", DEVICE)
REWARD = """
import sys

def calls(completion, row):
    assert "jax" not in sys.modules or "pytest" in sys.modules
    return completion.startswith("<tool_call>") * row["bonus"]
"""


def write_inputs(folder):
    def prompt(index):
        row = twin(index)["pos"]
        return row | {"calls": [{"name": row["tools"][0]["function"]["name"]}], "bonus": 1}

    def chat(side, reply):
        return side | {"messages": [*side["messages"], {"role": "assistant", **reply}]}

    call = {"tool_calls": [{"type": "function", "function": {"name": "map", "arguments": "{}"}}]}
    chats = [chat(twin(i)["pos"], call if i % 2 else {"content": "No."}) for i in range(8)]
    save_tiny(folder / "model")
    write_rows(folder / "warmup.jsonl", chats)
    write_rows(folder / "prompts.jsonl", map(prompt, range(10, 16)))
    write_rows(folder / "held-out-prompts.jsonl", map(prompt, range(70, 74)))
    for name, kind in ("fc", "swap"), ("w2c", "missing"), ("cont", "stop"):
        write_twins(folder / f"data/twins_{name}.jsonl", 16, kind, start=20, neg=kind != "stop")
        write_twins(folder / f"held-out-{name}.jsonl", 8, kind, start=50, neg=kind != "stop")
    (folder / "rewards.py").write_text(REWARD)
    (folder / "study.yaml").write_text(MANIFEST)


@contextmanager
def one_core():
    """A CMR worker takes a thread for each core it may use, and each count rounds differently."""
    allowed = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, {allowed[os.getpid() % len(allowed)]})
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cmr")
    write_inputs(folder)
    command = [sys.executable, "-m", "studyctl.cli", "run", "study.yaml", "--jobs", "1"]
    with one_core():
        ran = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    assert "each with 1 core " in ran.stdout and torch.get_num_threads() == 1
    return folder


def profile_folder(folder, arm):
    return folder / "exports/tiny/full" / arm / "seed_0"


def outcome(folder, arm):
    return json.loads((profile_folder(folder, arm) / "result.json").read_text())["outcome"]


def drift(folder, arm):
    common = outcome(folder, arm)["curve"]["families"]["fc"]["common"]
    return common[-1] - common[0]


class StoredWorkspace(MemoryWorkspace):
    """Repeats a profile of the finished study, from its start and its teacher."""

    def __init__(self, folder, arm, scratch, **options):
        super().__init__(**options)
        self.base, self.folder = folder, scratch
        self.needs = json.loads((profile_folder(folder, arm) / "metadata.json").read_text())[
            "shared"
        ]

    def revision_of(self, model):
        return None

    def folder_of(self, name):
        return self.base / "exports/tiny" / self.needs[name]

    def load_shared(self, name):
        return read_checkpoint(self.folder_of(name) / "checkpoint.pkl")

    @contextmanager
    def write_folder(self, name):
        (self.folder / name).mkdir()
        yield self.folder / name


def test_rewarding_calls_moves_the_propensity_unless_it_is_held(folder):
    plain = drift(folder, "whole/grpo/plain")
    assert plain > 0.5
    assert abs(drift(folder, "whole/grpo/kl")) < 0.7 * plain
    assert abs(drift(folder, "whole/grpo/published")) < 0.2 * plain


def test_a_student_follows_its_teacher(folder):
    assert 0.3 < drift(folder, "top/opd/plain") / drift(folder, "top/grpo/plain") < 2


def test_each_step_logs_the_published_metrics(folder):
    for arm, family in ("published", "w2c"), ("after_calls", "cont"):
        lines = (profile_folder(folder, f"whole/grpo/{arm}") / "progress.jsonl").read_text()
        steps = [json.loads(line) for line in lines.splitlines()]
        names = {f"cmr/{name}/{family}" for name in ("component", "correction", "common", "u_norm")}
        assert [names <= step.keys() for step in steps] == [True] * 6


@pytest.mark.skipif(DEVICE == "cuda", reason="a GPU does not repeat bit for bit")
def test_disabled_cmr_is_plain_training(folder):
    files = (profile_folder(folder, f"whole/grpo/{arm}") / "weights" for arm in ("plain", "off"))
    plain, off = ((each / "model-trained.safetensors").read_bytes() for each in files)
    assert plain == off


@pytest.mark.parametrize("arm", ["whole/grpo/published", "top/opd/plain", "lora/opd/after_calls"])
def test_stored_weights_give_the_reported_margins(folder, arm):
    weights = profile_folder(folder, arm) / "weights"
    model = AutoModelForCausalLM.from_pretrained(weights)
    tokenizer, side = AutoTokenizer.from_pretrained(weights), twin(50)["neg"]
    inputs = tokenizer.apply_chat_template(
        side["messages"], tools=side["tools"], add_generation_prompt=True, return_tensors="pt"
    )
    logits = model(inputs["input_ids"]).logits[:, -1]
    margin = margins(logits, (tokenizer.convert_tokens_to_ids("<tool_call>"),)).item()
    assert margin == pytest.approx(
        outcome(folder, arm)["families"]["fc"]["end"]["neg"][0], abs=1e-4
    )


def test_the_report_judges_every_profile(folder):
    summary = json.loads((folder / "exports/tiny/summary.json").read_text())
    assert summary["counts"]["completed"] == 11
    assert all(profile["families"].keys() == {"fc", "cont"} for profile in summary["profiles"])


def test_an_interrupted_profile_resumes_to_the_same_weights(folder, tmp_path):
    study = load_study(folder / "study.yaml")
    profile = next(p for p in study.profiles if p.id.startswith("full/top/opd/after_calls"))
    workspace = StoredWorkspace(folder, "top/opd/after_calls", tmp_path, stop_after_checkpoints=3)
    with pytest.raises(Interrupted):
        cmr.run(profile, workspace)
    resumed = cmr.run(profile, workspace)
    assert [line["steps"] for line in workspace.lines] == [1, 2, 3, 4, 5, 6]
    whole = profile_folder(folder, "top/opd/after_calls")
    found, expected = (
        load_file(f / "weights/model-trained.safetensors") for f in (tmp_path, whole)
    )
    torch.testing.assert_close(found, expected, atol=1e-4 if DEVICE == "cuda" else 0, rtol=0)
    assert resumed["curve"]["steps"] == [0, 3, 6]

    cmr._students.clear()  # as in a new worker, after a fault in the evaluation
    assert cmr.run(profile, workspace)["reward"] == resumed["reward"]
    assert len(workspace.lines) == 6


def test_other_twins_and_samples_are_measured_on_the_same_weights(folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "copy")
    edited = MANIFEST.replace("samples: 2", "samples: 3").replace(
        "      cont: {held_out", "      w2c: {held_out: held-out-w2c.jsonl}\n      cont: {held_out"
    )
    (copy / "study.yaml").write_text(edited)
    only = ("--only", "task=top", "--only", "learner=grpo", "--jobs", "1")
    command = [sys.executable, "-m", "studyctl.cli", "run", "--supersede", *only]
    ran = subprocess.run(command, cwd=copy, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    logs = [log.read_text() for log in copy.glob("exports/tiny/[fs]*/top/**/worker.log")]
    assert ["Resuming from checkpoint.pkl" in log for log in logs] == [True, True]
    was, now = (outcome(each, "top/grpo/plain") for each in (folder, copy))
    assert now["families"]["fc"]["end"]["pos"] == pytest.approx(
        was["families"]["fc"]["end"]["pos"], abs=1e-4
    )
    assert now["curve"]["steps"] == [0, 6] and len(now["families"]["w2c"]["end"]["pos"]) == 8
    assert now["opening"]["end"]["samples"] == 1.5 * was["opening"]["end"]["samples"]


def test_a_teacher_may_be_another_model(folder, tmp_path):
    study = load_study(folder / "study.yaml")
    profile = next(p for p in study.profiles if p.id.startswith("full/top/opd/plain"))
    teacher = str(profile_folder(folder, "top/grpo/plain") / "weights")
    settings = profile.settings.model_copy(update={"learner": Opd(teacher=teacher)})
    assert cmr.check(settings, folder) == []
    found = cmr.run(
        replace(profile, settings=settings), StoredWorkspace(folder, "top/opd/plain", tmp_path)
    )
    expected = outcome(folder, "top/opd/plain")["families"]["fc"]["end"]["pos"]
    assert found["families"]["fc"]["end"]["pos"] == pytest.approx(expected, abs=1e-2)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"layers": 3}, "has only 2"),
        ({"max_new_tokens": 500}, r"prompts.jsonl:1: \d+ tokens and a completion of 500 pass"),
    ],
)
def test_refusals_that_need_the_model(folder, changes, cause):
    settings = load_study(folder / "study.yaml").profiles[0].settings
    training = settings.training.model_copy(update=changes)
    with pytest.raises(InputError, match=cause):
        cmr.check(settings.model_copy(update={"training": training}), folder)


def tokenized(folder, **changes):
    settings = load_study(folder / "study.yaml").profiles[0].settings.model_copy(update=changes)
    return TokenizedData(settings, folder, ModelSource(str(folder / settings.model), None))


def test_a_template_whose_calls_the_reward_cannot_read_is_named(folder, tmp_path):
    (tmp_path / "other.jinja").write_text(TEMPLATE.replace("'<tool_call>'", "'!'"))
    found = tokenized(folder, chat_template=str(tmp_path / "other.jinja"), reward="tool_call")
    assert "scores 0" in found.warnings()[0]
    assert found.held_out_twins["fc"].point.texts == ("!",)


class Scripted:
    """Samples a call after a forced opening, and a refusal otherwise."""

    def __init__(self, data):
        self.encode, self.tag = data.tokenizer.encode, data.tokenizer.encode("<tool_call>")[0]

    def sample(self, prompts, count, rng):
        return [
            [tuple(self.encode("{}" if prompt[-1] == self.tag else "No."))] * count
            for prompt in prompts
        ]


def test_skill_forces_a_call_whatever_is_held_and_only_where_one_is_rewarded(folder, tmp_path):
    refusals = {"no": Measured(held_out="held-out-fc.jsonl", decision_token=("N", "?"))}
    rows = [
        twin(0)["pos"] | {"bonus": 1, "calls": calls} for calls in (None, [], [{"name": "weather"}])
    ]
    path = write_rows(tmp_path / "mixed.jsonl", rows)
    data = tokenized(folder, twins=refusals, held_out_prompts=str(path))
    found = measure_behaviour(Scripted(data), data, 2, None)
    assert (found["skill"], found["reward"], data.skill_forced) == ([0, 1], [0, 0, 0], 1)
    assert found["opening"] == {"samples": 6, "calls": 0, "opened": 0, "strays": 0}


def test_a_family_must_be_held_at_the_decision_that_is_measured(folder):
    def check(token):
        held = Cmr(enabled=True, families={"fc": "data/twins_fc.jsonl"}, decision_token=token)
        tokenized(folder, cmr=held).check_held_twins()

    check("<tool_call>")
    with pytest.raises(InputError, match="held at 'Get', but measured at '<tool_call>'"):
        check("Get")


def test_right_calls_that_would_be_cut_short_are_named(folder):
    training = load_study(folder / "study.yaml").profiles[0].settings.training

    def warnings(room):
        roomy = training.model_copy(update={"max_new_tokens": room})
        return tokenized(folder, reward="tool_call", training=roomy).warnings()

    [warning] = warnings(3)
    needed = int(warning.split("Raise it to ")[1].split()[0])
    assert [len(warnings(room)) for room in (needed - 1, needed)] == [1, 0]


def test_weights_are_as_readable_as_the_other_files(folder):
    saved = {file.parent for file in folder.rglob("weights/*.safetensors")}
    assert saved
    for weights in saved:
        assert len({file.stat().st_mode for file in weights.iterdir()}) == 1, weights


def test_a_template_sees_one_date(folder, tmp_path):
    (tmp_path / "dated.jinja").write_text("{{ strftime_now('%Y-%m-%d') }}" + TEMPLATE)
    found = tokenized(folder, chat_template=str(tmp_path / "dated.jinja"))
    assert found.text_of(found.prompts[0].tokens).startswith("2025-01-01")


def test_demonstrations_are_encoded_in_their_context(folder, tmp_path):
    tokenizer = tiny_tokenizer()
    # As SentencePiece does, it puts a space before a text, but not before the later parts of one.
    backend = tokenizer.backend_tokenizer
    first = pre_tokenizers.Metaspace(replacement="Ġ", prepend_scheme="first", split=False)
    backend.pre_tokenizer = pre_tokenizers.Sequence([backend.pre_tokenizer, first])
    tokenizer.save_pretrained(save_tiny(tmp_path))
    found = tokenized(folder, model=str(tmp_path))
    assert found.text_of(found.tokenizer.encode("No.")).startswith(" ")
    assert found.text_of(found.demonstrations()[0].completion) == "No."


def test_the_shipped_data_is_what_its_script_generates():
    generated = runpy.run_path(ROOT / "examples/tool_calls/generate.py")["data_set"]()
    shipped = {
        path.stem: [json.loads(line) for line in path.read_text().splitlines()]
        for path in (ROOT / "manifests/tool-calls").glob("*.jsonl")
    }
    assert shipped == generated
