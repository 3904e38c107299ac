"""Learning curves: the share of episodes that satisfied each formula, and their return."""

from ...formats.plots import Plot, left_out
from ...results import TaskResults
from ...sections.curves import RETURN, SHARE, Panel, curves_by_arm, curves_by_learner, episode_means
from ...sections.evaluations import EVALUATED_RETURN, evaluation_panel

MAX_AGENTS = 4


def plots(task: TaskResults) -> list[Plot]:
    def panel(agent: str) -> Panel:
        rule = ("threshold", task.settings.objectives[agent].threshold)
        series = episode_means(lambda curve: curve["successes"][agent])
        return Panel("satisfaction", series, rule, agent, SHARE)

    curves = [outcome["curve"] for arm in task.started_arms for outcome in arm.outcomes]
    agents = list(curves[0]["successes"])
    panels = [panel(agent) for agent in agents[:MAX_AGENTS]]
    cut = left_out(len(agents), MAX_AGENTS, "agents")
    found = curves_by_learner(task, "curves", "raw, unshaped satisfaction", panels, cut)
    if all("returns" in curve for curve in curves):
        found += curves_by_arm(task, "returns", "the agents' summed return", [RETURN])
    evaluated = [
        evaluation_panel(
            "satisfaction", f"satisfaction.{agent}", rule=each.rule, title=agent, bounds=SHARE
        )
        for agent, each in zip(agents, panels, strict=False)
    ]
    return [
        *found,
        *curves_by_learner(task, "evaluations", "satisfaction", evaluated, cut),
        *curves_by_arm(task, "evaluated_returns", "the agents' summed return", [EVALUATED_RETURN]),
    ]
