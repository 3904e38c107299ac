"""What a CMR manifest may say, and what it is told when it says something else."""

import json
import math
import re

import pytest
from scipy import stats
from studyctl.spec import Study, load_study
from studyctl.spec.kinds.cmr.costs import ModelSize, resources
from studyctl.spec.kinds.cmr.method import Cmr
from studyctl.spec.kinds.cmr.method_rules import method_problems
from studyctl.spec.kinds.cmr.settings import Grpo, Opd, TeacherArm
from studyctl.spec.parsing.findings import ManifestError, dotted
from studyctl.spec.planning.plan import plan_record, plan_text
from support.cmr_studies import (
    CONFIG,
    DISTIL,
    chat,
    expanded,
    load_cmr,
    manifest_text,
    prompt,
    side,
    twin,
    write_files,
    write_rows,
)
from support.spec import DROP

PUBLISHED = """\
cmr:
  enabled: true
  families:                      # twin files, one per format family
    fc: data/twins_fc.jsonl      # {"pos": {"messages": [...], "tools": [...]}, "neg": {...}} per line
    w2c: data/twins_w2c.jsonl
  decision_token: "<tool_call>"  # must be a single token of the student's tokenizer
  pairs_per_refresh: 16          # twins per family per direction estimate
  refresh_every: 1               # steps between direction estimates
  mode: hold                     # or target, with target: {fc: 0.0} and gain: 0.1
"""  # noqa: E501
STEER = {"cmr.mode": "target", "cmr.target": {"swap": 0.0}}
GPU = {"task.device": "cuda", "execution.slurm.gpus": 1}
TEACHER = "learners.opd.teacher"
NAMED = {"task.twins.swap.decision_token": ["Sorry", "No"]}


def errors(folder, changes):
    with pytest.raises(ManifestError) as failure:
        load_cmr(folder, changes)
    return [(dotted(each.path), str(each)) for each in failure.value.problems]


def test_the_published_block_is_valid_as_written(tmp_path):
    write_files(tmp_path)
    (tmp_path / "data").mkdir()
    for name in ("fc", "w2c"):
        write_rows(tmp_path / f"data/twins_{name}.jsonl", [twin(1)])
    measured = {name: {"held_out": "swap-held-out.jsonl"} for name in ("fc", "w2c")}
    text = manifest_text({"variants": DROP, "task.twins": measured})
    block = re.sub(r"(?m)^(?=.)", "    ", PUBLISHED)
    (tmp_path / "study.yaml").write_text(f"{text}variants:\n  plain: {{}}\n  held:\n{block}")
    study = load_study(tmp_path / "study.yaml")
    files = {"fc": "data/twins_fc.jsonl", "w2c": "data/twins_w2c.jsonl"}
    assert study.profiles[-1].settings.cmr == Cmr(
        enabled=True, families=files, decision_token="<tool_call>"
    )
    assert study.warnings == ()


@pytest.mark.parametrize(
    ("changes", "path", "words"),
    [
        ({"cmr.enabled": DROP}, "cmr.families", "acts only with cmr.enabled: true"),
        ({"cmr.gain": 0.5}, "cmr.gain", "acts only with cmr.mode: target"),
        ({"cmr.target": {"swap": 1}}, "cmr.target", "acts only with cmr.mode: target"),
        ({"cmr.mode": "target"}, "cmr.mode", "no family has a target"),
        ({"cmr.mode": "traget", "cmr.gain": 0.5}, "cmr.mode", "Did you mean 'target'?"),
        ({"cmr.min_residual": 0.2}, "cmr.min_residual", "with several families"),
        ({"cmr.families": DROP}, "cmr.families", "has no families"),
        (
            {"cmr.decision_token": "x", "cmr.decision_tokens": {"swap": "<tool_call>"}},
            "cmr.decision_token",
            "with a family outside decision_tokens",
        ),
        (
            {"variants.plain.refinements.project": "both"},
            "variants.plain.refinements.project",
            "with cmr.enabled: true",
        ),
        (
            STEER | {"variants.cmr.refinements.feedback": 0.5},
            "variants.cmr.refinements.feedback",
            "a family that has no target",
        ),
        (STEER | {"cmr.target": {"swop": 0}}, "cmr.target.swop", "Did you mean 'swap'?"),
        ({"cmr.pos_only": ["swop"]}, "cmr.pos_only", "unknown family 'swop'"),
        ({"cmr.decision_tokens": {"x": "y"}}, "cmr.decision_tokens.x", "unknown family"),
        (NAMED | {"cmr.decision_token": "<"}, "cmr.decision_token", "measured at 'No' or 'Sorry'"),
        (NAMED | {"cmr.decision_tokens.swap": "No"}, "cmr.decision_tokens.swap", "held at 'No',"),
        (
            NAMED | {"cmr.decision_token": ["No", "Sorry"], "cmr.prefills.swap": "Oh"},
            "cmr.prefills.swap",
            "held at 'No' or 'Sorry' after 'Oh'",
        ),
        ({"cmr.prefills.swap": ""}, "cmr.prefills.swap", "no decision token follows"),
        ({"cmr.prefills.x": "I"}, "cmr.prefills.x", "unknown family"),
        ({"task.twins.swap.prefill": ""}, "task.twins.swap.prefill", "no decision token follows"),
        ({"cmr.decision_token": []}, "cmr.decision_token", "too few entries"),
        ({"cmr.pos_only": ["swap"]}, "cmr.pos_only", "measured on both sides"),
        ({"task.twins.swap.pos_only": True}, "cmr.pos_only", "held on both sides"),
        (
            {"cmr.chat_template_kwargs.enable_thinking": True},
            "cmr.chat_template_kwargs.enable_thinking",
            "inside the think block",
        ),
        (
            {"task.chat_template_kwargs.enable_thinking": True},
            "task.chat_template_kwargs.enable_thinking",
            "inside the think block",
        ),
        (
            {"task.chat_template_kwargs": {}, "cmr.chat_template_kwargs": {}},
            "task.chat_template_kwargs",
            "think unless told not to",
        ),
        (
            {"task.chat_template_kwargs": {"enable_thinking": False, "date": "today"}},
            "cmr.chat_template_kwargs",
            "another margin than the one measured",
        ),
        ({"task.training.samples_per_prompt": 1}, "task.training.samples_per_prompt", "2 or more"),
        ({"variants.cmr.training.kl": 0.1}, "variants.cmr.training.kl", "varies: [training.kl]"),
        ({"task.reward": "tool_cal"}, "task.reward", "Did you mean 'tool_call'?"),
        ({"task.model": "./absent"}, "task.model", "neither a folder nor a name"),
        ({"task.model": "."}, "task.model", "no config.json"),
        ({"task.revision": "v2"}, "task.revision", "the model is a folder"),
        ({"task.prompts": DROP}, "task.prompts", "is missing"),
        ({"task.twins": DROP}, "task.twins", "is missing"),
        ({"task.prompts": "absent.jsonl"}, "task.prompts", ": absent.jsonl: cannot read"),
        ({"task.chat_template": "absent"}, "task.chat_template", "absent: cannot read"),
        ({"families.bound": "hoeffding"}, "families.bound", "paired t interval"),
        ({"pilot.episodes": 4}, "pilot.episodes", "unknown key"),
        ({"learners.opd": {}}, "learners.opd", "opd has no teacher"),
        (
            {"varies": ["teacher"], "variants.cmr.learner.teacher": "model"},
            "variants.cmr.learner.teacher",
            "acts only for opd",
        ),
        ({"learners.grpo.teacher": "model"}, "learners.grpo.teacher", "only opd has a teacher"),
        ({"learners": DISTIL["learners"]}, TEACHER, "no block before 'main'"),
        (DISTIL | {"blocks": DISTIL["blocks"][::-1]}, TEACHER, "calls/grpo/plain, on seeds 1, 2"),
        (
            DISTIL | {"blocks": [DISTIL["blocks"][0] | {"seeds": [1]}, DISTIL["blocks"][1]]},
            TEACHER,
            "on seeds 2.",
        ),
        (DISTIL | {f"{TEACHER}.variant": "plan"}, f"{TEACHER}.variant", "Did you mean 'plain'?"),
        (DISTIL | {f"{TEACHER}.learner": "ppo"}, f"{TEACHER}.learner", "unknown learner"),
        (DISTIL | {TEACHER: {"learner": "grpo"}}, f"{TEACHER}.variant", "is missing"),
        (DISTIL | {TEACHER: "../nowhere"}, TEACHER, "neither a folder nor a name"),
        ({"fsdp": True}, "fsdp", "never with FSDP"),
        ({"task.training.num_processes": 2}, "task.training.num_processes", "one process"),
        (GPU | {"execution.slurm.nodes": 2}, "execution.slurm.nodes", "one process"),
        (GPU | {"execution.slurm.gpus": 2}, "execution.slurm.gpus", "one GPU"),
        (GPU | {"execution.slurm.gpus": 0}, "task.device", "would have no GPU"),
        (GPU | {"task.device": "cpu"}, "execution.slurm.gpus", "no task has `device: cuda`"),
        *(
            (GPU | {"execution.slurm.options": [option]}, "execution.slurm.options[0]", "one proc")
            for option in (
                *("--nodes=2", "--ntasks=4", "--gres=gpu:2", "--gres=gpu:a100:16"),
                *("--gpus-per-node=h100:2", "--ntasks-per-gpu=2", "--tres-per-task=gres/gpu=2"),
            )
        ),
        (
            {"execution": {"jobs": 2, "worker_memory_mib": 100}},
            "execution.worker_memory_mib",
            "number of local workers",
        ),
        ({"execution": {"batch_size": 8}}, "execution.batch_size", "never batched"),
    ],
)
def test_refused(tmp_path, changes, path, words):
    [(found, message)] = errors(tmp_path, changes)
    assert found == expanded(path) and words in message


@pytest.mark.parametrize(
    "changes",
    [
        {"cmr.gain": 0.1, "variants.plain.cmr.mode": "hold"},
        STEER | {"cmr.gain": 0.5},
        GPU | {"execution.slurm.options": ["--gres=gpu:a100:1", "--gpus-per-node=v100:1"]},
        {"learners.opd.teacher": "owner/name", "task.training.samples_per_prompt": 1},
        {"task.model": "owner/name", "task.revision": "v2", "task.reward": "rewards:score"},
    ],
)
def test_accepted(tmp_path, changes):
    assert load_cmr(tmp_path, changes).warnings == ()


def test_a_family_that_nothing_measures_is_warned_of(tmp_path):
    [warning] = load_cmr(tmp_path, {"cmr.families": {"fc": "swap.jsonl"}}).warnings
    assert warning.startswith("variants.cmr.cmr.families.fc: the task calls has no twins")


@pytest.mark.parametrize(
    ("file", "rows", "path", "words"),
    [
        ("swap.jsonl", [twin(0), {"pos": {}}], "cmr.families.swap", ": swap.jsonl:2: pos.messages"),
        (
            "swap.jsonl",
            [twin(0), {"pos": side(1)}, {"pos": side(2)}],
            "cmr.families.swap",
            "swap.jsonl:2 (and line 3): no neg side",
        ),
        (
            "swap-held-out.jsonl",
            [twin(10), {"pos": side(11)}],
            "task.twins.swap.held_out",
            "swap-held-out.jsonl:2: no neg side",
        ),
        ("swap-held-out.jsonl", [twin(10)], "task.twins.swap.held_out", "two or more"),
        ("prompts.jsonl", [prompt(0), side(1)], "task.prompts", 'prompts.jsonl:2: no "calls"'),
        (
            "prompts-held-out.jsonl",
            [side(10) | {"calls": []}],
            "task.held_out_prompts",
            "skill cannot be measured",
        ),
        (
            "swap.jsonl",
            [twin(0), {"pos": side(1), "neg": side(20, "other")}],
            "task.twins.swap.held_out",
            "swap-held-out.jsonl:11 is held out, but also occurs in training, at swap.jsonl:2.",
        ),
        ("prompts.jsonl", [prompt(25)], "task.twins.swap.held_out", "at prompts.jsonl:1."),
        ("warmup.jsonl", [chat(0), chat(24)], "task.twins.swap.held_out", "at warmup.jsonl:2."),
    ],
)
def test_faults_in_files_are_named_by_line(tmp_path, file, rows, path, words):
    write_files(tmp_path)
    write_rows(tmp_path / file, rows)
    [(found, message)] = errors(tmp_path, {"task.warmup.data": "warmup.jsonl"})
    assert found == expanded(path) and words in message


def test_held_out_prompts_are_compared_with_every_training_file(tmp_path):
    write_files(tmp_path)
    write_rows(tmp_path / "prompts-held-out.jsonl", [prompt(10), prompt(2)])
    found = errors(tmp_path, {"task.warmup.data": "warmup.jsonl"})
    assert {path for path, _ in found} == {"tasks.calls.held_out_prompts"}
    places = [re.search(r"at (\S+)\.", message)[1] for _, message in found]
    assert places == ["prompts.jsonl:3", "swap.jsonl:3", "warmup.jsonl:3"]


def test_held_out_twins_neither_repeat_nor_continue_a_training_request(tmp_path):
    write_files(tmp_path)
    stopping = {"pos": side(1) | {"prefix_calls": [{"name": "wanted"}]}, "neg": side(20)}
    fresh = {"pos": side(21), "neg": side(22)}
    write_rows(tmp_path / "swap-held-out.jsonl", [stopping, fresh, fresh])
    repeat, leak, *_ = (message for _, message in errors(tmp_path, {}))
    assert "swap-held-out.jsonl:3 repeats an earlier twin" in repeat
    assert "swap-held-out.jsonl:1 is held out, but also occurs in training" in leak


def test_pos_only_families_and_own_rewards_need_less(tmp_path):
    write_files(tmp_path)
    for name, start in (("swap", 0), ("swap-held-out", 10)):
        write_rows(tmp_path / f"{name}.jsonl", [{"pos": side(start + n)} for n in range(2)])
    write_rows(tmp_path / "prompts.jsonl", [side(0)])
    changes = {"cmr.pos_only": ["swap"], "task.twins.swap.pos_only": True, "task.reward": "my:own"}
    assert len(load_cmr(tmp_path, changes).profiles) == 4


def test_errors_of_the_manifest_and_of_its_files_come_at_once_with_their_places(tmp_path):
    write_files(tmp_path)
    (tmp_path / "swap.jsonl").write_text("{0\n\n[]\n")
    with pytest.raises(ManifestError) as failure:
        load_cmr(tmp_path, {"task.budget": 0, "cmr.gain": 1, "fsdp": True})
    lines = str(failure.value).replace(f"{tmp_path}/", "").splitlines()
    assert [line.split(": ")[:2] for line in lines] == [
        ["study.yaml:15:13", "tasks.calls.budget"],
        *[["study.yaml:22:15", "variants.cmr.cmr.families.swap"]] * 2,
        ["study.yaml:23:13", "variants.cmr.cmr.gain"],
        ["study.yaml:25:1", "fsdp"],
    ]
    assert [line.split(": ")[2] for line in lines[1:3]] == ["swap.jsonl:1", "swap.jsonl:3"]


def test_a_disabled_block_has_no_problems_and_an_enabled_one_all_of_them():
    block = {"families": {"a": "a.jsonl"}, "mode": "target", "pos_only": ("b",)}
    assert list(method_problems(Cmr(**block))) == []
    found = method_problems(Cmr(enabled=True, **block))
    assert [path for path, _, _ in found] == [("pos_only",), ("mode",)]


def test_the_record_keeps_each_learner_and_teacher(tmp_path):
    changes = {"varies": ["teacher"], "variants.big.learner.teacher": "owner/name"}
    blocks = [DISTIL["blocks"][0] | {"variants": ["plain"]}, DISTIL["blocks"][1]]
    study = load_cmr(tmp_path, DISTIL | changes | {"blocks": blocks})
    restored = Study.from_record(json.loads(json.dumps(study.to_record())))
    assert restored == study
    own = Opd(teacher=TeacherArm(variant="plain"))
    learners = [arm.settings.learner for arm in restored.arms]
    assert learners == [Grpo(), own, own, Opd(teacher="owner/name")]
    assert [list(profile.waits_for) for profile in restored.profiles[::2]] == [
        [],
        *[["teacher"]] * 2,
        [],
    ]


def test_a_pilot_of_students_brings_in_a_pilot_of_their_teacher(tmp_path):
    study = load_cmr(tmp_path, DISTIL | {"pilot": {"block": "distil", "seed": 9}})
    ids = [f"pilot/calls/{arm}/seed_9" for arm in ("grpo/plain", "opd/plain", "opd/cmr")]
    assert [(pilot.id, pilot.steps) for pilot in study.pilots] == [(id_, 2) for id_ in ids]
    assert study.pilots[2].waits_for["teacher"].id == ids[0]
    assert study.profiles[-1].waits_for["teacher"].id == "full/calls/grpo/plain/seed_2"
    assert len(study.shared) == 1


def test_arms_share_a_start_unless_they_differ_in_what_decides_it(tmp_path):
    variants = {"kl": {"kl": 0.1}, "top": {"layers": 2}, "hot": {"temperature": 2}}
    changes = {f"variants.{name}.training": training for name, training in variants.items()}
    study = load_cmr(tmp_path, changes | {"varies": ["kl", "layers", "temperature"]})
    starts = {(p.variant, study.stages_for(p)[0].id) for p in study.profiles}
    assert len(starts) == 5 and len(study.shared) == 3
    assert dict(starts)["plain"] == dict(starts)["cmr"] == dict(starts)["kl"]


def test_the_plan_says_what_spread_of_drift_can_be_certified(tmp_path):
    study = load_cmr(tmp_path, {"task.twins.swap.tolerance": 0.5})
    [row] = plan_record(study)["tolerances"]
    _, high = stats.t.interval(1 - 0.05 / 4, 15, scale=row["largest_sd"] / math.sqrt(16))
    assert high == pytest.approx(0.5)
    text = plan_text(study)
    rows = [line.split() for line in text.splitlines()]
    assert ["calls", "swap", "(template)", "16", "0.5", "0.705"] in rows
    assert "episodes" not in text and "1 shared stage" in text


@pytest.mark.parametrize(
    ("config", "parameters"),
    [
        (CONFIG, 134_515_008),  # SmolLM2-135M
        ({"n_embd": 768, "n_layer": 12, "n_head": 12, "vocab_size": 50257}, 124_439_808),  # GPT-2
    ],
)
def test_a_models_size_follows_from_its_config(config, parameters):
    assert ModelSize.of(config).total == pytest.approx(parameters, rel=0.06)


def test_memory_grows_with_the_trained_share_and_the_families(tmp_path):
    def mib(changes):
        arms = load_cmr(tmp_path, changes).arms
        return [resources(arm.settings, lambda _: CONFIG).memory_mib for arm in arms]

    lora, top, whole = (
        mib({"task.training": training})
        for training in ({"lora_rank": 4, "layers": 4}, {"layers": 4}, {})
    )
    assert lora[0] < top[0] < top[1] < whole[0] < whole[1] - 134e6 * 4 / 2**20
