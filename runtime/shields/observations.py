"""What agents see in each state of an exact graph, so that their policies can be read off."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from pettingzoo import ParallelEnv

from ...spec.errors import InputError
from ...spec.kinds.safety.shield import MAX_STATES
from ..heartbeat import beat
from ..seeding import seeded_globals
from .graphs.exact import exact_graph
from .graphs.graph import MAX_TABLE, Graph, TooLarge
from .protocol import FlatAgent, Subject, joint_product
from .stack import new_table, opponent_mask

# From an agent and its flat observations, float32[batch, size], to float[batch, flat action].
OpponentPolicy = Callable[[Any, np.ndarray], Any]

MAX_OBSERVATIONS = 5_000_000  # pairs of a state and a step at which an agent may act
_TRIAL_EPISODES, _TRIAL_STEPS = 8, 200  # along which observe_state is compared
_ROUNDING = 1e-3  # of a sum of probabilities in low precision


class ObservationTable(NamedTuple):
    """One agent's observations wherever it may have to act."""

    vectors: np.ndarray  # float32[observation, size], all different
    number: np.ndarray  # int[steps left, state]: a row of `vectors`; 0 where no episode acts


_TABLES: WeakKeyDictionary[Graph, dict[int, ObservationTable]] = WeakKeyDictionary()


def observation_table(subject: Subject, graph: Graph, agent: int) -> ObservationTable:
    """The observations of the agent at this index, listed once for each graph."""
    known = _TABLES.setdefault(graph, {})
    if agent not in known:
        known[agent] = _list_observations(subject, graph, agent)
    return known[agent]


def episode_observations(subject: Subject, graph: Graph, agent: int) -> ObservationTable:
    """`observation_table`, with those after an episode's last step too. It needs a horizon."""
    vectors, number = observation_table(subject, graph, agent)
    acting = _acting(graph)
    ended = np.zeros_like(acting)
    for steps_left in range(1, graph.layers):
        ended[steps_left - 1, graph.successor[acting[steps_left]]] = True
    ended &= ~acting
    ended[:, graph.sink] = False  # which pads the successors
    last = _list_observations(subject, graph, agent, ended)
    number = np.where(ended, last.number + len(vectors), number)
    return ObservationTable(np.concatenate([vectors, last.vectors]), number)


@seeded_globals()
def check_observations(subject: Subject, horizon: int | None, players: Sequence[FlatAgent]) -> None:
    """Refuses an observe_state that random play contradicts. This resets the environment."""
    observe, live = subject.method("observe_state"), subject.live()

    def compare() -> None:
        state, steps_left = subject.state(), horizon - live.length if horizon else None
        for player in players:
            real = live.observations[live.ids.index(player.agent)].vector
            seen = observe(state, steps_left, player.agent)
            listed = player.spaces.observe(seen, {}, final=True).vector
            if len(wrong := np.flatnonzero(~np.isclose(listed, real, atol=1e-6))):
                raise InputError(
                    f"observe_state disagrees with what {player.agent} observes in the state "
                    f"{state!r:.200} at step {live.length}: entry {wrong[0]} is "
                    f"{listed[wrong[0]]:g}, not {real[wrong[0]]:g}. A wrapper that changes "
                    "observations needs an observe_state of its own."
                )

    for seed in range(_TRIAL_EPISODES):
        live.reset(seed)
        compare()
        for step in live.random_episode(
            seed, min(horizon - 1, _TRIAL_STEPS) if horizon else _TRIAL_STEPS
        ):
            if not (step.terminated or step.truncated):
                compare()


def opponent_table(
    env: ParallelEnv, graph: Graph, policy: OpponentPolicy, *, greedy: bool = False
) -> np.ndarray:
    """float[steps left, state, others]: how the opponents play in `env`, which this resets.

    If `greedy`, each plays the likeliest of the actions that its mask allows.
    """
    subject = checked_subject(env, graph)
    check_observations(subject, graph.horizon, subject.opponents)
    return joint_policy_table(subject, graph, query_opponents(subject, graph, policy), greedy)


def query_opponents(subject: Subject, graph: Graph, policy: OpponentPolicy) -> list[np.ndarray]:
    """Each opponent's probabilities, float[observation, action], for its observation table."""
    answers = []
    for agent, player in enumerate(subject.opponents, 1):
        vectors = observation_table(subject, graph, agent).vectors
        answer = policy(player.agent, vectors)
        answers.append(checked_probabilities(answer, (len(vectors), player.count), player.agent))
    return answers


def joint_policy_table(
    subject: Subject, graph: Graph, answers: Sequence[np.ndarray], greedy: bool = False
) -> np.ndarray:
    """float[steps left, state, others], from the answers of `query_opponents`."""
    graph.check_tables(1)
    parts = []
    for agent, answer in enumerate(answers, 1):
        rows = observation_table(subject, graph, agent).number
        part = renormalise(answer[rows], opponent_mask(graph, agent))
        parts.append(np.arange(part.shape[-1]) == part.argmax(-1)[..., None] if greedy else part)
    table = new_table(graph, graph.uniform.shape[1])
    table[...] = joint_product(parts)
    return table


def renormalise(probabilities: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """Condition on the allowed actions, as masking logits does; uniform if they have no mass."""
    if allowed.all():
        return probabilities
    kept = probabilities * allowed
    kept = np.where(kept.any(-1, keepdims=True), kept, allowed)
    return kept / kept.sum(-1, keepdims=True)


def checked_probabilities(answer: Any, shape: tuple[int, int], agent: Any) -> np.ndarray:
    """A policy's answer in float64. Refuses a wrong shape, or rows that do not sum to 1."""
    table = np.asarray(answer, np.float64)
    if table.shape != shape:
        raise InputError(f"{agent}'s policy gave an array of shape {table.shape}, not {shape}.")
    totals = table.sum(1, keepdims=True)
    if not ((table >= 0).all() and (abs(totals - 1) <= _ROUNDING).all()):
        raise InputError(f"{agent}'s policy must give probabilities that sum to 1 in every row.")
    return table / totals


def checked_subject(env: ParallelEnv, graph: Graph) -> Subject:
    """`env` with the graph's focal agent. Refuses a graph of other agents, actions or horizon."""
    subject = Subject(env, graph.agents[0])
    declared = subject.declared_horizon()
    horizon = graph.horizon if declared in (None, graph.declared_horizon) else declared
    own = subject.names, subject.counts, horizon
    if own != (listed := (graph.agents, graph.action_counts, graph.horizon)):
        raise InputError(
            "The graph belongs to another environment. Its agents, numbers of actions and "
            f"horizon are {listed}, not {own}."
        )
    return subject


def _acting(graph: Graph) -> np.ndarray:
    """bool[steps left, state]: where some episode has the agents act."""
    acting = np.zeros((graph.layers, graph.sink + 1), bool)
    acting[-1] = graph.start > 0 if graph.horizon else True
    for steps_left in range(graph.layers - 1, 1, -1):
        acting[steps_left - 1, graph.successor[acting[steps_left]]] = True
    return acting & graph.visited


def _list_observations(
    subject: Subject, graph: Graph, agent: int, where: np.ndarray | None = None
) -> ObservationTable:
    """At where[steps left, state], which by default is wherever the agents act."""
    if not graph.is_exact:
        raise InputError("Following a policy through the graph needs an exact graph.")
    graph.check_tables(1)
    observe, player = subject.method("observe_state"), subject.players[agent]
    where = _acting(graph) if where is None else where
    count = int(where.sum())
    if count > MAX_OBSERVATIONS or count * player.spaces.size > MAX_TABLE:
        raise TooLarge(
            f"{player.agent} has {count:,} observations of {player.spaces.size:,} numbers in this "
            f"graph. The limits are {MAX_OBSERVATIONS:,} observations and {MAX_TABLE:,} numbers."
        )
    states = graph.states
    if states is None:  # a stored graph has only the keys of its states
        horizon = graph.horizon or "none"
        explored = exact_graph(subject.env, graph.agents[0], max_states=MAX_STATES, horizon=horizon)
        if explored.keys != graph.keys or explored.states is None:
            raise InputError("The stored graph no longer has the states of this environment.")
        states = explored.states
    index, numbers = np.zeros(where.shape, np.int32), dict[bytes, int]()
    for steps_left, state in np.argwhere(where).tolist():
        beat()
        seen = observe(states[state], steps_left if graph.horizon else None, player.agent)
        vector = player.spaces.observe(seen, {}, final=True).vector
        index[steps_left, state] = numbers.setdefault(vector.tobytes(), len(numbers))
    vectors = np.frombuffer(b"".join(numbers), np.float32).reshape(len(numbers), -1)
    return ObservationTable(vectors, index)
