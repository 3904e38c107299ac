"""A small CMR study's manifest and files, with a model folder that holds no real weights."""

import json
from pathlib import Path

import yaml
from studyctl.spec import load_study
from support.spec import changed
from support.tool_calls import write_rows

CONFIG = {
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "vocab_size": 49152,
    "tie_word_embeddings": True,
}
HOLD = {"enabled": True, "families": {"swap": "swap.jsonl"}}
BASE = {
    "kind": "cmr",
    "name": "toy",
    "output": "out",
    "seeds": [1, 2],
    "tasks": {
        "calls": {
            "model": "model",
            "prompts": "prompts.jsonl",
            "held_out_prompts": "prompts-held-out.jsonl",
            "twins": {"swap": {"held_out": "swap-held-out.jsonl"}},
            "budget": 8,
        }
    },
    "variants": {"plain": {}, "cmr": {"cmr": HOLD}},
    "control": "plain",
}
DISTIL = {
    "learners": {"grpo": {}, "opd": {"teacher": {"variant": "plain"}}},
    "blocks": [{"name": "rl", "learners": ["grpo"]}, {"name": "distil", "learners": ["opd"]}],
}


def side(number, tool="wanted"):
    return {"messages": [{"role": "user", "content": f"Task {number}"}], "tools": [{"name": tool}]}


def twin(number):
    return {"pos": side(number), "neg": side(number, "other")}


def prompt(number):
    return side(number) | {"calls": [{"name": "wanted"}]}


def chat(number):
    row = side(number)
    return row | {"messages": [*row["messages"], {"role": "assistant", "content": "No."}]}


def write_files(folder):
    files = {
        "swap.jsonl": map(twin, range(4)),
        "prompts.jsonl": map(prompt, range(4)),
        "warmup.jsonl": map(chat, range(4)),
        "swap-held-out.jsonl": map(twin, range(10, 26)),
        "prompts-held-out.jsonl": map(prompt, range(10, 14)),
    }
    for name, rows in files.items():
        write_rows(folder / name, rows)
    (folder / "template.jinja").write_text("{{ tools }}\n{{ messages }}\n")
    (folder / "model").mkdir()
    (folder / "model/config.json").write_text(json.dumps(CONFIG, indent=1))
    (folder / "model/model.safetensors").write_bytes(bytes(100))


def manifest_text(changes):
    """BASE with values set by dotted key. `task.` and `cmr.` are short for the task and block."""
    keys = {expanded(key): value for key, value in changes.items()}
    return yaml.safe_dump(changed(keys, BASE), sort_keys=False)


def expanded(key):
    for short, long in (("task.", "tasks.calls."), ("cmr.", "variants.cmr.cmr.")):
        if key.startswith(short):
            return long + key.removeprefix(short)
    return key


def write_study(folder, changes):
    if not (folder / "model").exists():
        write_files(folder)
    path = Path(folder, "study.yaml")
    path.write_text(manifest_text(changes))
    return path


def load_cmr(folder, changes):
    return load_study(write_study(folder, changes))
