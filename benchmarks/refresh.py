"""Times a CMR refresh against a plain padded forward and backward on the same twins.

Run: python benchmarks/refresh.py TWINS.jsonl [--model NAME] [--template FILE] [--layers N]

Each method runs in a fresh process: on one core by CPU time, or on a GPU by the clock.
"""

import argparse
import os
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from time import perf_counter, process_time
from typing import Any

import torch
from harness import peak_mib
from studyctl.runtime.cmr import CommonModeRejection
from studyctl.runtime.cmr.margins import margins
from studyctl.runtime.cmr.tree import Tokens
from studyctl.spec.errors import InputError
from tabulate import tabulate
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoTokenizer

FULL_SCHEMAS = r"""
{%- if tools -%}
  {{- '<|im_start|>system\nYou may call these tools.\n' -}}
  {%- for tool in tools %}{{ tool | tojson + '\n' }}{% endfor -%}
  {{- '<|im_end|>\n' -}}
{%- endif -%}
{%- for turn in messages -%}
  {{- '<|im_start|>' + turn.role + '\n' + turn.content -}}
  {%- for call in turn.tool_calls %}<tool_call>{{ call.function | tojson }}</tool_call>{% endfor -%}
  {{- '<|im_end|>\n' -}}
{%- endfor -%}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif -%}
"""

Sides = list[Tokens]  # the twins of one refresh, in sampled order: pos, neg, pos, ...


def load(args: argparse.Namespace) -> Any:
    model = AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32).to(args.device)
    if args.layers:
        model.requires_grad_(False)
        model.get_decoder().layers[-args.layers :].requires_grad_(True)
    model(torch.ones(2, 16, dtype=torch.long, device=args.device)).logits.sum().backward()
    model.zero_grad()  # that pass only warmed up the kernels
    return model


def seconds(args: argparse.Namespace, work: Callable[..., Any], *arguments: Any) -> float:
    def clock() -> float:
        if args.device == "cpu":
            return process_time()
        torch.cuda.synchronize()
        return perf_counter()

    began = clock()
    work(*arguments)
    return clock() - began


def peak(args: argparse.Namespace) -> int:
    return peak_mib() if args.device == "cpu" else torch.cuda.max_memory_allocated() // 2**20


def refresh(args: argparse.Namespace, output: Path) -> dict[str, Any]:
    model, tokenizer = load(args), AutoTokenizer.from_pretrained(args.model)
    tokenizer.chat_template = args.template.read_text("utf-8") if args.template else FULL_SCHEMAS
    config = {
        "enabled": True,
        "families": {"twins": args.twins},
        "decision_token": args.token,
        "pairs_per_refresh": args.pairs,
        "micro_pairs": args.micro_pairs,
    }
    cmr = CommonModeRejection(model, tokenizer, config)
    times, corrections = [], []
    for _ in range(args.repeats):
        times.append(seconds(args, cmr.refresh))
        # A stand-in update. The correction undoes it, so every method is timed on the same weights.
        cmr.directions.move_parameters(torch.tensor([1e-7]))
        corrections.append(seconds(args, cmr.correct))
    family, memory = cmr.families["twins"], peak(args)
    torch.save(cmr.directions.vectors[0].cpu(), output)
    return {
        "times": times,
        "peak": memory,
        "correction": fmean(corrections),
        "family_bytes": cmr.directions.vectors.nbytes,
        "tokens": family.tokens,
        "batches": [family.sequences(cmr.sample("twins", at)) for at in range(args.repeats)],
    }


def padded_logits(model: Any, sides: Sides, last_only: bool) -> Tensor:
    lengths = torch.tensor(list(map(len, sides)), device=model.device)
    rows = torch.nn.utils.rnn.pad_sequence(list(map(torch.tensor, sides)), batch_first=True)
    mask = torch.arange(rows.shape[1], device=model.device) < lengths[:, None]
    inputs = {"input_ids": rows.to(model.device), "attention_mask": mask.long(), "use_cache": False}
    ends = torch.arange(len(sides), device=model.device), lengths - 1
    if last_only:
        return model.get_output_embeddings()(model.get_decoder()(**inputs).last_hidden_state[ends])
    return model(**inputs).logits[ends]


def padded(
    args: argparse.Namespace, output: Path, batches: list[Sides], tokens: Tokens, last_only: bool
) -> dict[str, Any]:
    def estimate(sides: Sides) -> None:
        model.zero_grad()
        for start in range(0, len(sides), 2 * args.micro_pairs):
            logits = padded_logits(model, sides[start : start + 2 * args.micro_pairs], last_only)
            (margins(logits, tokens).sum() / (len(sides) // 2)).backward()

    model = load(args)
    result = {"times": [seconds(args, estimate, sides) for sides in batches], "peak": peak(args)}
    parts = [it.grad.flatten().cpu() for it in model.parameters() if it.requires_grad]
    torch.save(torch.cat(parts), output)
    return result


def cosine(first: Path, second: Path) -> float:
    a, b = (torch.load(path).double() for path in (first, second))
    return float(a @ b / (a.norm() * b.norm()))


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("twins", help="a twin file, such as `studyctl twins` makes of When2Call")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--template", type=Path, help="by default ChatML with full tool schemas")
    parser.add_argument("--token", default="<", help="the decision token")
    parser.add_argument("--layers", type=int, help="train only this many top layers")
    parser.add_argument("--pairs", type=int, default=16)
    parser.add_argument("--micro-pairs", type=int, default=4)
    parser.add_argument("--repeats", type=int, default=3, help="refreshes, each on other twins")
    parser.add_argument("--alone", action="store_true", help="without the padded baselines")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    return parser.parse_args()


def main() -> None:
    args = arguments()
    os.environ["OMP_NUM_THREADS"] = "1"
    pool = ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1)
    with pool, TemporaryDirectory() as folder:
        ours, theirs = Path(folder, "refresh"), Path(folder, "padded")
        found = pool.submit(refresh, args, ours).result()
        time = fmean(found["times"])
        rows = [["refresh", time, None, None, found["peak"], None]]
        baselines = {"padded, all logits": False, "padded, last logits": True}
        for name, last_only in () if args.alone else baselines.items():
            job = pool.submit(padded, args, theirs, found["batches"], found["tokens"], last_only)
            plain = job.result()
            ratios = [a / b for a, b in zip(plain["times"], found["times"], strict=True)]
            spread, mean = f"{min(ratios):.2f} to {max(ratios):.2f}", fmean(plain["times"])
            # In a process of its own, since a child's peak memory starts at its parent's.
            agreement = pool.submit(cosine, ours, theirs).result()
            rows.append([name, mean, mean / time, spread, plain["peak"], agreement])
    headers = ["method", "seconds", "× refresh", "by batch", "peak MiB", "cosine, last batch"]
    print(tabulate(rows, headers, floatfmt=("", ".3f", ".2f", "", "", ".7f")))
    lengths = [len(side) for sides in found["batches"] for side in sides]
    print(f"\nSides of {min(lengths)} to {max(lengths)} tokens, {fmean(lengths):.0f} on average")
    print(f"Memory per family: {found['family_bytes'] / 2**20:.4g} MiB")
    print(f"A correction: {found['correction'] * 1e3:.1f} ms")


if __name__ == "__main__":
    try:
        main()
    except InputError as error:
        raise SystemExit(str(error)) from None
