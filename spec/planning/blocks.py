"""Crosses each block's tasks, learners, variants and seeds."""

from collections.abc import Collection, Iterable, Sequence
from itertools import product
from typing import NamedTuple, TypeVar

from ..errors import suggest
from ..manifest import Block, Manifest, SeedRange, seed_values
from ..parsing.findings import Findings, KeyPath
from ..phrases import listed, quoted

MAX_PROFILES = 100_000
MAX_ARMS = 10_000

T = TypeVar("T")


class Combination(NamedTuple):
    """A place in a block's crossing, which becomes an arm once its settings are resolved."""

    block: str
    task: str
    learner: str
    variant: str
    seeds: tuple[int, ...]


def is_known(
    name: str, choices: Collection[str], noun: str, path: KeyPath, findings: Findings
) -> bool:
    """Whether a name is among the choices. If not, that is reported."""
    if name not in choices:
        findings.error(path, f"unknown {noun} {quoted(name)}", suggest(name, choices))
    return name in choices


def cross_blocks(manifest: Manifest, findings: Findings) -> list[Combination]:
    """The cells of every block, in order, but for those with an error, which is reported."""
    learners = manifest.listed_learners or list(manifest.all_learners)[:1]
    _check_size(manifest, len(learners), findings)
    _distinct([block.name for block in manifest.blocks], "block", ("blocks",), findings)
    shared_seeds = distinct_seeds(manifest.seeds, ("seeds",), findings)
    if manifest.seeds and all(block.seeds for block in manifest.blocks):
        findings.error(("seeds",), "no block uses these seeds", "Remove them.")
    cells = []
    planned: dict[tuple[str, str, str], set[int]] = {}
    first_block: dict[tuple[str, str, str], str] = {}
    stopping = manifest.stopping_blocks
    for index, block in enumerate(manifest.blocks):
        path = ("blocks", index)
        seeds = distinct_seeds(block.seeds, (*path, "seeds"), findings) or shared_seeds
        if not seeds:
            fix = "Add it, as in `seeds: [0, 1, 2]` or `seeds: {start: 0, count: 10}`."
            findings.error(("seeds",), "the key 'seeds' is missing", fix)
        cases = _cases(block, manifest, learners, path, findings)
        variants = _names(block.variants, manifest.variants, "variant", path, findings)
        for (task, learner), variant in product(cases, variants):
            earlier = planned.setdefault((task, learner, variant), set())
            if repeated := sorted(earlier.intersection(seeds)):
                cause = f"repeated profiles: {task}/{learner}/{variant}, seeds {listed(repeated)}"
                findings.error(path, cause, "Plan each profile in one block, once.")
            else:
                first = first_block.setdefault((task, learner, variant), block.name)
                if earlier and (until := stopping.get(block.name) or stopping.get(first)):
                    cause = f"{task}/{learner}/{variant} is in two blocks, {first} and {block.name}"
                    fix = "Give an arm that stops early all its seeds in one."
                    findings.error(until, cause, fix)
                earlier.update(seeds)
                cells.append(Combination(block.name, task, learner, variant, seeds))
    return cells


def _check_size(manifest: Manifest, learners: int, findings: Findings) -> None:
    """Refuse a plan that is too large, before any of it is built."""
    arms = profiles = 0
    for block in manifest.blocks:
        per_task = len(block.learners or ()) or learners
        cases = sum(1 if case.learner else per_task for case in block.cases or ())
        cases = cases or len(block.tasks or manifest.tasks) * per_task
        count = cases * len(block.variants or manifest.variants)
        arms += count
        profiles += count * len(seed_values(block.seeds or manifest.seeds))
    for count, limit, noun in ((profiles, MAX_PROFILES, "profiles"), (arms, MAX_ARMS, "arms")):
        if count > limit:
            cause = f"the plan has {count:,} {noun}, and the limit is {limit:,}"
            path = ("seeds",) if manifest.seeds and noun == "profiles" else ("blocks",)
            findings.error(path, cause, "Use fewer seeds or variants, or split the study.")
            findings.stop()


def _cases(
    block: Block,
    manifest: Manifest,
    default_learners: Sequence[str],
    path: KeyPath,
    findings: Findings,
) -> list[tuple[str, str]]:
    learners, known = default_learners, manifest.all_learners
    if block.learners:
        learners = _names(block.learners, known, "learner", path, findings)
    if block.cases is None:
        return list(product(_names(block.tasks, manifest.tasks, "task", path, findings), learners))
    if block.tasks:
        findings.error((*path, "tasks"), "the block also has cases", "Keep one of the two.")
    if block.learners and all(case.learner for case in block.cases):
        findings.error((*path, "learners"), "every case names its own learner", "Remove this key.")
    cases = []
    for index, case in enumerate(block.cases):
        place = (*path, "cases", index)
        has_task = is_known(case.task, manifest.tasks, "task", (*place, "task"), findings)
        for learner in [case.learner] if case.learner else learners:
            has_learner = is_known(learner, known, "learner", (*place, "learner"), findings)
            if has_task and has_learner:
                cases.append((case.task, learner))
    return cases


def _names(
    names: Sequence[str] | None,
    choices: Collection[str],
    noun: str,
    block: KeyPath,
    findings: Findings,
) -> list[str]:
    if names is None:
        return list(choices)
    path = (*block, f"{noun}s")
    for index, name in enumerate(names):
        is_known(name, choices, noun, (*path, index), findings)
    return [name for name in _distinct(names, noun, path, findings) if name in choices]


def distinct_seeds(
    seeds: tuple[int, ...] | SeedRange | None, path: KeyPath, findings: Findings
) -> tuple[int, ...]:
    return _distinct(seed_values(seeds)[:MAX_PROFILES], "seed", path, findings)


def _distinct(items: Iterable[T], noun: str, path: KeyPath, findings: Findings) -> tuple[T, ...]:
    seen: dict[T, None] = {}
    for index, item in enumerate(items):
        if item in seen:
            findings.error((*path, index), f"repeated {noun} {quoted(item)}", "List each once.")
        seen[item] = None
    return tuple(seen)
