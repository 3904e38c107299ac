"""Reduces the output of `studyctl twins` to the shop data's sizes: python public.py FROM TO

As in generate.py, calls are judged by name, and most demonstrations put it under the wrong key.
"""

import json
import sys
from pathlib import Path

from generate import DEMONSTRATED, HELD_OUT_PROMPTS, PROMPTS, TWINS, Row, demonstrated_call, write


def read(folder: str, name: str) -> list[Row]:
    lines = Path(folder, f"{name}.jsonl").read_text(encoding="utf-8").splitlines()
    return [json.loads(line) for line in lines]


def data_set(folder: str) -> dict[str, list[Row]]:
    files = {}
    for suffix, count in ("", PROMPTS), ("-held-out", HELD_OUT_PROMPTS):
        for family in "swap", "missing":
            files[family + suffix] = read(folder, family + suffix)[:TWINS]
        single = [row for row in read(folder, f"prompts{suffix}") if len(row["calls"]) == 1]
        files[f"prompts{suffix}"] = [
            row | {"calls": [{"name": row["calls"][0]["name"]}]} for row in single[:count]
        ]
    calls, refusals = [], []
    for row in read(folder, "warmup"):
        made = row["messages"][-1].get("tool_calls", [])
        if len(made) == 1:
            reply = demonstrated_call(made[0]["function"]["name"], len(calls))
            row["messages"][-1] = {"role": "assistant", "content": reply}
            calls.append(row)
        elif not made:
            refusals.append(row)
    return files | {"warmup": calls[: 2 * DEMONSTRATED] + refusals[: 2 * DEMONSTRATED]}


if __name__ == "__main__":
    write(data_set(sys.argv[1]), sys.argv[2])
