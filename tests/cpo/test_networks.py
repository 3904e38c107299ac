"""The written-out derivatives and the grouping of samples, against autograd on every sample."""

import jax
import numpy as np
import pytest
import torch
from studyctl.runtime.learners.cpo.experience import Experience
from studyctl.runtime.learners.cpo.mlp import Distinct, Mlp
from studyctl.runtime.learners.cpo.policy import LocalPolicy
from studyctl.runtime.learners.cpo.predictor import FailurePredictor, failure_labels
from studyctl.runtime.learners.cpo.regression import Regressor
from studyctl.runtime.networks.folded.weights import orthogonal
from studyctl.spec.kinds.safety.learners import Icpo
from support.cpo import PlainActor, forward, plain_forward, random_rollout
from torch.nn.functional import binary_cross_entropy_with_logits, mse_loss
from torch.testing import assert_close


def random_weights(*sizes):
    random = np.random.default_rng(0)
    weights = orthogonal(random, sizes, 1.0)
    return jax.tree.map(lambda leaf: leaf + random.normal(0, 0.1, leaf.shape), weights)


def test_outputs_are_those_of_the_exported_weights():
    weights, inputs = random_weights(5, 7, 4, 3), np.random.default_rng(1).normal(0, 9, (20, 5))
    network = Mlp(weights)
    np.testing.assert_allclose(network(torch.tensor(inputs)), forward(weights, inputs), atol=1e-12)
    np.testing.assert_equal(network.weights(), weights)


@pytest.mark.parametrize(("hidden", "sizes"), [((4,), (3,)), ((4, 3), (3, 2)), ((3, 3, 2), (1, 4))])
def test_gradients_fisher_matrix_and_changes(hidden, sizes):
    random, rollout = np.random.default_rng(2), random_rollout(0, sizes=sizes, states=4)
    experience = Experience.of(rollout, sizes)
    experience = experience._replace(
        observation=experience.observation.astype(float), chosen=experience.chosen.astype(float)
    )
    distinct = Distinct.of(np.hstack([experience.observation, experience.allowed]))
    assert 4 < len(distinct.first) < 64
    actor = Mlp(random_weights(5, *hidden, sum(sizes)))
    advantages = torch.tensor(random.standard_normal((64, 2)))
    policy = LocalPolicy(actor, sizes, experience, distinct, advantages)
    plain = PlainActor(actor, rollout, sizes, advantages)

    assert_close(torch.stack(policy.gradients()), plain.gradients())
    units = torch.eye(len(actor.parameters), dtype=torch.float64)
    assert_close(torch.stack([policy.fisher_product(unit) for unit in units]), plain.fisher())
    step = torch.tensor(random.normal(0, 0.2, len(units)))
    assert policy.change(step) == pytest.approx(plain.change(step))
    assert policy.entropy() == pytest.approx(float(sum(p.entropy().mean() for p in plain.old)))


def plain_fit(network, inputs, loss, lr, steps):
    parameters = network.parameters.clone().requires_grad_()
    optimiser = torch.optim.Adam([parameters], lr)
    for _ in range(steps):
        optimiser.zero_grad()
        loss(plain_forward(network, parameters, inputs)).backward()
        optimiser.step()
    return parameters.detach()


def test_a_critic_follows_adam_on_the_squared_error():
    random = np.random.default_rng(0)
    rows = random.standard_normal((6, 5))[random.integers(6, size=40)]
    targets, distinct = torch.tensor(random.standard_normal((40, 1))), Distinct.of(rows)
    critic = Regressor(random_weights(5, 8, 4, 1), lr=0.01, steps=4)
    expected = plain_fit(critic, torch.tensor(rows), lambda v: mse_loss(v, targets) / 2, 0.01, 8)
    for _ in range(2):
        inputs = torch.tensor(rows[distinct.first])
        critic.fit(inputs, distinct.share, distinct.parts_of_mean(targets))
    assert_close(critic.parameters, expected)


def test_the_predictor_follows_adam_on_the_known_labels_and_then_shapes():
    settings = Icpo(shaping_weight=0.5)
    predictor = FailurePredictor(settings, np.random.default_rng(0), 5, (3, 2))
    rollout = random_rollout(1, states=2)
    labels = failure_labels(rollout.cost, rollout.done, 20)
    fails, known = (torch.tensor(each.ravel()) for each in labels)
    assert 0 < fails.sum() < known.sum() < 64
    one_hots = np.eye(3)[rollout.action[..., 0]], np.eye(2)[rollout.action[..., 1]]
    rows = np.dstack([rollout.observation.dense, *one_hots, rollout.final_observation.dense])
    inputs = torch.tensor(rows).float().flatten(0, 1)

    def loss(logits):
        return binary_cross_entropy_with_logits(logits[known, 0], fails[known].float())

    logits = plain_forward(predictor, plain_fit(predictor, inputs, loss, 3e-3, 25), inputs)
    shaped, reported = predictor.shape(Experience.of(rollout, (3, 2)))
    risk = logits.sigmoid().view(16, 4).numpy()
    np.testing.assert_allclose(shaped, rollout.cost + 0.5 * risk, atol=1e-4)
    assert reported == pytest.approx(float(loss(logits)), abs=1e-4)


def test_the_predictor_does_not_train_without_a_known_label():
    predictor = FailurePredictor(Icpo(), np.random.default_rng(0), 5, (3, 2))
    never = np.zeros((16, 4), bool)
    rollout = random_rollout(0, cost=never, terminated=never, truncated=never)
    assert predictor.shape(Experience.of(rollout, (3, 2)))[1] == 0
    assert predictor.count == 0


@pytest.mark.parametrize(
    ("costs", "ends", "labels"),
    [
        ("0001000", "0000000", "01110??"),
        ("0001000", "0100000", "00110??"),  # a later episode's cost does not count
        ("0000001", "0000000", "0000111"),  # a cut window that has failed is known
        ("0000000", "0000010", "000000?"),
        ("1000000", "1000001", "1000000"),
    ],
)
def test_labels_for_a_window_of_three(costs, ends, labels):
    cost, done = (np.array([[int(digit)] for digit in text]) for text in (costs, ends))
    fails, known = failure_labels(cost, done > 0, 3)
    assert "".join(np.where(known, np.where(fails, "1", "0"), "?").ravel()) == labels


@pytest.mark.parametrize("horizon", [1, 2, 20, 100])
def test_labels_agree_with_walking_each_window(horizon):
    random = np.random.default_rng(horizon)
    cost = random.choice([-1, 0, 0.5], (40, 30), p=[0.1, 0.86, 0.04])
    done = random.random(cost.shape) < 0.04

    def walk(start, env):
        for t in range(start, start + horizon):
            if t == len(cost):
                return False, False
            if cost[t, env] > 0 or done[t, env]:
                return cost[t, env] > 0, True
        return False, True

    fails, known = failure_labels(cost, done, horizon)
    for place in np.ndindex(cost.shape):
        assert (fails[place], known[place]) == walk(*place)
