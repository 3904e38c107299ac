"""A study's plan, as a record and as text."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from typing import Any

from ..execution import Slurm
from ..kinds import KINDS
from ..kinds.kind import PlanTable
from ..phrases import counted, listed, one_line
from ..profile import Profile
from ..study import FORMAT_VERSION, ArmId, Study
from .adaptive.choice import value_text
from .designs import SUITE, Design, arm_labels, designs, pooling_sentences, suite_designs
from .power import Requirement, claims, requirements

MAX_COMPARISONS = 40  # rows in the text
_NOTABLE_WAIT_SECONDS = 300


def plan_record(study: Study, power: dict[str, Any] | None = None) -> dict[str, Any]:
    def entries(profiles: Sequence[Profile]) -> list[dict[str, Any]]:
        keys = ("task", "learner", "variant", "seed", "block", "steps")
        return [{key: getattr(profile, key) for key in keys} for profile in profiles]

    return {
        "format_version": FORMAT_VERSION,
        "name": study.name,
        "output": str(study.output),
        "profiles": entries(study.profiles),
        "pilots": entries(study.pilots),
        **({"tuning": _tuning_entries(study)} if study.tuning_runs else {}),
        "shared": list(study.shared),
        "families": study.families,
        "thresholds": [
            {
                "task": need.task,
                "agent": need.threshold.agent,
                "comparator": need.threshold.comparator,
                "threshold": need.threshold.value,
                "episodes": study.manifest.evaluation.episodes,
                "_".join(KINDS[study.kind].counted): {
                    "nominal": need.nominal,
                    "corrected": need.corrected,
                },
            }
            for need in requirements(study)
        ],
        **{table.key: table.rows for table in _own_tables(study)},
        "claims": [family._asdict() for family in claims(designs(study))],
        "comparisons": [_comparison(design) for design in _all_designs(study)],
        **({"power": power} if power else {}),
        "notes": notes(study),
        "warnings": list(study.warnings),
    }


def plan_text(study: Study, power: dict[str, Any] | None = None) -> str:
    steps = sum(profile.steps for profile in study.profiles)
    shared = f", {counted(len(study.shared), 'shared stage')}" if study.shared else ""
    tuning = f", {counted(len(study.tuning_runs), 'tuning run')}" if study.tuning_runs else ""
    most = "at most " if study.stops_early else ""
    training = f"{steps:,} training steps, " if steps else ""  # a custom study has no budgets
    columns = ("Block", "Task", "Learner", "Variants", "Seeds", *["Steps each"] * bool(steps))
    sections = [
        f"{study.name}: {most}{counted(len(study.profiles), 'profile')}, {training}"
        f"{counted(len(study.pilots), 'pilot run')}{tuning}{shared}\nOutput: {study.output}",
        _table(columns, (row[: len(columns)] for row in _arm_rows(study))),
        _tuning(study),
        _stopping(study),
        _thresholds(study),
        *map(_own_table, _own_tables(study)),
        _table(
            ("Family", "Profiles", "Contrasts", "Seeds", "Seeds for a claim"), _family_rows(study)
        ),
        _power(study, power) if power else _comparisons(study),
        "\n".join(
            [f"Note: {note}" for note in notes(study)]
            + [f"Warning: {warning}" for warning in study.warnings]
        ),
    ]
    return "\n\n".join(filter(None, sections))


def _tuning_entries(study: Study) -> list[dict[str, Any]]:
    keys = ("task", "learner", "variant", "point", "steps")
    return [
        {"id": arm.id_of(seed), "seed": seed} | {key: getattr(arm, key) for key in keys}
        for arm in study.arms
        if arm.stage == "tuning"
        for seed in arm.seeds
    ]


def _tuning(study: Study) -> str:
    if not (runs := study.tuning_runs) or not (tuning := study.manifest.tuning):
        return ""
    steps, seeds = sum(run.steps for run in runs), list(dict.fromkeys(run.seed for run in runs))
    rows = ((one_line(k), listed(map(value_text, each), 12)) for k, each in tuning.grid.items())
    return (
        f"Tuning comes first: {counted(len(runs), 'run')}{f' and {steps:,} steps' * bool(steps)}, "
        f"for {counted(len({run.arm_name for run in runs}), 'arm')} on seeds {_seeds(seeds)}.\n"
    ) + _table(("Key", "Values"), rows)


def _stopping(study: Study) -> str:
    if not study.stops_early:
        return ""
    sequential = [design for design in designs(study) if design.contrast.sequential]
    text = (
        "An arm stops once its comparisons are settled, which takes "
        f"{counted(min(design.seeds_to_settle for design in sequential), 'seed')} or more."
    )
    if not any(design.margin and design.width for design in sequential):
        text += " Arms that do not differ will use every seed, unless the metric has a range and "
        text += "families.margin is set."
    return text


def notes(study: Study) -> list[str]:
    """Advice on a design that is valid, but has too few seeds, pools blocks or waits for Slurm."""
    planned, labels = _all_designs(study), arm_labels(study)
    pooling = pooling_sentences([(_name(d, labels), d) for d in planned if d.blocks])
    return [note for note in (_seeds_note(study, planned), *pooling, _polling_note(study)) if note]


def _seeds_note(study: Study, planned: Sequence[Design]) -> str | None:
    short = [design for design in planned if not (design.can_win or design.can_show_mean)]
    if not short:
        return None
    labels = arm_labels(study)
    which = listed(_name(design, labels) for design in short)
    return (
        "Too few seeds for any statement, whatever the results, in: "
        f"{'every comparison' if len(short) == len(planned) > 1 else which}. "
        f"Differences will be description only. With {max(d.seeds_needed for d in short)} seeds, "
        "an arm that wins on every seed would pass."
    )


def _all_designs(study: Study) -> list[Design]:
    by_task = designs(study)
    return [*by_task, *suite_designs(study, by_task)]


def _name(design: Design, labels: Mapping[ArmId, str]) -> str:
    contrast = design.contrast
    place = SUITE if contrast.task == SUITE else f"on {contrast.task}"
    return f"{labels[contrast.arm]} against {labels[contrast.against]} {place}"


def _comparison(design: Design) -> dict[str, Any]:
    contrast = design.contrast
    return {
        "family": contrast.family,
        "tasks": design.tasks,
        "arm": contrast.arm._asdict(),
        "against": contrast.against._asdict(),
        "seeds": len(contrast.seeds),
        "sequential": contrast.sequential,
        "pooled_blocks": design.blocks,
        "range": design.measure.range,
        "seeds_needed": design.seeds_needed,
        "mean_seeds_needed": design.mean_seeds_needed,
        "can_show_wins": design.can_win,
        "can_show_mean": design.can_show_mean,
    }


def _comparisons(study: Study) -> str:
    labels, planned = arm_labels(study), _all_designs(study)

    def row(design: Design) -> Sequence[str]:
        mean = f"needs {design.mean_seeds_needed} seeds or more" if design.width else "no range"
        return (
            _name(design, labels),
            f"{len(design.contrast.seeds):,}",
            "possible" if design.can_win else f"needs {design.seeds_needed} seeds",
            "possible" if design.can_show_mean else mean,
        )

    if not planned:
        return ""
    header = ("Comparison", "Seeds", "Statement on wins", "Statement on the mean")
    rest = len(planned) - MAX_COMPARISONS
    return (
        _table(header, map(row, planned[:MAX_COMPARISONS]))
        + (f"\n--json lists {rest:,} more." if rest > 0 else "")
        + "\nPossible is not likely: --effect D --sd S, or --like DIR, gives the chances."
    )


def _power(study: Study, power: dict[str, Any]) -> str:
    labels, entries = arm_labels(study), power["comparisons"]
    titles = {"wins": "Wins", "mean": "Mean differs", "equivalent": "Same mean"}
    if study.manifest.families.margin is None:
        del titles["equivalent"]

    def cells(entry: dict[str, Any], key: str) -> Sequence[str]:
        if (found := entry[key]) is None:
            return "no margin" if entry["mean"] else "no range", "-"
        chance, seeds = found["chance"], found["seeds_for_80"]
        share = ">99%" if chance > 0.99 else "<1%" if 0 < chance < 0.01 else f"{chance:.0%}"
        if found["never"]:
            return share, "never"
        return share, f"{seeds:,}" if seeds else f"over {power['most_seeds']:,}"

    def row(entry: dict[str, Any]) -> Sequence[str]:
        arms = " against ".join(labels[ArmId(**entry[side])] for side in ("arm", "against"))
        assumed = (f"{entry[key]:.3g}" for key in ("effect", "sd"))
        chances = (cell for key in titles for cell in cells(entry, key))
        return f"{arms} on {entry['task']}", f"{entry['seeds']:,}", *assumed, *chances

    columns = (name for title in titles.values() for name in (title, "Seeds for 80%"))
    table = _table(("Comparison", "Seeds", "Effect", "SD", *columns), map(row, entries))
    nevers = dict.fromkeys(
        f"Never, under {title}: {entry[key]['never']}."
        for key, title in titles.items()
        for entry in entries
        if entry[key] and entry[key]["never"]
    )
    warnings = (f"Warning: {warning}" for warning in power["warnings"])
    lines = map(one_line, (*nevers, *power["assumptions"], *warnings))
    return "\n".join(["The chance of each statement:", table, *lines])


def _polling_note(study: Study) -> str | None:
    execution = study.manifest.execution
    if execution.slurm is None and execution.executor != "slurm":
        return None
    slurm = execution.slurm or Slurm()
    at_once = min(slurm.jobs_at_once, len(study.profiles))
    estimate = KINDS[study.kind].rough_seconds
    work = sum(len(arm.seeds) * estimate(arm.settings, arm.steps) for arm in study.arms) / at_once
    waiting = slurm.polling_seconds(len(study.pilots) + len(study.tuning_runs), len(study.profiles))
    limiting = [f"execution.slurm.{k}" for k in ("profiles_per_job", "poll") if getattr(slurm, k)]
    if not limiting or waiting <= max(2 * work, _NOTABLE_WAIT_SECONDS):
        return None
    return (
        f"On Slurm, polling would dominate: the study would last at least {_duration(waiting)}, "
        f"for work of the order of {_duration(work)}. Remove {' and '.join(limiting)}."
    )


def _arm_rows(study: Study) -> Iterable[Sequence[str]]:
    for (block, task, learner, seeds, steps), arms in groupby(
        (arm for arm in study.arms if arm.stage != "tuning"),
        lambda a: (
            a.block if a.stage == "full" else "(pilot)",
            a.task,
            a.learner,
            a.seeds,
            a.steps,
        ),
    ):
        variants = [arm.variant for arm in arms]
        shown = ", ".join(variants) if len(variants) <= 8 else counted(len(variants), "variant")
        yield block, task, learner, shown, _seeds(seeds), f"{steps:,}"


def _thresholds(study: Study) -> str:
    rows = [_requirement_row(need) for need in requirements(study)]
    if not rows:
        return ""
    families, episodes = study.manifest.families, study.manifest.evaluation.episodes
    return (
        f"{KINDS[study.kind].counted[0].capitalize()} in {episodes:,} episodes that certify a "
        f"threshold ({families.bound}, delta {families.delta:g}):\n"
    ) + _table(("Task", "Agent", "Threshold", "Nominal", "Corrected"), rows)


def _own_tables(study: Study) -> Sequence[PlanTable]:
    return KINDS[study.kind].plan_tables(study.manifest, study.families, study.base)


def _own_table(table: PlanTable) -> str:
    def cell(value: object) -> str:
        return f"{value:.3g}" if isinstance(value, float) else one_line(str(value))

    rows = ([cell(row[key]) for key in table.columns] for row in table.rows)
    return f"{table.title}\n{_table(list(table.columns.values()), rows)}"


def _requirement_row(need: Requirement) -> Sequence[str]:
    agent, comparator, value, _ = need.threshold
    limit = "" if comparator in (">=", ">") else "at most "
    counts = (f"{limit}{count:,}" for count in (need.nominal, need.corrected))
    return need.task, one_line(agent), f"{comparator} {value:g}", *counts


def _family_rows(study: Study) -> Iterable[Sequence[str]]:
    planned = {family: rest for family, *rest in claims(designs(study))}
    for family, size in study.families.items():
        yield family, f"{size:,}", *map(str, planned.get(family, (0, "-", "-")))


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Aligned columns. Importing tabulate for this would take a sixth of `plan`'s time."""
    lines = [header, *rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def _seeds(seeds: Sequence[int]) -> str:
    if len(seeds) > 2 and list(seeds) == list(range(seeds[0], seeds[0] + len(seeds))):
        return f"{seeds[0]}-{seeds[-1]}"
    return ", ".join(map(str, seeds)) if len(seeds) <= 5 else counted(len(seeds), "seed")


def _duration(length: float) -> str:
    if length >= 7200:
        return f"{length / 3600:,.1f} h"
    return f"{length / 60:.0f} min" if length >= 120 else f"{length:.0f} s"
