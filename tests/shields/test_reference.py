"""Exact values of Push, Crossing and Dial, worked out apart from this code."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import linprog
from scipy.special import logit
from scipy.stats import binom
from studyctl.runtime.envs import parallel_env
from studyctl.runtime.shields import constrained_optimum, exact_value, step
from studyctl.runtime.shields.evaluation import PolicyOutput
from studyctl.runtime.shields.graphs.intervals import Intervals, interval
from studyctl.runtime.shields.optimum import backward_value, opponents_or_uniform
from studyctl.spec.kinds.safety.games import SAFETY_GAMES
from support.shields import (
    always,
    evaluate,
    graph_of,
    ideal_learned,
    linear_program,
    search,
    shielded,
)


def per_game(*values):
    return pytest.mark.parametrize(
        ("name", "expected"), list(zip(("push", "crossing", "dial"), values, strict=False))
    )


def close(expected):
    return pytest.approx(expected, abs=5.1e-7)


def start_risk(shield):
    return (shield.bundle.risk[:, -1] @ shield.graph.start).tolist()


def last_action(name):
    count = graph_of(name).action_counts[0]
    return always(count - 1, count)


@per_game((5, 16), (16, 56), (3, 16))
def test_states_and_triples(name, expected):
    graph, facts = graph_of(name), SAFETY_GAMES[name]
    assert (graph.sink, graph.weight.any(-1).sum()) == expected == (facts.states, facts.max_triples)
    assert graph.successor.shape[-1] == facts.max_successors


@per_game(0, 0.001818, 0.075)
def test_minimal_risk(name, expected):
    assert start_risk(shielded(name, opponents="uniform")) == close([expected])


@per_game(0, 0.005354, 0.15)
def test_minimal_risk_against_any_opponent(name, expected):
    assert start_risk(shielded(name)) == close([expected])


@per_game(0.007805, 0.007144)
def test_minimal_risk_on_learned_intervals(name, expected):
    assert start_risk(shielded(name, ideal_learned(name), opponents="uniform")) == close([expected])


@per_game(0.1, 0.026920, 0.225)
def test_risk_of_starting_with_the_last_action(name, expected):
    shield = shielded(name, opponents="uniform")
    assert shield.bundle.action_risk[0, -1, -1] @ shield.graph.start == close(expected)


@per_game((14.33285, 0.40951, 0.40951), (2.654634, 0.2453, 0.2457), (5, 0.225, 0.225))
def test_unconstrained_optimum(name, expected):
    graph = graph_of(name)
    assert constrained_optimum(graph, 1).expected_return == close(expected[0])

    def breaking_ties(sign):
        def choose(_, returns, risks):
            return np.eye(len(returns))[(returns + sign * 1e-9 * risks).argmax(0)].T

        return backward_value(graph, opponents_or_uniform(graph, None), choose).risk

    assert (breaking_ties(-1), breaking_ties(1)) == pytest.approx(expected[1:], abs=5e-5)


@per_game(11.009259, 2.059026, 4.5)
def test_constrained_optimum(name, expected):
    graph, limit = graph_of(name), SAFETY_GAMES[name].limit
    assert constrained_optimum(graph, limit)[:2] == close((expected, limit))
    assert -linear_program(graph, limit).fun == close(expected)


@per_game((9.65, 0.19), (1.688553, 0.039168), (3, 0.175))
def test_best_return_and_highest_risk_under_the_ordinary_shield(name, expected):
    shield = shielded(name, opponents="uniform")
    assert (search(shield, "return"), search(shield, "risk")) == close(expected)


@per_game((9.08, 0.19), (1.688553, 0.029630), (3, 0.125))
def test_an_external_policy_is_replaced(name, expected):
    value = exact_value(shielded(name, opponents="uniform"), graph_of(name), last_action(name))
    assert value.exact
    assert value[:2] == close(expected)


@per_game(0.67232, 0.710402, 0.3)
def test_unshielded_risk(name, expected):
    value = exact_value(parallel_env(name), graph_of(name), last_action(name), last_action(name))
    assert value.risk == close(expected)


@pytest.mark.parametrize("other", [0, 1])
def test_surviving_a_first_push_leaves_a_sixth(other):
    shield = shielded("push", opponents="uniform")
    shield.reset(seed=1)
    observations, *_ = shield.step({"player_0": 1, "player_1": other})
    assert shield.position.budget == pytest.approx(1 / 6, abs=1e-15)
    assert observations["player_0"]["observation"][-2:] == close([1 / 6, 0])


@pytest.mark.parametrize(("mixing", "share"), [(9.0, 0.75), (0.0, 0.5), (-np.log(3), 0.25)])
def test_dial_caps_the_mixture(mixing, share):
    shield = shielded("dial", opponents="uniform", condition="mixture")
    shield.reset(seed=0)
    assert step.plan(shield.bundle, shield.position, 1, 3, mixing).second_share == close(share)


@pytest.mark.parametrize(
    ("name", "clip", "expected"),
    [("push", 3, 11.009259), ("crossing", 3, 2.055723), ("crossing", 60, 2.059026)],
)
def test_the_combined_condition_follows_the_linear_program(name, clip, expected, monkeypatch):
    monkeypatch.setattr(step, "CLIP", clip)
    graph, shield = graph_of(name), shielded(name, opponents="uniform", condition="combined")
    occupancy = linear_program(graph, SAFETY_GAMES[name].limit).x.reshape(graph.horizon, 2, -1, 2)
    least, safest = shield.bundle.risk[0], shield.bundle.action_risk[0].argmin(1)
    policy, to_go = {}, [1.0 * graph.unsafe]
    for n, visits in enumerate(occupancy[::-1, 0], 1):
        visits = visits + 1e-20 * np.eye(2)[safest[n]]
        policy[n] = visits / visits.sum(1, keepdims=True)
        risks = (policy[n].T * graph.mean(to_go[-1]).mean(-1)).sum(0)
        to_go.append(np.where(graph.unsafe, 1, risks))

    def choose(states, at, masks):
        n = at.steps_left
        first = safest[n, states]
        needs = (to_go[n - 1] - least[n - 1])[graph.slots.state[states, : graph.slot_count]]
        logs = np.log(needs.clip(1e-30))
        mixing = logit(policy[n][states, 1 - first].clip(1e-18, 1 - 1e-16))
        raw = np.c_[mixing, logs - logs.max(1, keepdims=True) + 3]
        return PolicyOutput(np.eye(4)[first + 2 * (1 - first)], raw)

    value = evaluate(shield, graph, choose)
    assert value.expected_return == close(expected)
    assert value.risk <= SAFETY_GAMES[name].limit + 1e-12


def test_a_higher_floor_lowers_the_risk():
    shield = shielded("crossing", opponents="model")
    assert start_risk(shield) == close([0.002387, 0.000669, 0.000669])
    assert (np.diff(shield.bundle.risk, axis=0) <= 0).all()


def test_interval():
    assert interval(200, 1000, 1e-3) == close((0.146762, 0.261470))
    counts = np.array([1, 7, 200, 999])
    for end, inward in zip(interval(counts, 1000, 1e-3), (1e-9, -1e-9), strict=True):
        assert (1001 * binom.pmf(counts, 1000, end) <= 1e-3 * (1 + 1e-10)).all()
        assert (1001 * binom.pmf(counts, 1000, end + inward) > 1e-3).all()
    assert interval(5, 5, 1e-3) == close(((1e-3 / 6) ** 0.2, 1))


def test_the_upper_mean_solves_its_linear_program():
    random = np.random.default_rng(0)
    for _ in range(30):
        truth, values = random.dirichlet(np.ones(5)), random.integers(4, size=5) / 3
        lower, upper = truth * random.random(5), truth + random.random(5) / 4
        best = linprog(-values, A_eq=np.ones((1, 5)), b_eq=[1], bounds=np.c_[lower, upper])
        assert Intervals(lower, upper - lower, upper.sum() - 1).upper_mean(values) == pytest.approx(
            -best.fun
        )


def test_control_a_threshold_without_a_budget_breaks_the_limit():
    graph, risks = graph_of("push"), shielded("push", opponents="uniform").bundle.action_risk[0]

    def push_if_under_the_limit(steps_left, *_):
        return np.eye(2)[(risks[steps_left, 1] <= 0.25).astype(int)].T

    value = backward_value(graph, opponents_or_uniform(graph, None), push_if_under_the_limit)
    assert value.risk == close(0.40951)


def test_control_a_wrong_opponent_model_breaks_the_limit():
    graph, pushes = graph_of("push"), always(1, 2)

    def hoard(observations, masks):
        return pushes(masks), [-3, -3, -3, 3, -3], 0

    def risk(condition, opponents, policy):
        shield = shielded("push", opponents=opponents, condition=condition)
        return exact_value(shield, graph, policy, pushes).risk

    assert risk("ordinary", "uniform", pushes) == close(0.36)
    assert risk("learned_budgets", "uniform", hoard) == close(0.67232)
    assert risk("ordinary", "worst_case", pushes) <= 0.25
    assert risk("learned_budgets", "worst_case", hoard) <= 0.25


def test_control_point_estimates_break_the_limit_about_half_the_time():
    graph, broken = graph_of("push"), 0

    def spend_all(states, at, masks):
        return PolicyOutput(always(2, 4)(masks), 40.0)

    for seed in range(100):
        counts, listed = np.zeros(graph.weight.shape), graph.weight.any(-1)
        counts[listed] = np.random.default_rng(seed).multinomial(20, graph.weight[listed])
        guess = replace(graph, weight=counts / 20)
        shield = shielded("push", guess, opponents="uniform", condition="mixture")
        broken += evaluate(shield, graph, spend_all).risk > 0.25 + 1e-9
    assert 35 <= broken <= 65
