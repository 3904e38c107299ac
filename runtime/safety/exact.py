"""The exact return and risk of a trained focal policy, where the environment can be listed."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from ...spec.errors import InputError
from ..learners.ops.distributions import Augmented
from ..shields import Graph, constrained_optimum, exact_graph, exact_value, opponent_table
from ..shields.observations import check_observations
from ..shields.protocol import Subject
from ..user_code import blame
from .collector import SafetyCollector
from .env import SafetyEnvs

_BATCH = 4096  # policies are asked about batches of every size; one size means one program
# Paid for by every profile. Push's widest condition, combined, takes at most 4.3 million.
_MAX_BRANCHES = 5_000_000
_LIMIT_TRIALS = 8
_FIGURES = ("return", "risk", "optimum")
# A sample of so many returns may lie so many standard errors, and this share, from the exact one.
_FEWEST_RETURNS, _RETURN_ERRORS, _RETURN_SHARE = 30, 6, 0.02
_NEEDS = ("shield_state", "transitions", "observe_state")


class Listing(NamedTuple):
    """The exact graph behind exact figures, or why there is none."""

    graph: Graph | None
    reason: str | None = None
    offered: bool = True  # the environment has the methods for one


def list_graph(task: SafetyEnvs, *, keeps_outcomes: bool = False) -> Listing:
    """Exact figures are optional, so no fault that is found here fails a profile."""
    settings = task.settings
    if task.others:
        return Listing(None, "The others follow a function, with unknown probabilities.", False)
    with closing(task.make_base()) as env:
        if absent := [n for n in _NEEDS if not (hasattr(env, n) or hasattr(env.unwrapped, n))]:
            return Listing(None, f"The environment has no {' or '.join(absent)}.", False)
        try:
            with blame("Listing the states"):
                subject = Subject(env, settings.focal, task.horizon)
                if not (horizon := subject.horizon()):
                    return Listing(None, "The environment declares no horizon.")
                if not task.keeps_horizon:
                    _require_no_earlier_limit(subject, horizon)
                read = subject.players if settings.others == "learning" else [subject.focal]
                check_observations(subject, horizon, read)
                graph = exact_graph(
                    *(env, settings.focal),
                    max_states=settings.shield.max_states,
                    horizon=horizon,
                    keeps_outcomes=keeps_outcomes,
                )
                return Listing(graph)
        except InputError as error:
            return Listing(None, str(error))


def _require_no_earlier_limit(subject: Subject, horizon: int) -> None:
    """A graph knows of no truncation but its horizon."""
    live = subject.live()
    for seed in range(_LIMIT_TRIALS):
        if any(step.truncated for step in live.random_episode(seed, horizon - 1)):
            raise InputError(
                f"The environment truncates at step {live.length}, before its horizon."
            )


def withheld_figures(
    figures: dict[str, Any], horizon: int, episodes: Mapping[str, np.ndarray], returns: np.ndarray
) -> dict[str, Any]:
    """What to replace in a user's exact figures, where play shows that the graph leaves things out.

    `episodes` are those of training, and `returns` the focal agent's in evaluation.
    """
    early = episodes["length"][(episodes.get("truncated", 0) > 0) & (episodes["length"] < horizon)]
    if len(early):
        reason = f"The environment truncates at step {early[0]}, before its horizon."
        return dict.fromkeys(_FIGURES) | {"approximate": False, "reason": reason}
    if figures["return"] is None or len(returns) < _FEWEST_RETURNS:
        return {}
    error = returns.std(ddof=1) / len(returns) ** 0.5
    slack = _RETURN_ERRORS * error + _RETURN_SHARE * abs(figures["return"])
    if abs(returns.mean() - figures["return"]) <= slack + 1e-6 * abs(returns).max():
        return {}
    reason = (
        f"The sampled return, {returns.mean():.4g}, is over {_RETURN_ERRORS} standard errors from "
        "the computed one. Check the rewards that transitions lists."
    )
    return {"return": None, "optimum": None, "reason": reason}


def exact_figures(
    collector: SafetyCollector, policies: Sequence[Any], listing: Listing
) -> dict[str, Any]:
    """Against the final opponents. A figure that cannot be computed is None, with a `reason`."""
    settings, focal, graph = collector.task.settings, collector.focal, listing.graph
    figures: dict[str, Any] = dict.fromkeys(_FIGURES)
    figures |= {"limit": settings.limit, "approximate": False, "reason": listing.reason}
    if graph is None:
        return figures
    if reason := collector.team.members[0].why_no_probabilities:
        return figures | {"reason": f"There are no exact figures, since {reason}."}
    is_greedy = settings.evaluation.actions == "greedy"

    def policy(observations: np.ndarray, masks: np.ndarray) -> Any:
        size, parts = len(observations), []
        for start in range(0, size, _BATCH):
            chosen = np.arange(start, start + _BATCH) % size
            ask = collector.outputs[focal.index]
            parts.append(ask(policies[focal.index], observations[chosen], masks[chosen]))
        outputs, joint = (np.concatenate(part)[:size] for part in zip(*parts, strict=True))
        if not isinstance(focal.actions, Augmented):
            return joint
        mean, log_std = focal.actions.gaussian(jnp.asarray(outputs))
        return joint, np.asarray(mean), np.exp(log_std) * (not is_greedy)

    # The opponents are asked without their masks, so the greedy choice has to come after those.
    opponents = collector.opponents([each._replace(is_greedy=None) for each in policies])
    with closing(collector.task.open(collector.shield, frozen=True)) as live:
        base = collector.shield.env if collector.shield else live.env
        try:
            with blame("Following the policies"):
                table = None
                if settings.others == "learning":
                    table = opponent_table(base, graph, opponents, greedy=is_greedy)
                if settings.limit is not None:
                    best = constrained_optimum(graph, settings.limit, table)
                    figures["optimum"] = best.expected_return if best else None
                value = exact_value(live.env, graph, policy, table, max_branches=_MAX_BRANCHES)
        except InputError as error:
            return figures | {"reason": str(error)}
    computed = {"return": value.expected_return, "risk": value.risk}
    return figures | computed | {"approximate": not value.exact}
