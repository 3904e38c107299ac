"""CMR on one GPU, at the size of its authors' model.

Run: python benchmarks/scale.py {passes,sampling,study} [--model NAME] [--gib 24]

passes    times a refresh, a correction and a distillation gradient, by precision and checkpointing
sampling  times the sampler against transformers' generate on one prompt at a time
study     runs plain against cmr, under GRPO and distillation, with `studyctl run`

The models have published architectures and random weights, and the data is made up, so nothing is
downloaded. The figures show cost and the mechanism, and not what a pretrained model would learn.
"""

import argparse
import json
import os
import random
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

import numpy as np
import torch
import yaml
from studyctl.runtime.cmr import CommonModeRejection
from studyctl.runtime.cmr.logit_model import CachingLogitModel, LogitModel
from studyctl.runtime.cmr.training.data import WeightedCompletion
from studyctl.runtime.cmr.training.sampling import Sampler
from studyctl.runtime.cmr.training.trainers import Divergence, backward
from tabulate import tabulate
from transformers import AutoConfig, AutoModelForCausalLM

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.tiny_lm import DEVICE, TOOLS, tiny_tokenizer, tool, twin
from support.tool_calls import write_rows

MODELS: dict[str, dict[str, Any]] = {
    "qwen3.5-0.8b": {  # three layers in four are of linear attention
        "model_type": "qwen3_5_text",
        "vocab_size": 248_320,
        "hidden_size": 1024,
        "intermediate_size": 3584,
        "num_hidden_layers": 24,
        "num_attention_heads": 8,
        "num_key_value_heads": 2,
        "head_dim": 256,
        "linear_num_value_heads": 16,
    },
    "qwen3-0.6b": {
        "model_type": "qwen3",
        "vocab_size": 151_936,
        "hidden_size": 1024,
        "intermediate_size": 3072,
        "num_hidden_layers": 28,
        "num_attention_heads": 16,
        "num_key_value_heads": 8,
        "head_dim": 128,
    },
    "tiny": {  # to try this script without a GPU
        "model_type": "qwen3",
        "vocab_size": 512,
        "hidden_size": 32,
        "intermediate_size": 32,
        "num_hidden_layers": 2,
        "num_attention_heads": 1,
        "num_key_value_heads": 1,
        "head_dim": 16,
    },
}
SAMPLES, NEW_TOKENS = 8, 64
REWARD = """
def reward(completion, row):
    return completion.startswith("<tool_call>") * (0.5 + 0.5 * ("weather" in completion))
"""


def build(name: str) -> Any:
    torch.manual_seed(0)
    stop = tiny_tokenizer().eos_token_id
    config = AutoConfig.for_model(**MODELS[name], tie_word_embeddings=True, eos_token_id=stop)
    with torch.device(DEVICE):
        return AutoModelForCausalLM.from_config(config).eval()


def twins(indices: range, tools: int) -> list[dict[str, Any]]:
    """Twins with about `tools` more tools of their own, so that they share no long prefix."""
    rows = []
    for index in indices:
        rng = random.Random(index)
        count = rng.randint(tools // 2, tools * 3 // 2)
        others = [tool(f"{rng.choice(TOOLS)}{rng.randrange(100)}") for _ in range(count)]
        rows.append({k: it | {"tools": it["tools"] + others} for k, it in twin(index).items()})
    return rows


def prompts(count: int, tools: int) -> list[tuple[int, ...]]:
    tokenizer = tiny_tokenizer()
    sides = [row["pos"] for row in twins(range(count), tools)]
    chats = (
        tokenizer.apply_chat_template(it["messages"], it["tools"], add_generation_prompt=True)
        for it in sides
    )
    return [tuple(chat["input_ids"]) for chat in chats]  # pyright: ignore


def measured(work: Callable[..., Any], *arguments: Any) -> tuple[float, float, Any]:
    """Seconds by the clock, the peak GiB on the GPU, and the result."""
    if DEVICE == "cuda":
        torch.cuda.synchronize()
        torch.cuda.reset_peak_memory_stats()
    began = perf_counter()
    result = work(*arguments)
    if DEVICE == "cuda":
        torch.cuda.synchronize()
    return perf_counter() - began, torch.cuda.max_memory_allocated() / 2**30, result


def passes(args: argparse.Namespace, folder: Path) -> None:
    model, rows, rng = build(args.model), [], np.random.default_rng(0)
    path = write_rows(folder / "twins.jsonl", twins(range(16), args.tools))
    config = {"enabled": True, "families": {"swap": str(path)}}
    examples = [
        WeightedCompletion(prompt, tuple(rng.integers(256, size=NEW_TOKENS).tolist()), 0.0)
        for prompt in prompts(4, args.tools)
        for _ in range(SAMPLES)
    ]
    exact = None
    for bf16, recompute in (False, None), (True, None), (True, True):
        lm = LogitModel(model, bf16=bf16, gradient_checkpointing=recompute)
        cmr = CommonModeRejection(model, tiny_tokenizer(), config, logit_model=lm)
        for _ in range(2):  # the first warms up the kernels
            refresh = measured(cmr.refresh)
            cmr.directions.move_parameters(torch.tensor([1e-7]))  # which the correction undoes
            correction = measured(cmr.correct)
        direction = cmr.directions.vectors[0, ::7].cpu().double()  # a sample is enough
        exact = direction if exact is None else exact
        cosine = float(direction @ exact / (direction.norm() * exact.norm()))
        sides = cmr.families["swap"].sequences()
        del cmr
        loss = measured(backward, lm, examples, [Divergence("kl", 1.0, lm.logits_at)])
        model.zero_grad()
        name = ("bf16" if bf16 else "fp32") + (", every layer recomputed" if recompute else "")
        rows.append([name, *refresh[:2], cosine, correction[0] * 1e3, *loss[:2]])
    headers = ["", "refresh s", "GiB", "cosine", "correction ms", "gradient s", "GiB"]
    print(tabulate(rows, headers, floatfmt=("", ".2f", ".1f", ".5f", ".0f", ".2f", ".1f")))
    print(
        f"{model.num_parameters():,} parameters; {np.mean(list(map(len, sides))):.0f} tokens a side"
    )


def sampling(args: argparse.Namespace, _: Path) -> None:
    """No completion stops, and with random weights no two agree: the most work that can be."""
    model, rows = build(args.model), []

    def generate(asked: list[tuple[int, ...]]) -> None:
        for prompt in asked:
            batch = torch.tensor([prompt] * SAMPLES, device=DEVICE)
            lengths = {"min_new_tokens": NEW_TOKENS, "max_new_tokens": NEW_TOKENS}
            mask = torch.ones_like(batch)
            model.generate(batch, attention_mask=mask, do_sample=True, top_k=0, **lengths)

    def add(name: str, count: int, work: Callable[..., Any], *arguments: Any) -> None:
        seconds, peak, _ = measured(work, prompts(count, args.tools), *arguments)
        rows.append([name, count, seconds, count * SAMPLES * NEW_TOKENS / seconds, peak])

    generate([(1, 2, 3)])
    add("generate, fp32", 2, generate)
    for bf16 in False, True:
        sampler = Sampler(CachingLogitModel(model, [], {}, bf16=bf16), (), NEW_TOKENS, 1.0)
        sampler.sample([(1, 2, 3)], SAMPLES, np.random.default_rng(0))
        for count in 8, args.prompts:
            name = f"sampler, {'bf16' if bf16 else 'fp32'}"
            add(name, count, sampler.sample, SAMPLES, np.random.default_rng(0))
    headers = ["", "prompts", "seconds", "tokens a second", "GiB"]
    print(tabulate(rows, headers, floatfmt=("", "", ".2f", ".0f", ".1f")))


def write_study(args: argparse.Namespace, folder: Path) -> None:
    """The warm-up calls half of the time, and names one of two tools. The reward wants one."""

    def chat(index: int, side: dict[str, Any]) -> dict[str, Any]:
        call = {"function": {"name": TOOLS[index // 2 % 2], "arguments": "{}"}}
        reply = {"tool_calls": [call]} if index % 2 else {"content": "No."}
        return side | {"messages": [*side["messages"], {"role": "assistant", **reply}]}

    def sides(first: int, count: int) -> list[dict[str, Any]]:
        found = (row["pos"] for row in twins(range(first, first + count), args.tools))
        return [it | {"tools": [*it["tools"][1:], *map(tool, TOOLS[:2])]} for it in found]

    calls = {"calls": [{"name": "weather"}]}
    files = {
        "warmup": [chat(*each) for each in enumerate(sides(0, 1024))],
        "prompts": [side | calls for side in sides(2000, 128)],
        "prompts-held-out": [side | calls for side in sides(3000, 16)],
        "swap": twins(range(4000, 4128), args.tools),
        "swap-held-out": twins(range(5000, 5032), args.tools),
    }
    for name, rows in files.items():
        write_rows(folder / f"{name}.jsonl", rows)
    build(args.model).save_pretrained(folder / "model")
    tiny_tokenizer().save_pretrained(folder / "model")
    (folder / "rewards.py").write_text(REWARD)
    task = {
        "model": "model",
        "device": DEVICE,
        "prompts": "prompts.jsonl",
        "held_out_prompts": "prompts-held-out.jsonl",
        "reward": "rewards:reward",
        "twins": {"swap": {"held_out": "swap-held-out.jsonl"}},
        "warmup": {"data": "warmup.jsonl", "steps": 4 * args.steps, "lr": 1e-4},
        "budget": args.steps,
        "training": {"bf16": True, "max_new_tokens": 24, "lr": 1e-6},
    }
    hold = {"enabled": True, "families": {"swap": "swap.jsonl"}}
    manifest = {
        "kind": "cmr",
        "name": "scale",
        "seeds": [1],
        "tasks": {"calls": task},
        "learners": {"grpo": {}, "opd": {"teacher": {"variant": "plain"}}},
        "variants": {"plain": {}, "cmr": {"cmr": hold}},
        "control": "plain",
        "evaluation": {"points": 2},
        "blocks": [{"name": "rl", "learners": ["grpo"]}, {"name": "distil", "learners": ["opd"]}],
    }
    (folder / "study.yaml").write_text(yaml.safe_dump(manifest, sort_keys=False))


def study(args: argparse.Namespace, folder: Path) -> None:
    write_study(args, folder)
    torch.cuda.empty_cache()
    command = [sys.executable, "-m", "studyctl.cli", "run", "study.yaml"]
    began, rows = perf_counter(), []
    status = subprocess.run(command, cwd=folder, check=False).returncode
    for path in sorted(folder.glob("exports/scale/full/*/*/*/seed_1/result.json")):
        outcome = json.loads(path.read_text())["outcome"]
        curve = outcome["curve"]["families"]["swap"]
        rows.append(
            [
                " ".join(path.parts[-4:-2]),
                curve["common"][-1] - curve["common"][0],
                *(curve["needed"][at] for at in (0, -1)),
                *(np.mean(outcome["skill"][when]) for when in ("start", "end")),
                outcome["train_seconds"] / outcome["steps"],
            ]
        )
    headers = ["", "drift", "p(call), start", "end", "skill, start", "end", "seconds a step"]
    print(tabulate(rows, headers, floatfmt=".3f"), f"\n{perf_counter() - began:.0f} s in all")
    raise SystemExit(status)


def main() -> None:
    parts = {each.__name__: each for each in (passes, sampling, study)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", choices=parts)
    parser.add_argument("--model", choices=MODELS, default="qwen3.5-0.8b")
    parser.add_argument("--gib", type=float, help="use only this much of the GPU's memory")
    parser.add_argument("--tools", type=int, default=10, help="in a prompt, of 45 tokens each")
    parser.add_argument("--prompts", type=int, default=64, help="in the larger job of `sampling`")
    parser.add_argument("--steps", type=int, default=12, help="of each arm of `study`")
    parser.add_argument("--keep", type=Path, help="a folder in which to leave the study")
    args = parser.parse_args()
    if DEVICE != "cuda" and (args.gib or args.model != "tiny"):
        parser.error("torch finds no GPU. Only `--model tiny`, without --gib, runs without one.")
    if args.gib:
        share = min(1.0, args.gib * 2**30 / torch.cuda.mem_get_info()[1])
        torch.cuda.set_per_process_memory_fraction(share)
        os.environ["PYTORCH_CUDA_ALLOC_CONF"] = f"per_process_memory_fraction:{share}"  # workers'
    with TemporaryDirectory() as scratch:
        parts[args.part](args, args.keep or Path(scratch))


if __name__ == "__main__":
    main()
