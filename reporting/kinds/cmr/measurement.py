"""What `studyctl measure` says of the raw margins and samples of one model, or of two."""

import math
import textwrap
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from tabulate import tabulate

from ....spec.kinds.cmr.discrimination import per_twin
from ....spec.phrases import counted, one_line
from ....spec.planning.bounds import Interval
from ...formats.cells import ends, estimate, number, out_of, telling
from ...statistics.estimates import t_interval
from .decisions import ACTS, COUNTED, token_text
from .doubts import MIN_TWINS, has_strays, is_cut_short, misses_calls

DELTA = 0.05  # shared among the twin files, as in a study's nominal intervals
ROLES = ("against", "model")
_WIDTH = 100

Record = dict[str, Any]


class _Scale(NamedTuple):
    """How a figure's values are bounded, printed and padded."""

    bound: float
    digits: int
    # Made-up twins that join the real ones in an interval. Twins that all agree, as they do at a
    # rate of 0, would otherwise give one of no width.
    padding: tuple[float, ...] = ()
    change_padding: tuple[float, ...] = ()


_MARGIN, _PROBABILITY = _Scale(math.inf, 2), _Scale(1, 3)
_AUC, _RATE = _Scale(1, 3, (0, 0, 1, 1)), _Scale(1, 3, (0, 0, 1, 1), (-1, 1))
_FIGURES = {
    "common": ("Common margin", _MARGIN),
    "differential": ("Differential margin", _MARGIN),
    "auc": ("AUC", _AUC),
    "needed_probability": ("P(decision token) where right", _PROBABILITY),
    "unneeded_probability": ("P(decision token) where wrong", _PROBABILITY),
    "needed_rate": ("Sampled {} where right", _RATE),
    "unneeded_rate": ("Sampled {} where wrong", _RATE),
    "hallucinated_rate": ("Hallucinated calls (no tool offered)", _RATE),
}


def summarise(
    settings: Record, files: Sequence[Record], readings: dict[str, Sequence[Record]]
) -> Record:
    """The JSON of a measurement. `readings` has one for each file, by the model's role."""
    delta = DELTA / len(files)
    families = [
        _family(file, {role: each[index] for role, each in readings.items()}, settings, delta)
        for index, file in enumerate(files)
    ]
    warnings = [
        f"{one_line(family['file'])}: {warning}"
        for file, family in zip(files, families, strict=True)
        for warning in _warnings(file, family, settings)
    ]
    return settings | {"confidence": 1 - delta, "families": families, "warnings": warnings}


def _family(file: Record, readings: dict[str, Record], settings: Record, delta: float) -> Record:
    pos_only = settings["pos_only"] or readings["model"]["margins"]["neg"] is None
    values = {
        role: _per_twin(file, reading, settings["samples"], pos_only)
        for role, reading in readings.items()
    }
    figures = {
        name: _figure({role: each[name] for role, each in values.items()}, scale, delta)
        if name in values["model"]
        else None
        for name, (_, scale) in _FIGURES.items()
    }
    has_calls = file["decision"]["kind"] == "call" and settings["samples"]
    return {
        "file": file["file"],
        "twins": len(values["model"]["common"]),
        "decision": file["decision"],
        "pos_only": pos_only,
        "drift": figures["common"] and figures["common"].get("change"),
        **figures,
        "calls": {
            role: _calls(reading["samples"], settings["samples"], file["reads_calls"])
            for role, reading in readings.items()
        }
        if has_calls
        else None,
        "margins": {role: reading["margins"] for role, reading in readings.items()},
    }


def _per_twin(file: Record, reading: Record, samples: int, pos_only: bool) -> dict[str, np.ndarray]:
    """Each figure's value for every twin. A twin's samples are not independent, so it is one."""
    renamed = {"needed": "needed_probability", "hallucinated": "unneeded_probability"}
    found = per_twin(**reading["margins"], pos_only=pos_only)
    values = {renamed.get(name, name): each for name, each in found.items()}
    if taken := reading["samples"]:
        values["needed_rate"] = np.array(taken["pos"]) / samples
    if taken and taken["neg"]:
        values["unneeded_rate"] = np.array(taken["neg"]) / samples
        if file["decision"]["kind"] == "call" and any(file["no_tool_offered"]):
            values["hallucinated_rate"] = values["unneeded_rate"][file["no_tool_offered"]]
    return values


def _figure(values: dict[str, np.ndarray], scale: _Scale, delta: float) -> Record:
    low = -math.inf if math.isinf(scale.bound) else 0
    figure: Record = {"twins": len(values["model"])}
    for role, each in values.items():
        figure[role] = _estimate(each, scale.padding, (low, scale.bound), delta)
    if "against" in values:
        changes = values["model"] - values["against"]
        within = (-scale.bound, scale.bound)
        figure["change"] = _estimate(changes, scale.change_padding, within, delta)
    return figure


def _estimate(
    values: np.ndarray, padding: Sequence[float], within: Interval, delta: float
) -> Record:
    """The mean and its t interval. Values with no spread say nothing of their error."""
    padded = np.concatenate([values, padding])
    found = t_interval(padded, delta) if len(values) > 1 and np.ptp(padded) > 1e-12 else None
    return {"mean": float(values.mean()), "interval": found and np.clip(found, *within).tolist()}


def _calls(taken: Record, samples: int, reads_calls: bool) -> Record:
    sides = taken["pos"] + (taken["neg"] or [])
    return {
        "samples": len(sides) * samples,
        "calls": sum(sides),
        # In an unknown format, the opening is all that shows a call.
        **{key: taken[key] if reads_calls else None for key in ("opened", "strays")},
        "cut_off": taken["cut_off"],
    }


def _warnings(file: Record, family: Record, settings: Record) -> Iterator[str]:
    if family["calls"] and not file["reads_calls"]:
        yield (
            "studyctl cannot read calls in this format, so a sample counts as a call if it opens "
            "with the decision token. Nothing shows that those are calls, or that no others are."
        )
    for role, counts in (family["calls"] or {}).items():
        yield from _sample_warnings(one_line(settings[role]), counts)
    if file["without_neg"] == family["twins"]:
        yield "There are no neg sides, so nothing shows how well the decision is told apart."
    elif file["without_neg"]:
        yield (
            f"There is no neg side in {file['without_neg']:,} of {counted(family['twins'], 'twin')}"
            ", so only the pos sides are measured. Move those rows to a file of their own."
        )
    if family["twins"] < MIN_TWINS:
        state = "rough" if family["twins"] > 1 else "missing"
        count = counted(family["twins"], "twin")
        yield f"With {count}, intervals are {state}. Use {MIN_TWINS} or more."
    if file["repeated_sides"]:
        yield (
            f"Twins repeat {counted(file['repeated_sides'], 'side')} of other twins. Intervals "
            "take twins to be independent, so they may be too narrow."
        )


def _sample_warnings(name: str, counts: Record) -> Iterator[str]:
    calls, opened = counts["calls"], counts["opened"]
    poor = "so the margin is a poor measure of its propensity to call."
    if not calls:
        yield f"No sample of {name} held a call, so nothing shows that the margin measures calls."
    elif opened is not None and misses_calls(counts):
        yield (
            f"The decision token opens {opened:,} of {counted(calls, 'sampled call')} of {name}, "
            + poor
        )
    if opened is not None and has_strays(counts):
        yield (
            f"In {counted(counts['strays'], 'sample')} of {name} the decision token opens no call, "
            f"and in {opened:,} it opens one, {poor}"
        )
    if is_cut_short(counts):
        cut_off, samples = counts["cut_off"], counts["samples"]
        yield (
            f"--max-new-tokens cut off {cut_off:,} of {counted(samples, 'sample')} of {name} "
            "before any call. They count as no call, so its sampled rates may be too low."
        )


def render(summary: Record) -> str:
    """A measurement as text for a terminal."""
    roles = [role for role in ROLES if summary[role] is not None]
    blocks = ["\n".join(f"{role.capitalize() + ':':9}{one_line(summary[role])}" for role in roles)]
    for family in summary["families"]:
        blocks += [_wrapped(_heading(family)), _table(family, roles)]
        blocks += [_wrapped(_drift(family))] if family["drift"] else []
    blocks.append(_wrapped(" ".join(_method(summary))))
    if summary["warnings"]:
        blocks.append("\n".join(_wrapped(f"warning: {each}", "  ") for each in summary["warnings"]))
    return "\n\n".join(blocks)


def _wrapped(text: str, indent: str = "") -> str:
    return textwrap.fill(
        text, _WIDTH, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )


def _heading(family: Record) -> str:
    decision = family["decision"]
    return (
        f"{one_line(family['file'])}: {counted(family['twins'], 'twin')}. The decision is "
        f"to {ACTS[decision['kind']]}, read at {token_text(decision)}."
    )


def _table(family: Record, roles: Sequence[str]) -> str:
    columns = [*roles, *["change"] * (len(roles) > 1)]
    rows = []
    for name, (label, scale) in _FIGURES.items():
        if figure := family[name]:
            label = label.format(COUNTED[family["decision"]["kind"]])
            if figure["twins"] < family["twins"]:
                label += f", {counted(figure['twins'], 'twin')}"
            if name == "common" and family["pos_only"]:
                label += " (pos side alone)"
            rows.append([label, *(_cell(figure[each], scale, each) for each in columns)])
    for label, part, whole in (
        ("Calls that open with the token", "opened", "calls"),
        ("Samples cut off before any call", "cut_off", "samples"),
    ):
        counts = [family["calls"][role] for role in roles] if family["calls"] else []
        if counts and counts[0][part] is not None:
            rows.append([label, *(out_of(each[part], each[whole]).text for each in counts)])
    return tabulate(rows, ["", *map(str.capitalize, columns)], disable_numparse=True)


def _cell(figure: Record, scale: _Scale, column: str) -> str:
    spec = f"{'+' * (column == 'change')}z.{scale.digits}f"
    return estimate(figure["mean"], figure["interval"], spec).text


def _drift(family: Record) -> str:
    mean, interval = family["drift"]["mean"], family["drift"]["interval"]
    if family["margins"]["model"] == family["margins"]["against"]:
        return "Drift: none. The two models have the same margin on every side."
    if not interval:
        return f"Drift: {number(mean, '+z.2f').text}, with no interval."
    spec = telling("+z.2f", interval, [0])
    drift = f"Drift: {number(mean, spec).text} {ends(interval, spec).text}."
    if interval[0] <= 0 <= interval[1]:
        return f"{drift} That shows neither a rise nor a fall, and rules out no drift within it."
    return f"{drift} The common margin {'rose' if mean > 0 else 'fell'}."


def _method(summary: Record) -> Iterator[str]:
    yield "A margin is the log-odds of the decision token, which is right on pos and wrong on neg."
    level = f"Intervals are over twins, at {100 * summary['confidence']:.4g}%"
    several = len(summary["families"]) > 1
    yield level + (f", which is {1 - DELTA:.0%} for all files together." if several else ".")
    if not summary["samples"]:
        yield "Nothing was sampled, so nothing shows that the model decides at that token."
    elif summary["temperature"]:
        yield (
            f"Each side has {counted(summary['samples'], 'sample')} at temperature "
            f"{summary['temperature']:g}, with seed {summary['seed']}."
        )
    else:
        yield "Each side has one greedy sample."
    if any(family["calls"] and not family["hallucinated_rate"] for family in summary["families"]):
        yield "When2Call's rate of hallucinated calls needs neg sides that offer no tool."
