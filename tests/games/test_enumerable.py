"""Stag Hunt and Pursuit: their rules, and exact values of uniformly random play."""

from functools import cache
from itertools import compress, product

import jax
import numpy as np
import pytest
from scipy import sparse
from studyctl.runtime.envs.games.pursuit import CELLS, Pursuit
from studyctl.spec import compile_ltlf
from support.games import assert_frequencies, compiled, sample

pytestmark = pytest.mark.slow

LEFT, RIGHT, UP, DOWN, STAY = range(5)
HUNT = "F (both_stag & X (both_stag & G !unmirrored))"
CLASSIC = ("G !goal_reached", "F goal_reached & G !collision_ever")
CAPTURE = ("F guard_intruder_collision", "G !guard_intruder_collision & G !collision_ever")
# The first agent's satisfaction, each other agent's, and the mean length.
CHECK_VALUES = [
    ("stag_hunt", (HUNT, HUNT), (0.0909, 0.0909), 20),
    ("classic_2", CLASSIC, (0.5330, 0.4355), 64.56),
    ("classic_2", CAPTURE, (0.2515, 0.7485), 64.56),
    ("classic_3", CLASSIC, (0.6131, 0.3544), 29.98),
    ("classic_3", CAPTURE, (0.1456, 0.3669), 29.98),
]


def monitor(game, formula):
    """The formula's transitions [state, letter of all the game's propositions], and acceptance."""
    dfa = compile_ltlf(formula)
    letters = np.arange(2 ** len(game.propositions))
    bits = [letters >> game.propositions.index(name) & 1 for name in dfa.propositions]
    own = sum(bit << place for place, bit in enumerate(bits))
    return np.array(dfa.transitions)[:, own], np.array(dfa.accepting)


def as_letters(labels):
    return labels @ (1 << np.arange(labels.shape[-1]))


@cache
def random_play_graph(name):
    """Under uniform actions: a sparse [after, before] matrix per (letter, terminated)."""
    game = compiled(name)[0]
    parts, frontier, known = [], np.array([game.start]), np.array([game.start])
    while len(frontier):
        after = random_successors(game, frontier[:, None])
        live = after.probability > 0
        before = np.broadcast_to(frontier[:, None, None], live.shape)
        kind = 2 * as_letters(after.labels) + after.terminated
        parts.append([part[live] for part in (before, *after[:2], kind)])
        frontier = np.setdiff1d(after.state[live & ~after.terminated], known)
        known = np.union1d(known, frontier)
    before, after, probability, kind = map(np.concatenate, zip(*parts, strict=True))
    shape = (game.num_states,) * 2
    return {
        divmod(k, 2): sparse.csr_array(
            (probability[kind == k], (after[kind == k], before[kind == k])), shape
        )
        for k in np.unique(kind).tolist()
    }


def random_successors(game, states):
    if len(game.agents) == 2:
        joint = list(product(*map(range, game.num_actions)))
        after = game.successors(states, joint)
        return after._replace(probability=after.probability / len(joint))
    # Listing 125 joint actions is slow. Moves are independent, so five give all the marginals.
    after = game.successors(states, [[action] * 3 for action in range(5)])
    table = after.probability.mean(axis=1).reshape(-1, 5, 5, 5)
    marginals = [table.sum(axis=others) for others in [(2, 3), (1, 3), (1, 2)]]
    probability = np.einsum("si,sj,sk->sijk", *marginals).reshape(len(states), 1, -1)
    return jax.tree.map(lambda leaf: leaf[:, :1], after)._replace(probability=probability)


def exact_values(name, formula):
    game = compiled(name)[0]
    transitions, accepting = monitor(game, formula)
    one_hot = np.eye(len(accepting))
    mass = np.zeros((game.num_states, len(accepting)))
    mass[game.start, 0] = 1
    satisfied = length = 0
    for _ in range(game.horizon):
        length += mass.sum()
        flows = [np.zeros_like(mass), np.zeros_like(mass)]
        for (letter, terminated), matrix in random_play_graph(name).items():
            flows[terminated] += matrix @ mass @ one_hot[transitions[:, letter]]
        mass, ended = flows
        satisfied += ended[:, accepting].sum()
    return satisfied + mass[:, accepting].sum(), length


@cache
def sampled_episodes(name, count=20_000):
    """Letters and terminations [step, episode] of uniformly random play."""
    game = compiled(name)[0]

    def step(state, draws):
        after = game.step(state, draws[0], game.draw(draws[1]))
        return after.state, (after.labels, after.terminated)

    shape = (game.horizon, count)
    actions = np.random.default_rng(0).integers(game.num_actions, size=(*shape, len(game.agents)))
    draws = (actions, jax.random.split(jax.random.key(0), shape))
    _, (labels, terminated) = jax.lax.scan(jax.vmap(step), sample(name, "reset"), draws)
    return as_letters(np.asarray(labels)), np.asarray(terminated)


@pytest.mark.parametrize(("name", "formulas", "satisfaction", "length"), CHECK_VALUES)
def test_exact_check_values(name, formulas, satisfaction, length):
    for formula, expected in zip(formulas, satisfaction, strict=True):
        found, mean_length = exact_values(name, formula)
        assert (round(found, 4), round(mean_length, 2)) == (expected, length)


@pytest.mark.parametrize(("name", "formulas", "satisfaction", "length"), CHECK_VALUES)
def test_sampled_check_values(name, formulas, satisfaction, length):
    letters, terminated = sampled_episodes(name)
    running = terminated.cumsum(axis=0) == terminated
    lengths = running.sum(axis=0)
    assert abs(lengths.mean() - length) <= 4 * lengths.std() / len(lengths) ** 0.5
    for formula, expected in zip(formulas, satisfaction, strict=True):
        transitions, accepting = monitor(compiled(name)[0], formula)
        state = np.zeros_like(lengths)
        for letter, counts in zip(letters, running, strict=True):
            state = np.where(counts, transitions[state, letter], state)
        assert_frequencies(accepting[state], {False: 1 - expected, True: expected})


@pytest.mark.parametrize(
    ("actions", "seen", "labels"),
    [
        ((0, 0), [1, 0, 1, 0, 0], [False, False]),
        ((0, 1), [1, 0, 0, 1, 1], [False, True]),
        ((1, 0), [0, 1, 1, 0, 1], [False, True]),
        ((1, 1), [0, 1, 0, 1, 0], [True, False]),
    ],
)
def test_stag_hunt_shows_the_last_joint_action(actions, seen, labels):
    game, step, vectors = compiled("stag_hunt")
    assert not np.any(vectors(game.start))
    after = step(game.start, np.array(actions), None)
    assert (after.labels.tolist(), bool(after.terminated)) == (labels, False)
    np.testing.assert_array_equal(vectors(after.state), [seen, seen])


def pursue(positions, *joint_actions):
    """Each step's labels and termination when nobody slips, and the last positions."""
    game = compiled(f"classic_{len(positions)}")[0]
    state, steps = game.state_at(positions), []
    for actions in joint_actions:
        after = game.successors(state, actions)
        likeliest = after.probability.argmax()
        state = after.state[likeliest]
        labels = set(compress(game.propositions, after.labels[likeliest]))
        steps.append((labels, after.terminated[likeliest]))
    return steps, [tuple(position) for position in CELLS[game.cells(state)].tolist()]


def test_moves_and_walls():
    start = [(2, 2), (1, 1)]
    ends = [pursue(start, (action, action))[1] for action in range(5)]
    assert [guard for guard, _ in ends] == [(2, 1), (2, 3), (1, 2), (3, 2), (2, 2)]
    assert [intruder for _, intruder in ends] == [(1, 1), (1, 2), (1, 1), (2, 1), (1, 1)]


def test_a_slip_is_uniform_over_open_directions_even_for_stay():
    game = compiled("classic_2")[0]
    after = game.successors(game.state_at([(4, 2), (1, 1)]), (STAY, RIGHT))
    guard = {(4, 2): 0.9, (3, 2): 0.05, (5, 2): 0.05}
    intruder = {(1, 2): 0.95, (2, 1): 0.05}
    expected = np.zeros(game.num_states)
    for (a, p), (b, q) in product(guard.items(), intruder.items()):
        expected[game.state_at([a, b])] = p * q
    np.testing.assert_allclose(np.bincount(after.state, after.probability, len(expected)), expected)


def test_a_swap_is_no_collision():
    assert pursue([(2, 2), (2, 3)], (RIGHT, LEFT)) == ([(set(), False)], [(2, 3), (2, 2)])


def test_a_collision_ends_the_episode_one_step_late():
    steps, _ = pursue([(2, 2), (2, 4)], (RIGHT, LEFT), (UP, DOWN))
    caught = {"collision_ever", "guard_intruder_collision"}
    assert steps == [(caught, False), ({"collision_ever"}, True)]


def test_a_goal_is_not_sticky_and_its_extra_step_is_labelled():
    steps, _ = pursue([(5, 4), (4, 2)], (STAY, DOWN), (STAY, UP))
    assert steps == [({"goal_reached"}, False), (set(), True)]
    steps, _ = pursue([(5, 3), (4, 2)], (STAY, DOWN), (LEFT, STAY))
    assert steps[1] == ({"goal_reached", "collision_ever", "guard_intruder_collision"}, True)


def test_two_intruders_can_collide():
    steps, _ = pursue([(5, 4), (2, 2), (2, 4)], (STAY, RIGHT, LEFT), (STAY, UP, DOWN))
    assert steps == [({"collision_ever"}, False), ({"collision_ever"}, True)]


def test_sampling_has_exactly_the_listed_distribution():
    game = compiled("classic_2")[0]
    assert_frequencies(sample("classic_2", "draw"), dict.fromkeys(range(120), 1 / 120))
    every_draw = np.indices((120, 120)).reshape(2, -1).T
    step = jax.jit(jax.vmap(game.step, (None, None, 0)))
    for cell, action in product(range(44), range(5)):
        state, actions = 44 * cell + (cell * 7 + action) % 44, np.array([action, 4 - action])
        drawn = jax.device_get(step(state, actions, every_draw))
        listed = game.successors(state, actions)
        found, expected = (
            np.bincount(16 * o.state + 2 * as_letters(o.labels) + o.terminated, weights, 16 * 44**2)
            for o, weights in [(drawn, None), (listed, listed.probability)]
        )
        np.testing.assert_allclose(found / len(every_draw), expected, rtol=0, atol=1e-12)


@pytest.mark.parametrize("name", ["classic_2", "classic_3"])
def test_pursuit_observations_in_reachable_states(name):
    game, _, vectors = compiled(name)
    count = len(game.agents)
    assert CELLS[game.cells(np.array(game.start))].tolist() == [[5, 4], [1, 2], [1, 6]][:count]
    edges = sum(random_play_graph(name).values())
    reachable = np.flatnonzero(edges.sum(axis=1))
    states = reachable[:: 1 if count == 2 else 7]
    planes = np.zeros((len(states), 9, 9, 2 + count), np.float32)
    planes[:, [0, 4, 8], :, 0] = planes[:, :, [0, 8], 0] = 1
    planes[:, 4, [2, 6], 0] = 0
    planes[:, 5:8, 1:8, 1] = 1
    for agent, (row, column) in enumerate(CELLS[game.cells(states)].transpose(1, 2, 0)):
        planes[np.arange(len(states)), row, column, 2 + agent] = 1
    expected = planes.reshape(len(states), -1)
    for seen in jax.vmap(vectors)(states):
        np.testing.assert_array_equal(seen, expected)
    np.testing.assert_array_equal(game.layout.source >= 0, expected.any(axis=0))


def test_new_successors_are_not_bypassed_by_inherited_moves():
    class Endless:
        def successors(self, state, actions):
            listed = super().successors(state, actions)
            return listed._replace(terminated=np.zeros_like(listed.terminated))

    class Mixed(Endless, Pursuit): ...

    class Renamed(Pursuit): ...

    collided = np.array([0])
    assert not Mixed(2).moves(collided).successors.terminated.any()
    kept = Renamed(2).moves(collided)
    assert kept.probability is not None and kept.successors.terminated.all()
