"""The networks and the grouping of samples, against torch's own Adam on every sample."""

import jax
import numpy as np
import pytest
import torch
from studyctl.runtime.learners.cpo.learner import failure_labels
from studyctl.runtime.learners.cpo.networks import Distinct, Network, flatten, unflatten
from studyctl.runtime.networks.modules import Mlp
from studyctl.spec.kinds.safety.learners import Cpo, Icpo
from support.cpo import Run, forward, plain_forward, random_rollout
from torch.nn.functional import binary_cross_entropy_with_logits, mse_loss


def test_outputs_are_those_of_the_exported_weights():
    random, widths = np.random.default_rng(0), (5, 7, 4, 3)
    weights = Mlp(3, (7, 4)).initial_weights(random, 5)
    weights = jax.tree.map(lambda leaf: leaf + random.normal(0, 0.1, leaf.shape), weights)
    inputs, vector = random.normal(0, 9, (20, 5)), flatten(weights)
    outputs = Network(widths, vector)(torch.tensor(inputs)).detach()
    np.testing.assert_allclose(outputs, forward(weights, inputs), atol=1e-12)
    np.testing.assert_equal(unflatten(widths, vector), weights)


def test_samples_are_the_same_only_if_every_part_is():
    inputs, mask = np.array([[1.0], [2], [1], [1]]), np.array([[True], [True], [False], [True]])
    seen = Distinct.of(inputs, mask)
    assert len(seen.parts[0]) == 3
    np.testing.assert_equal([part[seen.row].numpy() for part in seen.parts], [inputs, mask])


def plain_fit(widths, start, inputs, loss, lr, steps):
    parameters = torch.tensor(start, requires_grad=True)
    optimiser = torch.optim.Adam([parameters], lr)
    for _ in range(steps):
        optimiser.zero_grad()
        loss(plain_forward(widths, parameters, inputs)).backward()
        optimiser.step()
    return parameters.detach()


def test_a_critic_follows_adam_on_the_squared_error_across_updates():
    # Every step ends an episode, so the targets are the rewards.
    rollout = random_rollout(0, terminated=np.ones((16, 4), bool))
    agent = Run(Cpo(hidden=(8, 4), critic_lr=0.01, critic_steps=4))
    inputs, targets = torch.tensor(rollout.inputs.vector), torch.tensor(rollout.reward)

    def loss(values):
        return mse_loss(values[..., 0], targets) / 2

    expected = plain_fit((5, 8, 4, 1), agent.state["critic"]["parameters"], inputs, loss, 0.01, 8)
    for _ in range(2):
        agent.update(rollout)
    torch.testing.assert_close(torch.tensor(agent.state["critic"]["parameters"]), expected)


def test_the_predictor_follows_adam_on_the_known_labels_and_then_shapes():
    agent, rollout = Run(Icpo(shaping_weight=0.5)), random_rollout(1, states=2)
    labels = failure_labels(rollout.cost, rollout.done, 20)
    fails, known = (torch.tensor(each.ravel()) for each in labels)
    assert 0 < fails.sum() < known.sum() < 64
    one_hots = np.eye(3)[rollout.action[..., 0]], np.eye(2)[rollout.action[..., 1]]
    rows = np.dstack([rollout.inputs.vector, *one_hots, rollout.next_inputs.vector])
    inputs, widths = torch.tensor(rows).float().flatten(0, 1), (15, 32, 1)

    def loss(logits):
        return binary_cross_entropy_with_logits(logits[known, 0], fails[known].float())

    fitted = plain_fit(widths, agent.state["predictor"]["parameters"], inputs, loss, 3e-3, 25)
    logits = plain_forward(widths, fitted, inputs)
    report = agent.update(rollout)
    found = forward(agent.weights()["predictor"], rows)[..., 0]
    np.testing.assert_allclose(found, logits.view(16, 4), atol=1e-4)
    shaped = rollout.cost + 0.5 * logits.sigmoid().view(16, 4).numpy()
    finished = rollout.done[::-1].cumsum(0)[::-1] > 0
    expected = shaped[finished].sum() / rollout.done.sum()
    assert report["shaped_mean_cost"] == pytest.approx(expected, abs=1e-4)
    assert report["predictor_loss"] == pytest.approx(float(loss(logits)), abs=1e-4)


def test_the_predictor_does_not_train_without_a_known_label():
    agent, never = Run(Icpo()), np.zeros((16, 4), bool)
    rollout = random_rollout(0, cost=never, terminated=never, truncated=never)
    assert agent.update(rollout)["predictor_loss"] == 0
    assert agent.state["predictor"]["count"] == 0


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
