import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from studyctl.runtime.learners.ops.losses import clipped_surrogate, normalise
from studyctl.runtime.learners.ops.returns import boundaries, lambda_vtrace, running_totals
from studyctl.runtime.learners.ops.samples import _by_swaps, shuffle

RLAX = json.loads((Path(__file__).parents[1] / "fixtures/rlax_returns.json").read_text())


def estimate(values, rewards, terminated, lambda_, rho=1.0, trace=1.0, gamma=0.9):
    values, terminated = np.array(values, float), np.array(terminated)
    bounds = boundaries(terminated, np.zeros_like(terminated), gamma)
    td_error = jnp.array(rewards + bounds.discount * values[1:] - values[:-1])
    return lambda_vtrace(td_error, bounds, lambda_, rho, trace)


@pytest.mark.parametrize("case", RLAX["cases"])
def test_vtrace_and_gae_agree_with_rlax(case):
    ratios = np.array(case["ratios"])
    capped = np.minimum(ratios, case["cap"]), np.minimum(ratios, 1)
    advantage, correction = estimate(
        case["values"], case["rewards"], case["done"], case["lambda_"], *capped
    )
    assert correction == pytest.approx(np.array(case["errors"]), abs=1e-5)
    assert advantage == pytest.approx(
        np.subtract(case["q_estimate"], case["values"][:-1]), abs=1e-5
    )
    if "gae" in case:
        assert advantage == pytest.approx(np.array(case["gae"]), abs=1e-5)
        assert np.array_equal(advantage, correction)


def test_later_ratios_weigh_the_advantage_but_the_current_one_does_not():
    ratio = np.array([0.1, 0.5, 0.25])
    advantage, correction = estimate([0] * 4, [0, 0, 1], [False] * 3, 1, ratio, ratio, gamma=1)
    assert advantage.tolist() == [0.125, 0.25, 1]
    assert correction == pytest.approx(np.array([0.0125, 0.125, 0.25]))


def test_an_episode_end_cuts_the_bootstrap_and_the_trace():
    advantage, _ = estimate([1, 100, 100], [2, 50], [True, False], 0.95)
    assert advantage[0] == 1


def test_truncation_stops_the_trace_but_still_bootstraps():
    bounds = boundaries(np.array([False, False, True]), np.array([False, True, False]), 0.5)
    assert (bounds.discount.tolist(), bounds.continues.tolist()) == ([0.5, 0.5, 0], [1, 0, 0])


def test_unfinished_episodes_carry_their_totals_over():
    totals = running_totals(5.0, jnp.array([1.0, 2, 3, 4]), length=jnp.array([7, 8, 1, 1]))
    assert totals.tolist() == [6, 8, 3, 4]


def test_the_log_space_surrogate_equals_the_usual_one():
    log_ratio, advantage = np.random.default_rng(0).normal(size=(2, 500))
    ratio = np.exp(log_ratio)
    usual = np.minimum(ratio * advantage, ratio.clip(0.8, 1.2) * advantage)
    surrogate, scale = clipped_surrogate(log_ratio, advantage, 0.2)
    assert (surrogate, scale) == (pytest.approx(usual, rel=1e-5), 1)


@pytest.mark.parametrize("advantage", [0.0, 2.0])
def test_a_clipped_ratio_that_would_overflow_has_gradient_zero(advantage):
    (value, _), gradient = jax.value_and_grad(clipped_surrogate, has_aux=True)(
        200.0, advantage, 0.2
    )
    assert (value, gradient) == (pytest.approx(1.2 * advantage), 0)


def test_an_unclipped_ratio_that_would_overflow_keeps_the_gradients_direction():
    log_ratio, advantage = np.array([200.0, 199, 0, 300]), np.array([-1.0, -2, 1, 1])
    gradient = jax.grad(lambda x: clipped_surrogate(x, advantage, 0.2)[0].sum())(log_ratio)
    exact = np.exp(log_ratio) * advantage * [1, 1, 1, 0]  # in float64; the last one is clipped
    assert gradient / jnp.linalg.norm(gradient) == pytest.approx(exact / np.linalg.norm(exact))


def test_normalisation_ignores_masked_samples():
    normalised = normalise(jnp.array([1.0, 3, jnp.inf]), jnp.array([True, True, False]))
    assert normalised == pytest.approx(np.array([-1, 1, 0]))


@pytest.mark.parametrize("size", [12, 4096, 5000])
def test_each_epoch_is_a_fresh_permutation(size):
    epochs = np.asarray(shuffle(jax.random.key(0), size, 3, 4)).reshape(3, size)
    assert (np.sort(epochs) == np.arange(size)).all()
    assert len({tuple(epoch) for epoch in epochs}) == 3


def test_samples_fall_into_minibatches_uniformly():
    first = np.asarray(shuffle(jax.random.key(1), 8, 4000, 4))[::4]
    assert np.bincount(first.ravel()) / 4000 == pytest.approx(np.full(8, 0.25), abs=0.025)


def test_a_shuffle_by_swaps_gives_every_order_equally_often():
    orders = np.asarray(_by_swaps(4, 24_000, jax.random.key(0)))
    distinct, counts = np.unique(orders, axis=0, return_counts=True)
    assert (np.sort(distinct) == np.arange(4)).all() and len(distinct) == 24
    assert np.abs(counts - 1000).max() < 5 * 1000**0.5
