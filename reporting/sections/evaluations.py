"""Curves of the evaluations that `evaluation.every` makes during training. They feed no claim."""

from typing import Any

from .curves import Outcome, Panel, Series, episode_curves


def evaluation_curves(outcome: Outcome) -> dict[str, Series]:
    """By `NAME.AGENT`, without missing values. `return` alone is what the training curve has."""
    if not (record := outcome.get("evaluations")):
        return {}
    agents, focal = record["agents"], outcome.get("focal")
    columns = {f"{name}.{agent}": each for agent in agents for name, each in agents[agent].items()}
    if focal:
        columns |= agents.get(focal, {})
    elif agents and all("return" in own for own in agents.values()):
        by_step = zip(*(own["return"] for own in agents.values()), strict=True)
        columns["return"] = [None if None in each else sum(each) for each in by_step]
    curves = {}
    for name, values in columns.items():
        known = [each for each in zip(record["steps"], values, strict=True) if each[1] is not None]
        if known:
            curves[name] = Series(*zip(*known, strict=True))
    return curves


def agents_curves(outcome: Outcome) -> dict[str, Series]:
    """The curves of training episodes and, with `evaluation.` before their names, the others."""
    evaluated = {f"evaluation.{name}": each for name, each in evaluation_curves(outcome).items()}
    return episode_curves(outcome) | evaluated


def evaluation_panel(label: str, quantity: str, **keys: Any) -> Panel:
    def series(outcome: Outcome) -> Series | None:
        return evaluation_curves(outcome).get(quantity)

    return Panel(f"evaluated {label}", series, evaluated=True, **keys)


EVALUATED_RETURN = evaluation_panel("return", "return")
