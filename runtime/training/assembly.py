"""From an arm's settings and its environment's spaces to its team."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from ...spec.errors import InputError
from ...spec.settings import UserCode
from ..envs.features import Layout
from ..envs.monitor import Monitor
from ..envs.wrappers import Wrapper
from ..envs.wrappers.signals import EpisodeCost, FormulaReward, PotentialShaping
from ..extensions import checked_settings, load_class, noting_reads
from ..learners import Agent, Learner
from ..learners.ops.distributions import Categoricals
from ..user_code import blame
from .team import Team

# By the name of the class of their settings. Importing CPO loads torch.
LEARNERS = {
    "Ippo": "studyctl.runtime.learners.ppo:PPO",
    "Pr2Ippo": "studyctl.runtime.learners.pr2:PR2",
    "Lagrangian": "studyctl.runtime.learners.lagrangian:LagrangianPPO",
    "Cpo": "studyctl.runtime.learners.cpo.learner:CPO",
    "Icpo": "studyctl.runtime.learners.cpo.learner:ICPO",
}
_ALWAYS_ACT = {"num_envs", "rollout_steps", "monitor_encoding"}  # whatever the learner reads

Spaces = Mapping[str, tuple[int, Categoricals]]  # by agent: its observation's size, and its actions


def assemble(settings: Any, spaces: Spaces, base: Path, layout: Layout | None = None) -> Team:
    """The team for the settings of any kind. It has formulas and costs if those have them."""
    unread: dict[str, Any] = {}
    training, code = settings.training, settings.learner
    if isinstance(code, UserCode):
        learner = load_class(code.reference, base, Learner, "studyctl.runtime.learners.Learner")
        own = checked_settings(learner.Settings, code)
        if learner.compiled:  # tracing takes every branch, whereas Python may read a setting late
            unread |= {"training": set(), "learner": {"settings": set()}}
            training = noting_reads(training, unread["training"])
            unread["training"] -= _ALWAYS_ACT
            own = noting_reads(own, unread["learner"]["settings"])
    else:
        learner, own = resolve_name(LEARNERS[type(code).__name__]), code
        if isinstance(training.network, UserCode):
            training = noting_reads(training, unread.setdefault("training", set()))
            unread["training"] &= {"hidden"}

    wrappers = []
    for number, code in enumerate(settings.wrappers):
        found = load_class(code.reference, base, Wrapper, "studyctl.runtime.envs.wrappers.Wrapper")
        if not any(map(found.overrides, ("observe", "action", "rewrite"))):
            raise InputError(f"{code.reference} does nothing: define observe, action or rewrite.")
        keys = unread.setdefault("wrappers", {}).setdefault(number, {"settings": set()})["settings"]
        wrappers.append((found, noting_reads(checked_settings(found.Settings, code), keys)))

    changes_observations = any(found.overrides("observe") for found, _ in wrappers)
    is_folded = learner.takes_features and settings.training.network == "mlp"
    shared = {"training": training, "base": base}
    if is_folded and not changes_observations:
        shared["layout"] = layout
    agents = _agents(settings, spaces, shared)
    return Team(
        learners=tuple(_built(learner, own, agent) for agent in agents),
        wrappers=tuple(
            _around([_built(found, given, agent) for found, given in wrappers], settings, agent)
            for agent in agents
        ),
        unread=unread,
    )


def _agents(settings: Any, spaces: Spaces, shared: dict[str, Any]) -> list[Agent]:
    objectives = getattr(settings, "objectives", None)
    if objectives and set(spaces) != set(objectives):
        raise InputError(
            f"{settings.env} has the agents {', '.join(spaces)}, but the objectives are for "
            f"{', '.join(objectives)}. Give each agent exactly one objective."
        )
    agents, limit = [], getattr(settings, "target_cost", None)
    for index, (name, (size, actions)) in enumerate(spaces.items()):
        others = Categoricals(tuple(n for k in spaces if k != name for n in spaces[k][1].sizes))
        agent = Agent(name, index, size, actions, others, cost_limit=limit, **shared)
        if objectives:
            monitor = Monitor.compile(objectives[name].formula, settings.training.monitor_encoding)
            agent = replace(agent, monitor=monitor, cer=settings.cer, finite_horizon=True)
        agents.append(agent)
    return agents


def _around(own: list[Wrapper], settings: Any, agent: Agent) -> tuple[Wrapper, ...]:
    """The user's wrappers, between the built-in ones that the task needs."""
    inner: list[Wrapper] = []
    if agent.monitor.shown:
        if settings.reward == "formula":
            inner.append(FormulaReward(None, agent))
        # Unless it is on, shaping must not count as a reader of gamma.
        reader = agent if settings.shaping.enabled else replace(agent, training=settings.training)
        inner.append(PotentialShaping(settings.shaping, reader))
    return (*inner, *own, *([] if agent.cost_limit is None else [EpisodeCost(None, agent)]))


def _built(found: type, settings: Any, agent: Agent) -> Any:
    name = f"{found.__module__}:{found.__qualname__}"
    with blame(f"Building {name}(settings, agent)"):
        instance = found(settings, agent)
    if getattr(instance, "agent", None) is not agent:
        raise InputError(f"{name}.__init__ must call super().__init__(settings, agent).")
    return instance
