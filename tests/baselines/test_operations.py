"""The mathematics behind the baselines, against NumPy, SciPy, Flax and exact values."""

import flax.linen as nn
import jax
import numpy as np
import pytest
from gymnasium import spaces
from scipy import stats
from studyctl.runtime.envs.boxes import ActionBox, Image
from studyctl.runtime.envs.features import Features, Layout
from studyctl.runtime.keys import initial_key
from studyctl.runtime.learners import Agent
from studyctl.runtime.learners.ops.distributions import Categoricals, distribution
from studyctl.runtime.learners.ops.moments import Moments
from studyctl.runtime.learners.ops.replay import ReplayBuffer
from studyctl.runtime.networks.choice import make_networks
from studyctl.runtime.networks.modules import Cnn, Gru, patches
from studyctl.runtime.training.team.normalising import InputStatistics, normalised
from studyctl.spec.errors import InputError
from studyctl.spec.settings import Training


@pytest.mark.parametrize("seed", range(3))
def test_moments_merge_to_those_of_all_counted_samples(seed):
    random, moments = np.random.default_rng(seed), Moments.empty()
    batches = random.normal(random.normal(0, 1e4, (5, 1)), 10.0**seed, (5, 64)).astype("f")
    counted = random.random(batches.shape) < 0.7
    for batch, each in zip(batches, counted, strict=True):
        moments = jax.jit(Moments.add)(moments, batch, each)
    kept = batches[counted].astype(float)
    assert list(moments) == pytest.approx([kept.size, kept.mean(), kept.var()], rel=1e-4)


def shown_after(observations, shown, image=None):
    actions = Categoricals((2,))
    agent = Agent("a", 0, len(shown), actions, actions, Training(), image=image)

    @jax.jit
    def show(observations, shown):
        inputs = agent.input(observations, np.zeros(len(observations), int), None)
        scale = InputStatistics.empty(agent).add(inputs).scale(image)
        return normalised(scale, agent.input(shown, 0, None)).observation

    return np.asarray(show(np.float32(observations), np.float32(shown)))


def test_numbers_are_standardised_and_clipped_but_flags_stay():
    seen = np.tile([[1000.1, 990, 0, -1], [1000.1, 1010, 0, 1]], (4096, 1))
    seen[0, 2] = 1
    assert shown_after(seen, [1000.1, 1020, 1, 50]).tolist() == pytest.approx([0, 2, 1, 10])


@pytest.mark.parametrize(("shape", "axes"), [((3, 4, 2), (0, 1, 2)), ((2, 3, 4), (0, 2, 3))])
def test_the_pixels_of_a_channel_share_their_statistics(shape, axes):
    pictures = np.random.default_rng(0).integers(0, 256, (20, *shape)).astype(float)
    expected = (pictures - pictures.mean(axes, keepdims=True)) / pictures.std(axes, keepdims=True)
    flat = np.hstack([np.ones((20, 1)), pictures.reshape(20, -1)])
    found = shown_after(flat, flat[0], Image(1, shape))
    np.testing.assert_allclose(found, [1, *expected[0].ravel()], atol=1e-5)


def test_draws_are_mapped_into_a_box():
    low, high = np.float32([[2, -np.inf], [0, -3e38]]), np.float32([[6, np.inf], [np.inf, 3e38]])
    box = ActionBox(spaces.Box(low, high))
    assert box(np.float32([0.5, -7, -1, 9])).tolist() == [[5, -7], [0, 9]]
    assert box(np.float32([-3, 0, 4, 0])).tolist() == [[2, 0], [4, 0]]
    assert ActionBox(spaces.Box(0, 10, (2,), int))(np.float32([0.15, 2])).tolist() == [6, 10]


def test_continuous_actions_have_the_density_and_entropy_of_gaussians():
    actions, outputs = distribution((), 2), np.float32([0.3, -1, -0.5, 0.2])
    normal, noise = stats.norm(outputs[:2], np.exp(outputs[2:])), np.float32([1, -2])
    action = actions.sample(outputs, noise)
    np.testing.assert_allclose(action, normal.mean() + normal.std() * noise, rtol=1e-6)
    assert actions.log_prob(outputs, action) == pytest.approx(normal.logpdf(action).sum(), rel=1e-5)
    assert actions.entropy(outputs) == pytest.approx(normal.entropy().sum(), rel=1e-5)


def test_epsilon_greedy_spreads_over_the_allowed_actions_of_each_choice():
    actions, q = Categoricals((3, 2)), np.float32([9, 1, 2, -1, -1])
    logits = actions.epsilon_greedy(q, np.array([0, 1, 1, 1, 1], bool), 0.2)
    np.testing.assert_allclose(actions.probs(logits), [0, 0.1, 0.9, 0.9, 0.1], atol=1e-6)


@pytest.mark.parametrize(("rollouts", "oldest"), [(1, 0), (3, 0), (5, 8)])
def test_the_buffer_gives_every_kept_sequence_and_no_other(rollouts, oldest):
    buffer = ReplayBuffer.empty(np.int32(0), (4, 2), 20)  # rounded up to 12 rows
    for number in range(rollouts):
        buffer = buffer.add(np.arange(8).reshape(4, 2) + 8 * number)
    drawn = np.asarray(buffer.sample(jax.random.key(0), 3, 500))
    assert (np.diff(drawn, axis=0) == 2).all()
    assert set(drawn[0]) == set(range(2 * oldest, 8 * rollouts - 4))


def test_a_buffer_past_the_limit_is_refused_with_a_size_that_fits():
    with pytest.raises(InputError, match=r"8\.0 GB .* buffer_size to 1,000 or less"):
        ReplayBuffer.empty(np.zeros(10**6, np.float32), (10, 1), 2000)


def flaxs_gru(params, memory, x, first):
    """The outputs and memories of Gru(2, (3, 4)), from Flax's own cell and JAX's own gradient."""
    cell = {}
    for number, gate in enumerate("rzn"):
        part = slice(3 * number, 3 * number + 3)
        cell[f"i{gate}"] = {key: each[..., part] for key, each in params["gates"].items()}
        cell[f"h{gate}"] = {"kernel": params["kernel"][:, part]}
    cell["hn"]["bias"] = params["bias"]

    def dense(layer, x):
        return x @ layer["kernel"] + layer["bias"]

    def step(memory, now):
        return nn.GRUCell(3).apply({"params": cell}, memory * ~now[1][:, None], now[0])

    _, memories = jax.lax.scan(step, memory, (nn.tanh(dense(params["Dense_0"], x)), first))
    head = params["Mlp_0"]
    return dense(head["Dense_1"], nn.tanh(dense(head["Dense_0"], memories))), memories


def test_the_gru_and_its_gradient_are_those_of_flaxs_cell_cleared_at_each_start():
    random, module = np.random.default_rng(0), Gru(2, (3, 4))
    memory, x = random.normal(size=(2, 3)).astype("f"), random.normal(size=(4, 2, 5)).astype("f")
    first = np.array([[0, 1], [0, 0], [1, 0], [0, 0]], bool)
    like = jax.eval_shape(module.init, jax.random.key(0), memory, x, first)["params"]
    params = jax.tree.map(lambda leaf: random.normal(size=leaf.shape).astype("f"), like)
    direction = tuple(random.normal(size=(4, 2, size)).astype("f") for size in (2, 3))

    def with_gradient(network):
        results, vjp = jax.vjp(lambda *given: network(*given, first), params, memory, x)
        return jax.tree.leaves((results, vjp(direction)))

    both = (lambda params, *rest: module.apply({"params": params}, *rest)), flaxs_gru
    found, expected = jax.jit(lambda: [with_gradient(each) for each in both])()
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5, rtol=1e-4)


def test_the_grus_first_weights_have_the_shapes_and_singular_values_that_flax_gives():
    module = Gru(2, (3, 4), gain=0.01)
    given = np.zeros((1, 3), "f"), np.zeros((1, 1, 5), "f"), np.zeros((1, 1), bool)
    expected = jax.jit(module.init)(jax.random.key(0), *given)["params"]

    def compare(ours, theirs):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        singular = (np.linalg.svd(np.atleast_2d(each))[1] for each in (ours, theirs))
        np.testing.assert_allclose(*singular, rtol=1e-5)

    jax.tree.map(compare, module.initial_weights(np.random.default_rng(0), 5), expected)


@pytest.mark.parametrize(("size", "stride"), [(3, 1), (4, 2), (8, 4)])
def test_a_dense_layer_on_patches_is_xlas_convolution(size, stride):
    random = np.random.default_rng(size)
    pixels, kernel = random.random((2, 17, 14, 3), "f"), random.random((size, size, 3, 5), "f")
    axes = ("NHWC", "HWIO", "NHWC")
    expected = jax.lax.conv_general_dilated(
        pixels, kernel, (stride,) * 2, "VALID", None, None, axes
    )
    found = jax.jit(patches, static_argnums=(1, 2))(pixels, size, stride)
    np.testing.assert_allclose(np.asarray(found) @ kernel.reshape(-1, 5), expected, rtol=1e-5)


def test_a_stack_of_frames_gets_the_layers_of_the_nature_network():
    x = np.zeros((1, 4 * 84 * 84), np.float32)
    found = jax.eval_shape(Cnn(6, (512,), Image(0, (4, 84, 84))).init, jax.random.key(0), x)
    assert sum(leaf.size for leaf in jax.tree.leaves(found)) == 1_687_206  # as in Mnih et al.


@pytest.mark.parametrize("layout", [None, Layout.plain(3)])
def test_the_activation_acts_in_plain_and_in_folded_networks(layout):
    actions, x = Categoricals((2,)), np.float32([[1, -2, 3]])
    agent = Agent("a", 0, 3, actions, actions, Training(activation="relu"), layout=layout)
    networks = make_networks(agent, {"actor": 2})
    weights = networks.initial_weights(initial_key(0, 0))
    first, second, last = (layer["kernel"] for layer in weights["actor"].values())
    expected = ((x @ first).clip(0) @ second).clip(0) @ last
    own = networks.weights(networks.start(weights).params)
    found = jax.jit(networks.apply)(own, Features.plain(x) if layout else x, np.zeros(1, int))
    np.testing.assert_allclose(found["actor"], expected, atol=1e-6)
