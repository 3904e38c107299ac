"""From an arm's settings and its environment's spaces to its team."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NamedTuple

from ....spec.errors import InputError
from ....spec.ltlf.renaming import form_and_names
from ....spec.settings import CER_WITH_MEMORY, UserCode
from ...envs.boxes import Image
from ...envs.features import Layout
from ...envs.monitor import Monitor
from ...envs.wrappers import Wrapper
from ...envs.wrappers.signals import EpisodeCost, FirstViolation, FormulaReward, PotentialShaping
from ...extensions import checked_settings, load_class, noting_reads
from ...learners import Agent, Learner, StochasticLearner
from ...learners.ops.distributions import Categoricals
from ...networks.loading import module_class, takes_image
from ...networks.modules import is_recurrent
from ...user_code import blame
from .member import Member
from .team import Team

# By the name of the class of their settings. Importing CPO loads torch.
LEARNERS = {
    "Ippo": "studyctl.runtime.learners.ppo:PPO",
    "Mappo": "studyctl.runtime.learners.mappo:MAPPO",
    "Pr2Ippo": "studyctl.runtime.learners.pr2:PR2",
    "Iql": "studyctl.runtime.learners.iql:IQL",
    "Lagrangian": "studyctl.runtime.learners.lagrangian:LagrangianPPO",
    "Cpo": "studyctl.runtime.learners.cpo.learner:CPO",
    "Icpo": "studyctl.runtime.learners.cpo.learner:ICPO",
}
MAX_CONTEXT = 200_000  # entries, each of which has a row in the critic's first layer
# These act whatever the learner reads.
_ALWAYS_ACT = {
    *("num_envs", "rollout_steps", "monitor_encoding"),
    *("share_parameters", "normalise_observations"),
}


class Spaces(NamedTuple):
    """What one agent observes and does."""

    observation_size: int
    actions: Categoricals
    image: Image | None
    action_space: str  # as it prints, since Boxes of one size may differ in their bounds


def assemble(
    settings: Any,
    spaces: Mapping[str, Spaces],
    base: Path,
    global_state_size: Callable[[], int | None],
    layout: Layout | None = None,
) -> Team:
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
            unread["training"] &= {"hidden", "activation"}
    network = module_class(settings.training, base)
    _require_fit(learner, network, settings, spaces)
    if not takes_image(network):  # to it an array's axes mean nothing, and its entries may differ
        spaces = {name: own._replace(image=None) for name, own in spaces.items()}

    wrappers = []
    for number, code in enumerate(settings.wrappers):
        found = load_class(code.reference, base, Wrapper, "studyctl.runtime.envs.wrappers.Wrapper")
        if not any(map(found.overrides, ("observe", "action", "rewrite"))):
            raise InputError(f"{code.reference} does nothing: define observe, action or rewrite.")
        keys = unread.setdefault("wrappers", {}).setdefault(number, {"settings": set()})["settings"]
        wrappers.append((found, noting_reads(checked_settings(found.Settings, code), keys)))

    changes_observations = any(found.overrides("observe") for found, _ in wrappers)
    takes_features = learner.takes_features and not learner.centralised
    shared = {"training": training, "base": base}
    shared["finite_horizon"] = getattr(settings, "horizon_terminates", False)
    if takes_features and settings.training.network == "mlp" and not changes_observations:
        shared["layout"] = layout
    agents = _agents(settings, spaces, shared)
    leaders = tuple(range(len(agents)))
    if settings.training.share_parameters:
        agents, groups = _grouped(settings, agents, list(spaces.values()))
        leaders = leaders if getattr(settings, "trains_apart", False) else groups
    agents = [replace(each, group_size=leaders.count(leaders[each.index])) for each in agents]
    state_size = None
    if learner.centralised:
        state_size = global_state_size() if getattr(own, "global_state", True) else None
        agents = [_with_context(agent, agents, state_size) for agent in agents]
    is_greedy = settings.evaluation.actions == "greedy"
    return Team(
        members=tuple(Member(_built(learner, own, agent), is_greedy) for agent in agents),
        wrappers=tuple(
            _around([_built(found, given, agent) for found, given in wrappers], settings, agent)
            for agent in agents
        ),
        leaders=leaders,
        uses_global_state=state_size is not None,
        unread=unread,
        settings=(training, own, agents[0].cer, *agents, *(given for _, given in wrappers)),
    )


def _require_fit(
    learner: type[Learner], network: type, settings: Any, spaces: Mapping[str, Spaces]
) -> None:
    """Refuse what the arm asks for and the learner cannot do."""
    name = (
        settings.learner.reference if isinstance(settings.learner, UserCode) else learner.__name__
    )
    for agent, own in spaces.items():
        if own.actions.is_continuous and not learner.takes_continuous:
            raise InputError(
                f"{agent} has the continuous action space {own.action_space}, and {name} needs "
                "discrete actions. Use ippo or mappo, or in a safety study ippo_lagrangian."
            )
    has_cer = hasattr(settings, "cer") and settings.cer.enabled
    if is_recurrent(network) and has_cer:
        raise InputError(f"{CER_WITH_MEMORY}. Use a network without memory where CER is on.")
    if is_recurrent(network) and not learner.takes_recurrent:
        raise InputError(
            f"{name} cannot use a recurrent network. Use blocks to keep that variant from it, or "
            "pass the network its memory and set takes_recurrent = True."
        )
    if has_cer and not learner.takes_cer:
        raise InputError(
            f"{name} would ignore CER. Use blocks to keep that variant from it, or act on "
            "agent.cer in its update and set takes_cer = True."
        )
    if settings.evaluation.actions == "greedy" and not issubclass(learner, StochasticLearner):
        raise InputError(
            f"evaluation.actions is greedy, but {name} is no StochasticLearner, so its likeliest "
            "action is unknown. Subclass that, or make its evaluation_policy greedy."
        )


def _agents(settings: Any, spaces: Mapping[str, Spaces], shared: dict[str, Any]) -> list[Agent]:
    objectives = getattr(settings, "objectives", None)
    if objectives and set(spaces) != set(objectives):
        raise InputError(
            f"{settings.env} has the agents {', '.join(spaces)}, but the objectives are for "
            f"{', '.join(objectives)}. Give each agent exactly one objective."
        )
    agents, limit = [], getattr(settings, "target_cost", None)
    for index, (name, (size, actions, image, _)) in enumerate(spaces.items()):
        others = Categoricals(
            tuple(n for k in spaces if k != name for n in spaces[k].actions.sizes)
        )
        agent = Agent(name, index, size, actions, others, cost_limit=limit, image=image, **shared)
        if objectives:
            monitor = Monitor.compile(objectives[name].formula, settings.training.monitor_encoding)
            agent = replace(agent, monitor=monitor, cer=settings.cer, finite_horizon=True)
            agent = replace(agent, ends_when_settled=settings.ends_when_settled)
        agents.append(agent)
    return agents


def _grouped(
    settings: Any, agents: Sequence[Agent], spaces: Sequence[Spaces]
) -> tuple[list[Agent], tuple[int, ...]]:
    """The agents, and for each the first with which it shares parameters.

    A monitor's state is an input, so each agent takes its leader's automaton, with its own names.
    """
    objectives = getattr(settings, "objectives", {})
    forms = [form_and_names(objectives[a.name].formula) if objectives else ((), ()) for a in agents]
    first: dict[Hashable, int] = {}
    leaders = tuple(first.setdefault((spaces[i], form), i) for i, (form, _) in enumerate(forms))
    if len(first) == len(agents):
        alike = "equal spaces" + " and formulas of the same form" * bool(objectives)
        raise InputError(
            f"share_parameters would do nothing: no two learning agents of {settings.env} have "
            f"{alike}. Leave it out on this task."
        )

    def aligned(agent: Agent, leader: int) -> Agent:
        own = dict(zip(forms[leader][1], forms[agent.index][1], strict=True))
        monitor = agents[leader].monitor
        names = tuple(own[name] for name in monitor.propositions)
        monitor = replace(monitor, propositions=names, fingerprint=agent.monitor.fingerprint)
        return replace(agent, monitor=monitor)

    return list(map(aligned, agents, leaders)), leaders


def _with_context(agent: Agent, agents: Sequence[Agent], state_size: int | None) -> Agent:
    others = [each for each in agents if each is not agent]
    if state_size is None:
        size, fix = sum(each.input_size for each in others), "Give the environment a smaller state."
    else:
        size = state_size + sum(each.monitor.width for each in others)
        fix = "Set the learner's global_state to false, or give the environment a smaller state."
    if size > MAX_CONTEXT:
        raise InputError(
            f"The central critic would read {size:,} entries beside {agent.name}'s own, and the "
            f"limit is {MAX_CONTEXT:,}. {fix}"
        )
    return replace(agent, context_size=size)


def _around(own: list[Wrapper], settings: Any, agent: Agent) -> tuple[Wrapper, ...]:
    """The user's wrappers, between the built-in ones that the task needs."""
    inner: list[Wrapper] = []
    if agent.monitor.shown:
        if settings.reward == "formula":
            inner.append(FormulaReward(None, agent))
        # Unless it is on, shaping must not count as a reader of gamma.
        reader = agent if settings.shaping.enabled else replace(agent, training=settings.training)
        inner.append(PotentialShaping(settings.shaping, reader))
    if agent.cost_limit is None:
        return (*inner, *own)
    costs = FirstViolation if settings.counts_violations else EpisodeCost
    return (*inner, *own, costs(None, agent))


def _built(found: type, settings: Any, agent: Agent) -> Any:
    name = f"{found.__module__}:{found.__qualname__}"
    with blame(f"Building {name}(settings, agent)"):
        instance = found(settings, agent)
    if getattr(instance, "agent", None) is not agent:
        raise InputError(f"{name}.__init__ must call super().__init__(settings, agent).")
    return instance
