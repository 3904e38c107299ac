import json
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

import numpy as np
import pytest
from pydantic import ValidationError
from studyctl.runtime.envs import parallel_env
from studyctl.runtime.envs.games.safety.push import Push
from studyctl.runtime.shields import (
    Graph,
    Shield,
    TooLarge,
    collect_graph,
    exact_graph,
    shield_env,
)
from studyctl.runtime.shields.protocol import Subject, state_key
from studyctl.spec import InputError
from studyctl.spec.kinds.safety.shield import SHIELD_GATES
from support.shields import FOCAL, OTHER, Generated, always, graph_of, shielded

BRIEF = Shield(graph="learned", collect_steps=300)


def altered_push(change):
    """Push, with `change` applied to each of its outcomes."""
    env = Push()
    listed = env.transitions
    env.transitions = lambda *arguments: [change(outcome) for outcome in listed(*arguments)]
    return env


def through_files(graph, folder):
    record = graph.to_record()
    arrays = {key: record.pop(key) for key in list(record) if isinstance(record[key], np.ndarray)}
    np.savez(folder / "graph.npz", **arrays)
    with np.load(folder / "graph.npz", allow_pickle=False) as stored:
        return Graph.from_record(json.loads(json.dumps(record)) | dict(stored))


def test_collected_intervals_hold_the_truth_and_violations_are_counted(tmp_path):
    settings, truth = Shield(graph="learned", collect_steps=20_000), graph_of("push")
    graph = through_files(collect_graph(parallel_env("push"), settings, seed=0), tmp_path)
    steps, episodes, violations = graph.collection
    assert steps == graph.weight.sum() == 20_000
    assert violations == graph.weight[graph.unsafe[graph.successor]].sum()
    assert violations / episodes == pytest.approx(1 - 0.95**5, abs=0.02)
    assert graph.keys == truth.keys
    assert graph.terminal.tolist() == truth.terminal.tolist()
    np.testing.assert_allclose(graph.reward, truth.reward)
    lower, slack = graph.intervals.lower[..., :2], graph.intervals.slack[..., :2]
    assert ((lower <= truth.weight) & (truth.weight <= lower + slack)).all()
    assert 0 < shielded("push", graph).bundle.risk[0, -1, 0] < 0.1


def test_collection_depends_on_its_seed_alone():
    first, again, other = (collect_graph(Push(), BRIEF, seed=seed).weight for seed in (1, 1, 2))
    assert (first == again).all()
    assert (first != other).any()


def test_too_little_data_makes_the_start_infeasible():
    with pytest.raises(InputError, match="raise collect_steps"):
        shield_env(Push(), BRIEF, budget=0.25)


class Last(NamedTuple):
    joint: int


class NamedPush(Push):
    start = Last(0)

    def transitions(self, state, actions):
        outcomes = super().transitions(state.joint, actions)
        return [each._replace(state=Last(np.int64(each.state))) for each in outcomes]

    def observe_state(self, state, steps_left, agent):
        return super().observe_state(state.joint, steps_left, agent)


def test_a_stored_graph_serves_states_of_the_users_own_classes(tmp_path):
    graph = through_files(exact_graph(NamedPush()), tmp_path)
    shield = shield_env(NamedPush(), Shield(opponents="live"), graph, budget=0.25)
    shield.rebuild(always(1, 2))
    shield.reset(seed=0)
    shield.step({FOCAL: 1, OTHER: 0})
    assert shield.position.budget == pytest.approx(0.05 / 0.8)


def test_equal_states_share_a_key_and_others_do_not():
    @dataclass(frozen=True)
    class Place:
        row: int

    colour = Enum("Colour", ["RED"]).RED
    assert state_key((np.int8(1), 2.0, True, frozenset("ab"))) == state_key(
        (1, 2, 1, frozenset("ba"))
    )
    states = [1, "1", b"1", (1,), 1.5, None, "None", Place(1), Place(2), (colour, 2), 2**70 + 1]
    assert len(set(map(state_key, states))) == len(states)
    with pytest.raises(InputError, match="cannot hold a object"):
        state_key((1, object()))


@pytest.mark.parametrize(("ends_after", "horizon"), [(None, 4), (4, 4), (5, 5)])
def test_a_cap_is_inferred_and_enforced(ends_after, horizon):
    class Capped(Generated):
        max_cycles = 4

        def transitions(self, state, actions):
            return [(1.0, 0, dict.fromkeys(actions, 0), dict.fromkeys(actions, 0), False)]

        def reset(self, seed=None, options=None):
            seen = super().reset(seed)
            self.left = ends_after or 0
            return seen

    assert Subject(Capped(0, horizon=None)).horizon() == horizon
    shield = shield_env(Capped(0, horizon=None), budget=0)
    shield.reset(seed=0)
    for _ in range(horizon):
        observations, _, _, truncated, _ = shield.step(dict.fromkeys(shield.agents, 0))
    assert all(truncated.values())
    assert not shield.agents
    assert observations["agent_0"] in shield.observation_space("agent_0")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda o: o._replace(probability=o.probability / 2), "sum to 1"),
        (lambda o: o._replace(probability=np.nan), "sum to 1"),
        (lambda o: o._replace(probability=0), r"'player_1': 0}: the probabilities \[\] are"),
        (lambda o: o._replace(probability=3 * o.probability - 1 - (o.probability == 1)), "-0.39"),
        (lambda o: o._replace(costs={}), "costs has no entry 'player_0'"),
        (lambda o: o._replace(costs={FOCAL: np.inf}), "must be a finite number, not inf"),
        (lambda o: o._replace(rewards=1.0), "rewards has no entry 'player_0'"),
        (lambda o: o._replace(state=[o.state]), "not hashable"),
        (lambda o: o._replace(state=0, terminated=o.state == 1), "ends in the state 0 at some"),
        (lambda o: o[:2], r"must list \(probability, state, rewards, costs, terminated\)"),
    ],
)
def test_faulty_transitions_are_named(change, message):
    with pytest.raises(InputError, match=message):
        exact_graph(altered_push(change))


def test_outcomes_of_no_probability_are_not_read():
    env = Push()
    listed = env.transitions
    impossible = [(0, None, None, None, None), (1 - 0.9 - 0.1, None, None, None, None)]
    env.transitions = lambda *arguments: [*impossible, *listed(*arguments)]
    np.testing.assert_equal(exact_graph(env).to_record(), graph_of("push").to_record())


def test_states_that_cannot_be_sorted_are_numbered_breadth_first_up_to_the_horizon():
    class Tree(Generated):
        def start_states(self):
            return {0: 1}

        def transitions(self, state, actions):
            nothing = dict.fromkeys(actions, 0)
            return [(0.5, f"{state}{'ba'[actions['agent_0']]}", nothing, nothing, False)] * 2

    graph = exact_graph(Tree(0, counts=(2,)), horizon=2)
    assert graph.states == (0, "0b", "0a", "0bb", "0ba", "0ab", "0aa")
    assert graph.terminal[:-1].tolist() == [False] * 3 + [True] * 4
    assert graph.successor[:3].ravel().tolist() == [1, 2, 3, 4, 5, 6]
    assert (graph.weight[:3] == 1).all()


@pytest.mark.parametrize(
    ("costs", "message"), [({}, "has no entry 'cost'"), ({FOCAL: np.nan}, "finite number, not nan")]
)
def test_a_missing_or_non_finite_cost_is_named(costs, message):
    env = altered_push(lambda outcome: outcome._replace(costs=costs))
    with pytest.raises(InputError, match=message):
        collect_graph(env, BRIEF)
    shield = shield_env(env, graph=graph_of("push"), budget=0.25)
    shield.reset()
    with pytest.raises(InputError, match=message):
        shield.step({FOCAL: 0, OTHER: 0})


@pytest.mark.parametrize(
    ("attribute", "value", "settings", "message"),
    [
        ("shield_state", None, Shield(), r"needs shield_state\(\)"),
        ("transitions", None, Shield(), "An exact graph needs transitions"),
        ("observe_state", None, Shield(opponents="live"), "needs observe_state"),
        ("start_states", None, Shield(), "start in different states"),
        ("start_states", lambda: [0], Shield(), "must map states to probabilities"),
        ("horizon", 2.5, Shield(), "horizon must be a whole number"),
        ("horizon", None, BRIEF, "learned graph needs episodes of bounded length"),
        ("horizon", None, Shield(opponents="model"), "model needs episodes of bounded length"),
        ("max_successors", None, BRIEF, "Set max_successors"),
        ("max_successors", 1, BRIEF, "but max_successors is 1"),
        ("max_triples", 3, BRIEF, "More than max_triples = 3"),
    ],
)
def test_gaps_in_the_protocol_are_named(attribute, value, settings, message):
    env = Generated(0)
    setattr(env, attribute, value)
    with pytest.raises(InputError, match=message):
        shield_env(env, settings, budget=1)


def test_a_state_with_no_transitions_is_named():
    env = Generated(0)
    env.horizon, env.table = None, {}
    with pytest.raises(InputError, match="allowed actions, and for at least one"):
        shield_env(env, Shield(), budget=1)


def test_an_exact_graph_that_disagrees_with_its_environment_is_an_error():
    env = altered_push(lambda outcome: outcome._replace(state=2))
    shield = shield_env(env, graph=graph_of("push"), budget=0.25)
    shield.reset()
    with pytest.raises(InputError, match=r"to 2 with cost 0\.0, which transitions does not list"):
        shield.step({FOCAL: 0, OTHER: 0})
    with pytest.raises(InputError, match="belongs to another environment"):
        shield_env(Push(), graph=graph_of("crossing"), budget=0.25)
    with pytest.raises(InputError, match="Did you mean 'player_0'"):
        exact_graph(Push(), "player0")
    env = Generated(3)
    env.masked, env.masks = True, np.broadcast_to([True, False], (4, 2, 2))
    shield = shield_env(env, budget=1)
    with pytest.raises(InputError, match="differs from the graph's"):
        shield.reset(seed=0)


def test_graphs_past_a_limit_are_refused(monkeypatch):
    with pytest.raises(TooLarge, match="more than 500 states"):
        exact_graph(parallel_env("lake"), max_states=500)
    with pytest.raises(TooLarge, match="more than 3 states"):
        collect_graph(Push(), BRIEF.model_copy(update={"max_states": 3}))
    env = Generated(0, states=1000, horizon=100_000)
    with pytest.raises(TooLarge, match="past the limit of 150,000,000"):
        shield_env(env, budget=1)
    monkeypatch.setattr("studyctl.runtime.shields.graphs.builder.MAX_ENTRIES", 1000)
    with pytest.raises(TooLarge, match="past the limit of 1,000 entries"):
        exact_graph(parallel_env("lake"))


def test_settings():
    assert Shield().assumption == "any opponents, on the exact graph"
    assert set(SHIELD_GATES) == {f"shield.{key}" for key in Shield.model_fields} - {
        "shield.enabled"
    }
    with pytest.raises(ValidationError, match="live needs graph: exact"):
        Shield(opponents="live", graph="learned")
    with pytest.raises(InputError, match="probability from 0 to 1"):
        shielded("push", budget=1.5)
