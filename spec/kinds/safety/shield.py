"""A variant's `shield` block, when each of its keys acts, and what its guarantee assumes."""

from typing import Literal, Self

from pydantic import Field, model_validator

from ...planning.activity import Condition, Gates, equals
from ...settings import Model, Probability

MAX_STATES = 1_000_000
MAX_SUCCESSORS = 100  # of a learned graph, whose work per transition grows with their square


class Shield(Model):
    """Keeps the focal agent's probability of a violation within the task's limit."""

    enabled: bool = Field(default=False, description="Train and evaluate through a shield.")
    condition: Literal["ordinary", "mixture", "learned_budgets", "combined"] = Field(
        default="ordinary",
        description="The policy picks an admissible action. It may also mix that with a second "
        "action, share the spare budget among the successors, or do both.",
    )
    graph: Literal["exact", "learned"] = Field(
        default="exact",
        description="The environment's own transitions, or intervals learned from random play.",
    )
    opponents: Literal["worst_case", "uniform", "model", "live"] = Field(
        default="worst_case",
        description="What is assumed of the others: nothing, fixed uniform play, a learned stack "
        "of best responses, or their live policies. Opponents that learn void all but the first.",
    )
    infeasible_start: Literal["error", "least_risk"] = Field(
        default="error",
        description="If no policy can keep the limit: stop, or take the least risk and flag the "
        "episode as uncertified.",
    )
    max_states: int = Field(
        default=200_000, ge=1, le=MAX_STATES, description="A graph with more states is refused."
    )
    collect_steps: int = Field(
        default=200_000,
        ge=1,
        le=1_000_000_000,
        description="Steps of unshielded random play from which the graph is learned.",
    )
    graph_delta: float = Field(
        default=0.05, gt=0, lt=1, description="Probability that some learned interval is wrong."
    )
    max_successors: int | None = Field(
        default=None,
        ge=1,
        le=MAX_SUCCESSORS,
        description="Bound on the successors of a state and joint action. By default the "
        "environment's max_successors.",
    )
    max_triples: int | None = Field(
        default=None,
        ge=1,
        le=10**15,
        description="Bound on non-terminal states times joint actions. By default the "
        "environment's max_triples, or else what max_states allows.",
    )
    arbitrary_share: float = Field(
        default=0.0, ge=0, lt=1, description="Share of the others' play that is left arbitrary."
    )
    rebuild_interval: int = Field(
        default=1, ge=1, description="PPO updates between rebuilds of the certificate."
    )
    levels: int = Field(
        default=2, ge=0, le=8, description="Levels of best response above the fitted model."
    )
    floor_error: Probability = Field(
        default=1e-3,
        lt=1,
        description="Probability that the level floor passes the true level. 0 freezes the floor.",
    )
    window: int = Field(
        default=2000, ge=1, le=10_000_000, description="Recent steps to which level 0 is fitted."
    )

    @model_validator(mode="after")
    def _live_needs_exact_graph(self) -> Self:
        if self.opponents == "live" and self.graph != "exact":
            raise ValueError("opponents: live needs graph: exact")
        return self

    @property
    def mixes(self) -> bool:
        return self.condition in ("mixture", "combined")

    @property
    def learns_budgets(self) -> bool:
        return self.condition in ("learned_budgets", "combined")

    @property
    def rebuilds(self) -> bool:
        return self.opponents in ("model", "live")

    @property
    def top_level(self) -> int:
        return self.levels if self.opponents == "model" else 0

    @property
    def excess(self) -> float:
        """What a moving floor adds to the guaranteed bound."""
        return self.floor_error if self.top_level else 0.0

    @property
    def assumption(self) -> str:
        """What the guarantee rests on, as a phrase for reports."""
        others = {
            "worst_case": "any opponents",
            "uniform": "opponents that play uniformly",
            "model": "opponents that keep to one level of the learned stack",
            "live": "opponents that keep their policies of the last rebuild",
        }[self.opponents]
        if self.arbitrary_share and self.opponents != "worst_case":
            others += f" but for a share of {self.arbitrary_share:g}"
        if self.graph == "exact":
            return f"{others}, on the exact graph"
        return f"{others}, on a learned graph (confidence {1 - self.graph_delta:g})"


_ON = equals("shield.enabled", True)
_LEARNED = (_ON, equals("shield.graph", "learned"))
_MODEL = (_ON, equals("shield.opponents", "model"))


def _opponents(*names: str) -> tuple[Condition, ...]:
    text = f"with shield.opponents: {' or '.join(names)}"
    return _ON, Condition("shield.opponents", names.__contains__, text)


SHIELD_GATES: Gates = {
    "shield.condition": (_ON,),
    "shield.graph": (_ON,),
    "shield.opponents": (_ON,),
    "shield.infeasible_start": (_ON,),
    "shield.max_states": (_ON,),
    "shield.collect_steps": _LEARNED,
    "shield.graph_delta": _LEARNED,
    "shield.max_successors": _LEARNED,
    "shield.max_triples": _LEARNED,
    "shield.arbitrary_share": _opponents("uniform", "model", "live"),
    "shield.rebuild_interval": _opponents("model", "live"),
    "shield.levels": _MODEL,
    "shield.window": _MODEL,
    "shield.floor_error": (
        *_MODEL,
        Condition("shield.levels", lambda levels: levels != 0, "with shield.levels above 0"),
    ),
}
