"""Learning curves of the raw objective: the share of training episodes that satisfied it."""

from ...formats.plots import Plot, left_out
from ...results import TaskResults
from ...sections.curves import Panel, curves_by_learner

MAX_AGENTS = 4


def plots(task: TaskResults) -> list[Plot]:
    def panel(agent: str) -> Panel:
        rule = ("threshold", task.settings.objectives[agent].threshold)
        return Panel("satisfaction", lambda curve: curve["successes"][agent], rule, agent)

    agents = list(task.started_arms[0].outcomes[0]["curve"]["successes"])
    panels = [panel(agent) for agent in agents[:MAX_AGENTS]]
    cut = left_out(len(agents), MAX_AGENTS, "agents")
    return curves_by_learner(task, "curves", "raw, unshaped satisfaction", panels, cut)
