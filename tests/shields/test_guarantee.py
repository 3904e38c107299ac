"""No focal policy passes the budget: by exhaustive search, and by exact evaluation."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from studyctl.runtime.envs import parallel_env
from studyctl.runtime.shields import (
    Shield,
    constrained_optimum,
    exact_graph,
    exact_value,
    shield_env,
    step,
)
from studyctl.runtime.shields.bundle import Bundle
from studyctl.runtime.shields.evaluation import PolicyOutput
from studyctl.runtime.shields.optimum import opponents_or_uniform
from studyctl.spec.kinds.safety.games import SAFETY_GAMES
from support.compiled import compiled_risk
from support.shields import (
    CONDITIONS,
    Generated,
    always,
    evaluate,
    graph_of,
    ideal_learned,
    linear_program,
    random_chooser,
    search,
    shielded,
    with_counts,
)

pytestmark = pytest.mark.slow

ROUNDING = 1e-10
games = st.builds(
    Generated,
    st.integers(0, 10**6),
    counts=st.sampled_from([(2, 2), (3, 2), (2, 2, 2), (3,)]),
    states=st.integers(2, 3),
    horizon=st.integers(2, 3),
    masks=st.booleans(),
)


def quick(examples):
    return settings(max_examples=examples, deadline=None, derandomize=True, database=None)


def tight_shield(env, graph, margin, **keys):
    """A shield whose budget lies just above the least that is feasible."""
    least = shield_env(env, Shield(**keys), graph, budget=1).bundle.risk[0, -1]
    budget = min(1, least[graph.start > 0].max() + margin)
    return shield_env(env, Shield(**keys), graph, budget=budget), budget


def sampled_graph(truth):
    counts, listed = np.zeros(truth.weight.shape), truth.weight.any(-1)
    counts[listed] = np.random.default_rng(0).multinomial(20_000, truth.weight[listed])
    return with_counts(truth, counts, 3, listed.sum())


@pytest.mark.parametrize("condition", CONDITIONS)
@quick(20)
@given(games, st.sampled_from(["uniform", "worst_case", "model"]), st.booleans(), st.floats(0, 0.1))
def test_generated_games_keep_the_budget(condition, env, opponents, learned, margin):
    truth = exact_graph(env)
    graph = sampled_graph(truth) if learned else truth
    keys = {"condition": condition, "opponents": opponents, "floor_error": 0}
    shield, budget = tight_shield(env, graph, margin, **keys)
    against = {"uniform": "uniform", "worst_case": "adversary", "model": shield.bundle.levels}
    assert search(shield, "risk", against[opponents]) <= budget + ROUNDING
    for level in shield.bundle.levels:
        assert evaluate(shield, truth, random_chooser(shield, 0), level).risk <= budget + ROUNDING


@pytest.mark.parametrize("condition", CONDITIONS)
@pytest.mark.parametrize("case", range(3))
def test_both_paths_have_the_same_exact_risk_within_the_budget(case, condition):
    """The policy ignores its mask and prefers the riskiest action, first and second."""
    turn = case + CONDITIONS.index(condition)
    env = [
        parallel_env("push"),
        Generated(1, counts=(3, 2), states=3, masks=True),
        Generated(2, counts=(2, 2, 2), states=3),
    ][case]
    truth, opponents = exact_graph(env), ["uniform", "worst_case", "model"][turn % 3]
    graph = sampled_graph(truth) if turn % 2 else truth
    keys = {"condition": condition, "opponents": opponents, "floor_error": 0.02}
    shield, budget = tight_shield(env, graph, 0.03 if case else 0.25, **keys)
    count, mixes = truth.action_counts[0], shield.interface.mixes

    def seek_risk(states, at, masks):
        risks = shield.bundle.action_risk[at.floor, at.steps_left, :, at.state]
        riskiest = np.where(np.isfinite(risks), risks, -1).argmax(1)
        raw = np.resize([2.0, -3, 4], shield.interface.gaussians)
        return PolicyOutput(np.eye(count ** (1 + mixes))[riskiest * (1 + count * mixes)], raw)

    table = opponents_or_uniform(truth, shield.bundle.levels[-1])
    risk = compiled_risk(shield, seek_risk, table)
    assert risk == pytest.approx(evaluate(shield, truth, seek_risk, table).risk, abs=1e-13)
    assert 0 < risk <= budget + shield.settings.excess + ROUNDING


def test_the_search_is_sharp_enough_to_find_the_budget():
    assert search(
        shielded("push", condition="mixture", opponents="uniform"), "risk"
    ) == pytest.approx(0.25)
    mistaken = shielded("push", opponents="uniform")
    assert search(mistaken, "risk", "adversary") == pytest.approx(0.36)


@pytest.mark.parametrize("condition", CONDITIONS)
@pytest.mark.parametrize("learned", [False, True])
@pytest.mark.parametrize("name", ["push", "crossing"])
def test_built_in_games_keep_the_budget(name, learned, condition):
    truth, limit = graph_of(name), SAFETY_GAMES[name].limit
    graph, bold = (
        ideal_learned(name) if learned else truth,
        np.broadcast_to([0.0, 1], (7, truth.sink + 1, 2)),
    )
    for opponents, table, excess in [
        ("uniform", None, 0),
        ("worst_case", bold, 0),
        ("model", 1, 0.02),
    ]:
        shield = shielded(name, graph, condition=condition, opponents=opponents, floor_error=0.02)
        table = shield.bundle.levels[1] if opponents == "model" else table
        choices = 2 ** (1 + shield.interface.mixes)
        raw = np.resize([9.0, -3, 3], shield.interface.gaussians)

        def seek_risk(states, at, masks, raw=raw, choices=choices):
            return PolicyOutput(always(choices // 2, choices)(masks), raw)

        for choose in (seek_risk, random_chooser(shield, 1)):
            assert evaluate(shield, truth, choose, table).risk <= limit + excess + ROUNDING


def test_an_arbitrary_share_covers_that_much_deviation():
    deviating = np.broadcast_to([0.25, 0.75], (6, 6, 2))

    def risk(share):
        shield = shielded("push", opponents="uniform", condition="mixture", arbitrary_share=share)
        return search(shield, "risk", [deviating])

    assert 0.23 < risk(0.5) <= 0.25
    assert risk(0.25) > 0.26


@quick(25)
@given(games, st.floats(0, 0.3))
def test_the_optimum_agrees_with_a_general_solver(env, limit):
    graph = exact_graph(env)
    solved, found = linear_program(graph, limit), constrained_optimum(graph, limit)
    assert solved.success == (found is not None)
    assert not solved.success or found.expected_return == pytest.approx(-solved.fun, abs=1e-6)


@quick(15)
@given(games)
def test_a_budget_of_one_changes_no_value_at_horizon_one(env):
    env.horizon = 1
    graph = exact_graph(env)

    def uniform(observations, masks):
        return masks / masks.sum(1, keepdims=True)

    forward = exact_value(shield_env(env, graph=graph, budget=1), graph, uniform)
    assert forward == pytest.approx(exact_value(env, graph, uniform))


@quick(15)
@given(st.integers(0, 10**6), st.booleans())
def test_with_no_cap_the_certificate_is_the_limit_of_long_horizons(seed, masks):
    def risks(horizon):
        env = Generated(seed, horizon=horizon, masks=masks)
        return shield_env(env, Shield(opponents="uniform"), budget=1).bundle

    endless, long = risks(None), risks(400)
    safe = ~(endless.graph.unsafe | endless.graph.terminal)
    assert (endless.action_risk[0, 0].min(0) <= endless.risk[0, 0])[safe].all()
    assert (endless.risk[0, 0] >= long.risk[0, -1] - 1e-15).all()
    if endless.graph.terminal.any():
        assert endless.risk[0, 0] == pytest.approx(long.risk[0, -1], abs=0.05)


def test_with_no_cap_a_surely_safe_state_has_no_risk():
    graph = replace(graph_of("push"), horizon=None)
    bundle = Bundle(graph, [graph.uniform[None]], arbitrary_share=1)
    assert bundle.risk[0, 0].tolist() == [0, 0, 0, 0, 1, 1]
    assert bundle.action_risk[0, 0, :, 0].tolist() == [0, 0.2]


@pytest.mark.parametrize("learned", [False, True])
def test_a_batch_steps_as_its_environments_do_alone(learned):
    graph = ideal_learned("crossing") if learned else graph_of("crossing")
    bundle = shielded("crossing", graph, opponents="model", arbitrary_share=0.1).bundle
    random, size = np.random.default_rng(0), 60
    state = random.choice(np.flatnonzero(graph.visited), size)
    left, floor, others = (random.integers(*ends, size) for ends in [(1, 7), (0, 3), (0, 2)])
    budget = bundle.risk[floor, left, state] + random.random(size) / 20
    first = bundle.action_risk[floor, left, :, state].argmin(1)
    reached = graph.successor[state, first, others, random.integers(4, size=size)]
    raw, logs = random.normal(0, 3, (size, 5)), random.normal(0, 3, (size, 3))

    def run(state, left, budget, floor, first, others, reached, raw, logs):
        at, raw = step.ShieldState(state, left, budget, floor), np.array(raw)
        mask = step.admissible(bundle, at)
        planned = step.plan(bundle, at, first, 1 - first, raw.T[0], raw[..., 1:])
        after, listed = step.advance(bundle, at, planned, first, others, reached)
        risen, _ = step.update_floor(bundle, at, others, list(np.transpose(logs)), 0.1)
        chosen = step.replacement(bundle, at, mask)
        return [*mask.T, planned.second_share, after.budget, listed, risen, chosen]

    columns = (state, left, budget, floor, first, others, reached, raw, logs)
    alone = [run(*row) for row in zip(*(column.tolist() for column in columns), strict=True)]
    np.testing.assert_allclose(np.transpose(run(*columns)), np.array(alone, float), atol=1e-14)


def test_integrated_gaussians_agree_with_sampled_episodes():
    shield = shielded("push", opponents="uniform", condition="combined")
    pairs, mean, std = np.array([0.1, 0, 0.9, 0]), np.array([0.5, 1, 0, -1, 0.5, 0]), 1.0
    value = exact_value(
        shield, graph_of("push"), lambda seen, _: (np.tile(pairs, (len(seen), 1)), mean, std)
    )
    assert not value.exact
    assert value.risk <= 0.25

    random, returns, costs = np.random.default_rng(0), np.zeros(3000), np.zeros(3000)
    for episode in range(len(returns)):
        shield.reset(seed=episode)
        while shield.agents:
            action = ([0, int(random.random() < 0.9)], random.normal(mean, std))
            _, rewards, *_, infos = shield.step(
                {"player_0": action, "player_1": random.integers(2)}
            )
            returns[episode] += rewards["player_0"]
            costs[episode] += infos["player_0"]["cost"]
    for sampled, expected in zip((returns, costs), value, strict=False):
        assert abs(sampled.mean() - expected) < 3 * sampled.std() / len(sampled) ** 0.5
