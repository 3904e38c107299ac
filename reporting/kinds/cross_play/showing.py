"""A task's cross-play in sentences and tables."""

from collections.abc import Iterator, Sequence

from ....spec.phrases import counted, joined
from ...formats.cells import Row, number, out_of, span, whole
from ...formats.elements import Element, folded, table
from ...sections.environment import cap_clause, cap_column, greedy_clause
from .teams import SATISFACTION, CrossPlay, Quantity

LEGEND = (
    "In cross-play, one agent of a profile is replaced by the same agent from another seed of its "
    "arm. The seeds that a profile meets are the next in order, whatever their results. Self-play "
    "is the profile's own team, measured in the same way. Satisfaction is averaged over agents and "
    "returns are summed; a mean is over each seed's teams, and then over seeds. Teams share their "
    "seeds, so these figures describe the trained policies and test nothing."
)
_PLAY = {"self_play": "self-play", "cross_play": "cross-play"}


def conclusion(arms: Sequence[CrossPlay]) -> str:
    task, teams = arms[0].task, counted(sum(len(arm.teams) for arm in arms), "mixed team")
    clauses = []
    for quantity in dict.fromkeys(each for arm in arms for each in arm.quantities):
        changes = joined(_change(arm, quantity) for arm in arms if quantity in arm.quantities)
        clauses.append(f"{quantity.label} goes {changes}")
    return (
        f"Cross-play on {task.name}, in {teams}{cap_clause(task)}{greedy_clause(task)} "
        "(description only). "
        f"With one agent from another seed, {'; '.join(clauses)}."
    )


def _change(arm: CrossPlay, quantity: Quantity) -> str:
    own, mixed = (format(each, quantity.digits) for each in arm.means(quantity.of_team).values())
    return f"from {own} to {mixed} in {arm.arm.label}"


def tables(arms: Sequence[CrossPlay]) -> list[Element]:
    name = arms[0].task.name
    agents = (row for arm in arms for row in _agent_rows(arm))
    return [
        *table(f"cross_play-{name}", (row for arm in arms for row in _arm_rows(arm))),
        *folded("Cross-play of every agent", table(f"cross_play_agents-{name}", agents)),
    ]


def _arm_rows(arm: CrossPlay) -> Iterator[Row]:
    for quantity in arm.quantities:
        means, digits = arm.means(quantity.of_team), quantity.digits
        yield {
            "Arm": arm.arm.label,
            "Measure": quantity.label,
            "Self-play": number(means["self_play"], digits),
            "Cross-play": number(means["cross_play"], digits),
            "Difference": number(means["cross_play"] - means["self_play"], f"+z{digits}"),
            "Range of mixed teams": span(arm.mixed(quantity), digits),
            "Mixed teams": whole(len(arm.teams)),
            "Seeds: crossed/needed": out_of(len(arm.by_seed), len(arm.arm.by_seed)),
            "Episodes per team": _episodes(arm, quantity),
        } | cap_column(arm.task)


def _episodes(arm: CrossPlay, quantity: Quantity) -> str:
    counts = {0 if team.exact and quantity is SATISFACTION else team.episodes for team in arm.teams}
    return joined(f"{count:,}" if count else "exact" for count in sorted(counts))


def _agent_rows(arm: CrossPlay) -> Iterator[Row]:
    for agent in arm.agents:
        row: Row = {"Arm": arm.arm.label, "Agent": agent}
        for quantity in arm.quantities:
            for play, mean in arm.means(quantity.of_agent(agent)).items():
                row[f"{quantity.name.capitalize()} in {_PLAY[play]}"] = number(
                    mean, quantity.digits
                )
        yield row
