"""CPU time and peak memory of `studyctl twins` on made-up logs of one agent with eight tools.

Run: python benchmarks/agent_logs.py
"""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from tabulate import tabulate

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.chat_layouts import openai, random_chats
from support.tool_calls import write_rows

LOGS = ((200, (1, 3)), (4000, (1, 3)), (4, (100, 100)))  # chats, and the requests in each


def measure(count: int, rounds: tuple[int, int], folder: Path) -> list[float]:
    chats = list(random_chats(0, count, one_agent=True, rounds=rounds))
    turns = sum(not isinstance(step, str) for _, _, steps in chats for step in steps)
    log, output = write_rows(folder / "log.jsonl", (openai(*it) for it in chats)), folder / "twins"
    command = [sys.executable, "-m", "studyctl.cli", "twins", log, "--output", output]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit("studyctl twins failed.")
    written = sum(path.stat().st_size for path in output.iterdir())
    seconds = usage.ru_utime + usage.ru_stime
    return [count, turns, log.stat().st_size / 1e6, written / 1e6, seconds, usage.ru_maxrss / 1e3]


if __name__ == "__main__":
    rows = []
    for count, rounds in LOGS:
        with TemporaryDirectory() as folder:
            rows.append(measure(count, rounds, Path(folder)))
    headers = ["Chats", "Turns", "MB read", "MB written", "CPU seconds", "Peak MB"]
    print(tabulate(rows, headers, "github", floatfmt=".1f"))
