"""The scalars that a line of progress.jsonl stands for, by TensorBoard tag."""

from collections.abc import Iterator, Sequence
from typing import Any

_NOT_DRAWN = ("format_version", "attempt", "seconds", "steps", "episodes")
_BY_AGENT = {"metrics": "learner", "evaluation": "evaluation"}  # a fact, and its group of tags
_RENAMED = {"success": "satisfaction"}  # as the report and the evaluations call it

_Scalars = Iterator[tuple[str, Any]]


def scalars(line: dict[str, Any], agents: Sequence[str]) -> dict[str, float | None]:
    """None is a value that was logged as missing. `agents` names the entries of the totals."""
    return {
        tag: value
        for tag, value in _tagged(line, agents)
        if value is None or isinstance(value, int | float)
    }


def _tagged(line: dict[str, Any], agents: Sequence[str]) -> _Scalars:
    for key, fact in line.items():
        if not isinstance(fact, dict):
            if key not in _NOT_DRAWN:
                yield f"train/{key}", fact
        elif key == "values":  # a user's own names
            yield from fact.items()
        elif key == "totals" and line.get("episodes"):
            yield from _by_agent("train", _per_episode(fact, line["episodes"], agents))
        elif key in _BY_AGENT:
            yield from _by_agent(_BY_AGENT[key], fact)


def _per_episode(
    totals: dict[str, Any], episodes: int, agents: Sequence[str]
) -> dict[str, dict[str, float]]:
    """Means by agent and name. What belongs to no agent is under the empty name."""
    means: dict[str, dict[str, float]] = {}
    for name, total in totals.items():
        if isinstance(total, list):
            owners = agents if len(agents) == len(total) else map(str, range(len(total)))
            sums = zip(owners, total, strict=True)
        else:
            sums = [("", total)]
        for agent, each in sums:
            if isinstance(each, int | float):
                means.setdefault(agent, {})[_RENAMED.get(name, name)] = each / episodes
    return means


def _by_agent(group: str, values: dict[str, dict[str, Any]]) -> _Scalars:
    for agent, own in values.items():
        for name, value in own.items():
            yield f"{group}/{name}/{agent}" if agent else f"{group}/{name}", value
    returns = [own.get("return") for agent, own in values.items() if agent]
    if len(returns) > 1 and None not in returns:
        yield f"{group}/summed_return", sum(each or 0 for each in returns)
