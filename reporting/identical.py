"""Finds arms whose stored outcomes agree on every seed, as when a variant does nothing."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import Any

from ..spec.digests import flatten
from ..spec.phrases import joined
from ..spec.study import ArmId
from .formats.elements import Claim
from .results import ArmResults, TaskResults

_TRAINING = ("curve", "curves", "diagnostics")  # the keys of an outcome that record training
_MIN_DISTINCT = 3  # values over seeds, below which a partial agreement is too easily chance

# What agrees, and what follows from that.
_IDENTICAL = (
    "the same metrics and the same record of training",
    "The seed changes them, so that is no coincidence, and training was identical as far as the "
    "record shows: the variant did nothing.",
)
_UNLOGGED = (
    "the same metrics",
    "The seed changes them, but the variant did nothing that they show. Nothing was logged "
    "by which to compare the training.",
)
_COARSE = (
    "the same metrics",
    "Either the variant did nothing, or what was recorded is too coarse to show its effect, as "
    "when a metric saturates.",
)
_METRICS_ONLY = (
    "the same metrics",
    "The seed changes them, but the variant did nothing that they show, although the "
    "records of training differ.",
)
_TRAINING_ONLY = (
    "the same record of training",
    "The seed changes it, but the variant did nothing in training that it shows, although "
    "the metrics differ.",
)


def identical_arms(task: TaskResults) -> list[str]:
    """A warning for each set of arms that agree, worded as strongly as their outcomes allow."""
    groups: dict[tuple[str, int, tuple[str, str]], list[str]] = defaultdict(list)
    matched: dict[ArmId, ArmId] = {}
    for arm, other in _candidates(task):
        if arm.id in matched or matched.get(other.id) == arm.id:
            continue
        seeds = [seed for seed in arm.judgements if seed in other.judgements]
        if seeds and (agreement := _agreement(arm, other, seeds)):
            matched[arm.id] = other.id
            groups[other.label, len(seeds), agreement].append(arm.label)
    return [
        Claim(
            f"On {task.name}, {joined([other, *labels])} gave {what} on {_shared(seeds)}.",
            inference,
        )
        for (other, seeds, (what, inference)), labels in groups.items()
    ]


def _shared(seeds: int) -> str:
    return f"each of their {seeds:,} shared seeds" if seeds > 1 else "their one shared seed"


def _candidates(task: TaskResults) -> Iterator[tuple[ArmResults, ArmResults]]:
    """Each arm with its control and its first lookalikes. All pairs would take quadratic time."""
    first_with: dict[Hashable, ArmResults] = {}
    for arm in task.started_arms:
        if control := task.controls.get(arm.id):
            yield arm, control
    for arm in task.started_arms:
        seed = min(arm.judgements)
        curves = [arm.outcome_of(seed).get(key) for key in ("curve", "curves")]
        metrics = frozenset((seed, _metrics(arm, seed)) for seed in arm.judgements)
        for key in (metrics, (seed, repr(curves))):
            if (other := first_with.setdefault(key, arm)) is not arm:
                yield arm, other


def _agreement(arm: ArmResults, other: ArmResults, seeds: list[int]) -> tuple[str, str] | None:
    same_metrics = all(_metrics(arm, seed) == _metrics(other, seed) for seed in seeds)
    same_training = all(_trained_alike(arm, other, seed) for seed in seeds)
    metrics = len({_metrics(arm, seed) for seed in seeds}) if same_metrics else 0
    if not same_training:
        return _METRICS_ONLY if metrics >= _MIN_DISTINCT else None
    records: set[str] = set()
    for seed in seeds:
        records.add(repr(_shared_records(arm, other, seed)[0]))
        if len(records) >= _MIN_DISTINCT:
            break
    if not same_metrics:
        return _TRAINING_ONLY if len(records) >= _MIN_DISTINCT else None
    if len(records) > 1:
        return _IDENTICAL
    return _UNLOGGED if metrics >= _MIN_DISTINCT and records == {"{}"} else _COARSE


def _metrics(arm: ArmResults, seed: int) -> Hashable:
    return tuple(arm.judgements[seed].metrics.values())


def _trained_alike(arm: ArmResults, other: ArmResults, seed: int) -> bool:
    ours, theirs = _shared_records(arm, other, seed)
    return ours == theirs


def _shared_records(arm: ArmResults, other: ArmResults, seed: int) -> list[dict[str, Any]]:
    """Each arm's record of training, in the quantities that both have: a variant may log more."""
    ours, theirs = (
        flatten({key: outcome[key] for key in _TRAINING if outcome.get(key)})
        for outcome in (arm.outcome_of(seed), other.outcome_of(seed))
    )
    return [{key: record[key] for key in ours if key in theirs} for record in (ours, theirs)]
