"""Selects the public study's rows from the output of `studyctl twins`: python public.py FROM TO

Rows are chosen by rules that consult no model. What `twins` held out is split again: a third
is for development, and the rest for the final study.
"""

import json
import sys
import zlib
from pathlib import Path

from generate import Row, write

SOURCE = "simple_python"  # BFCL's requests for one call; When2Call's rows give no arguments
CALL_CHARACTERS = 90  # the most in a prompt's right call, since sampling is the main cost
PROMPTS = TWINS = 64  # to train on, and to hold


def read(folder: str, name: str) -> list[Row]:
    lines = Path(folder, f"{name}.jsonl").read_text(encoding="utf-8").splitlines()
    return [row for row in map(json.loads, lines) if row["id"].startswith(SOURCE)]


def is_usable(prompt: Row) -> bool:
    """Whether the call is short, and the request spells out every value that it needs.

    Other values, such as "EUR" for euros, depend on descriptions that the template leaves out.
    """
    (call,), request = prompt["calls"], prompt["messages"][-1]["content"]
    needed = {key: values for key, values in call["allowed"].items() if "" not in values}
    arguments = ", ".join(f"{key}={values[0]!r}" for key, values in needed.items())
    return len(f"[{call['name']}({arguments})]") <= CALL_CHARACTERS and all(
        any(isinstance(value, str | int | float) and str(value) in request for value in values)
        for values in needed.values()
    )


def is_for_development(row: Row) -> bool:
    """Decided by the needed tool, so that a request's prompt and twin stay together."""
    (tool,) = row.get("pos", row)["tools"]
    return zlib.crc32(tool["function"]["name"].encode()) % 3 == 0


def data_set(folder: str) -> dict[str, list[Row]]:
    prompts = list(filter(is_usable, read(folder, "prompts")))[:PROMPTS]
    # A prompt whose call was demonstrated would leave GRPO nothing to learn.
    asked = {row["id"] for row in prompts}
    twins = read(folder, "swap")
    shown = [
        side for twin in twins if twin["id"] not in asked for side in (twin["pos"], twin["neg"])
    ]
    files = {
        "prompts": prompts,
        "swap": twins[:TWINS],
        "warmup": [
            chat
            for chat in read(folder, "warmup")
            if {"messages": chat["messages"][:-1], "tools": chat["tools"]} in shown
        ],
    }
    held_out = {
        "prompts": list(filter(is_usable, read(folder, "prompts-held-out"))),
        "swap": read(folder, "swap-held-out"),
    }
    for name, rows in held_out.items():
        files[f"{name}-development"] = [row for row in rows if is_for_development(row)]
        files[f"{name}-held-out"] = [row for row in rows if not is_for_development(row)]
    return files


if __name__ == "__main__":
    write(data_set(sys.argv[1]), sys.argv[2])
