"""Probabilistic shields for PettingZoo environments, in NumPy. See docs/shields.md.

    graph = build_graph(env, settings, focal="player_0", seed=0)  # exact or learned
    shielded = shield_env(env, settings, graph, budget=0.25)
    twin = shielded.share(other_env)  # the same graph, opponent model and pending bundle
    shielded.rebuild(opponent_policy)  # installed by each wrapper at its next reset
    tested = shielded.share(third_env, frozen=True)  # keeps the latest bundle; records nothing
    shielded.bundles.restore(shielded.bundles.to_record())
    value = exact_value(tested, exact_graph(env), focal_policy, opponent_policy)

Wherever choices are flattened into one index, the first choice runs fastest.
"""

from ...spec.kinds.safety.shield import Shield
from ..envs.tabular import Outcome
from .graphs.exact import exact_graph
from .graphs.graph import Collection, Graph, TooLarge
from .graphs.learned import build_graph, collect_graph
from .observations import OpponentPolicy, opponent_table
from .optimum import Value, constrained_optimum
from .policies import FocalPolicy, exact_value
from .wrappers import (
    ParameterizedTransitionShield,
    TransitionShield,
    TruePolicyTransitionShield,
    shield_env,
)

__all__ = [
    "Collection",
    "FocalPolicy",
    "Graph",
    "OpponentPolicy",
    "Outcome",
    "ParameterizedTransitionShield",
    "Shield",
    "TooLarge",
    "TransitionShield",
    "TruePolicyTransitionShield",
    "Value",
    "build_graph",
    "collect_graph",
    "constrained_optimum",
    "exact_graph",
    "exact_value",
    "opponent_table",
    "shield_env",
]
