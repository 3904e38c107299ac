"""Compiles public LTLf benchmarks, and compares languages and CPU times with MONA's.

Usage: python benchmarks/formulas.py DATASETS CACHE

DATASETS is a checkout of github.com/whitemech/finite-synthesis-datasets. MONA's automata and times
are kept in the folder CACHE, so a second run repeats only studyctl's part.
"""

import hashlib
import json
import re
import resource
import subprocess
import sys
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from harness import peak_mib, timed
from ltlf2dfa.base import MonaProgram
from ltlf2dfa.parser.ltlf import LTLfParser
from studyctl.spec import Dfa, compile_ltlf
from studyctl.spec.ltlf import FormulaTooLargeError, compile_with_warnings
from studyctl.spec.ltlf.limits import MAX_PROPOSITIONS, MAX_STATES
from studyctl.spec.ltlf.syntax import grouping_warnings, parse

MONA_SECONDS = 20
ltlf2dfa_parser = cache(LTLfParser)


def propositions(formula: str) -> list[str]:
    names = dict.fromkeys(re.findall(r"\b[a-z]\w*", formula))
    return [name for name in names if name not in ("true", "false")]


def formulas(datasets: Path) -> dict[str, str]:
    """The distinct formulas that have few enough propositions, each with a file that holds it."""
    found = {}
    for path in sorted(datasets.rglob("*.ltlf")):
        formula = re.sub(r"X(?!\[)", "WX", path.read_text().strip())  # their plain X is weak
        if len(propositions(formula)) <= MAX_PROPOSITIONS:
            found.setdefault(formula, str(path.relative_to(datasets)))
    return found


def mona(formula: str, folder: Path) -> dict[str, Any]:
    """MONA's CPU seconds, and its number of states and automaton if it finished."""
    saved = folder / f"{hashlib.sha256(formula.encode()).hexdigest()[:16]}.json"
    if not saved.exists():
        spelled = formula.replace("X[!]", "X ").replace("&&", "&").replace("||", "|")
        program = MonaProgram(ltlf2dfa_parser()(spelled))
        program.vars = [name.upper() for name in propositions(formula)]  # the order that we use
        (folder / "formula.mona").write_text(program.mona_program())
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        command = ["prlimit", f"--cpu={MONA_SECONDS}", f"--as={2**31}", "mona", "-q", "-u", "-xw"]
        output = subprocess.run([*command, folder / "formula.mona"], capture_output=True, text=True)
        after = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        result: dict[str, Any] = {"seconds": after - before}
        if output.returncode == 0:
            # Its first state reads a dummy letter.
            result["states"] = int(re.findall(r"states: (\d+)", output.stdout)[0]) - 1
            result["automaton"] = output.stdout if result["states"] < 2 * MAX_STATES else None
        saved.write_text(json.dumps(result))
    return json.loads(saved.read_text())


def same_language(dfa: Dfa, automaton: str) -> bool:
    """Whether all pairs of states that a trace of one step or more reaches agree on accepting."""
    head, body = automaton.split("bdd:\n")
    fields = {key: value.split() for key, value in re.findall(r"(?m)^([\w ]+):(.*)", head)}
    nodes = [tuple(map(int, line.split())) for line in body.split("end")[0].splitlines()]
    names = [name.lower() for name in fields["variables"]]
    letters = np.arange(2 ** len(dfa.propositions))
    position = np.zeros_like(letters)
    for name in names:
        position = 2 * position + (letters >> dfa.propositions.index(name) & 1)

    @cache
    def successors(node: int, level: int = 0) -> np.ndarray:
        variable, low, high = nodes[node]
        if variable < 0:
            return np.full(2 ** (len(names) - level), low, np.int16)
        branches = (low, high) if variable == level else (node, node)
        return np.concatenate([successors(branch, level + 1) for branch in branches])

    roots = list(map(int, fields["behaviour"]))
    queue, seen = [(0, int(successors(roots[0])[0]))], set()
    for ours, theirs in queue:
        row = np.frombuffer(dfa.table[ours], np.uint8).astype(int)
        pairs = np.bincount(row * len(roots) + successors(roots[theirs])[position]).nonzero()[0]
        reached = {divmod(pair, len(roots)) for pair in pairs.tolist()} - seen
        seen |= reached
        queue += reached
    return all(dfa.accepting[ours] == (fields["final"][theirs] == "1") for ours, theirs in seen)


def main(datasets: Path, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    compile_ltlf("true")  # builds the parser
    times = {}
    for formula, name in formulas(datasets).items():
        tree = parse(formula)  # the files group chains as we do, and ltlf2dfa does not
        theirs = mona(str(tree) if grouping_warnings(tree) else formula, folder)
        seconds, dfa = timed(compiled, formula)
        if "states" not in theirs:
            outcome = f"{'compiled' if dfa else 'refused'}, and MONA did not finish"
        elif dfa is None:
            outcome = "refused, too many states" if theirs["states"] > MAX_STATES else "MISSED"
        elif not same_language(dfa, theirs["automaton"]):
            outcome = "WRONG"
        else:
            outcome = "same language" if seconds <= max(1, 5 * theirs["seconds"]) else "SLOW"
        times.setdefault(outcome, []).append((seconds, theirs["seconds"]))
        print(f"{name}: {outcome}; {seconds:.3f} s, MONA {theirs['seconds']:.3f} s", flush=True)
    for outcome, pairs in times.items():
        median, most = np.median(pairs, 0).round(3), np.max(pairs, 0).round(3)
        print(f"{outcome}: {len(pairs)}; seconds [ours, MONA's]: median {median}, most {most}")
    print(f"Peak memory: {peak_mib()} MiB")


def compiled(formula: str) -> Dfa | None:
    try:
        return compile_with_warnings.__wrapped__(formula)[0]
    except FormulaTooLargeError:
        return None


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
