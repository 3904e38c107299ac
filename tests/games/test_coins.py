from collections import Counter

import numpy as np
import pytest
from studyctl.runtime.envs.games.coins import GRID, ROOMS
from studyctl.runtime.envs.games.grid import FORWARD, TURN_RIGHT, WAIT
from support.games import (
    EAST,
    NORTH,
    SOUTH,
    WEST,
    Scene,
    assert_frequencies,
    assert_uniform,
    nth,
    sample,
)
from support.gridworlds import PlainCoins

AGENT, HEADING, COLOUR, COIN, ROBBED, TERRAIN = (0, 2), (121, 4), (242, 5), (363, 5), 484, (485, 2)
WINDOW = (11, 11)


def coins(owners):
    cells = np.zeros(len(GRID.x), np.int8)
    for place, agent in owners.items():
        cells[GRID.cell(*place)] = agent + 1
    return cells


def scene(first, second=(1, 10, SOUTH), lying=None, growing=None):
    """In a 10 x 10 room, with player_0 yellow and player_1 purple."""
    state = {"room": np.int32(ROOMS.index((10, 10))), "colour": np.int32([3, 5])}
    state["coins"] = coins(lying or {})
    return Scene("coins", GRID, [first, second], coins(growing or {}), **state)


def test_reset():
    first = sample("coins", "reset")
    x, y, sides = first.cell % 17, first.cell // 17, range(10, 16)
    size = 100 * (x.max(axis=1) + 1) + y.max(axis=1) + 1
    assert_uniform(size, [100 * width + height for width in sides for height in sides])
    assert_uniform(x[:, 0] == 2, [False, True])
    assert_uniform(first.heading @ [4, 1], range(16))
    pairs = [10 * a + b for a in range(1, 6) for b in range(1, 6) if a != b]
    assert_uniform(first.colour @ [10, 1], pairs)
    assert not first.coins.any()


def test_every_cell_of_the_largest_room_draws_a_coin_at_the_stated_rate():
    draws = sample("coins", "draw").reshape(-1, 18, 17)[:, 1:16, 1:16]
    assert_frequencies(draws, {0: 0.995, 1: 0.0025, 2: 0.0025})
    assert draws.any(axis=0).all()


def test_walls_block():
    game = scene((10, 5, EAST))
    game.play(FORWARD, FORWARD)
    assert game.places == [(10, 5), (1, 10)]


@pytest.mark.parametrize(("owner", "kind"), [(0, "matched"), (1, "mismatched")])
def test_taking_a_coin(owner, kind):
    game = scene((5, 5, NORTH), lying={(5, 4): owner})
    assert game.plane(*COIN, shape=WINDOW) == {(5, 8): (3, 5)[owner]}
    assert game.play(FORWARD, WAIT) == {f"player_0_{kind}_coin_collected"}
    assert game.plane(*COIN, shape=WINDOW) == {}
    assert [seen[ROBBED] for seen in game.observations()] == [0, owner]
    assert game.play(WAIT, WAIT) == set()
    assert [seen[ROBBED] for seen in game.observations()] == [0, 0]


def test_a_coin_grows_under_an_agent_and_is_taken_a_step_later():
    game = scene((5, 5, NORTH), growing={(5, 5): 0})
    assert game.play(WAIT, WAIT) == set()
    for _ in range(2):
        assert game.plane(*COIN, shape=WINDOW) == {(5, 9): 3}
        assert game.play(WAIT, WAIT) == {"player_0_matched_coin_collected"}


def test_coins_grow_on_empty_sites_only():
    spawns_wall_padding = [(9, 2), (2, 9), (11, 5), (12, 5)]
    growing = dict.fromkeys([*spawns_wall_padding, (3, 3), (4, 4)], 1)
    game = scene((5, 5, NORTH), lying={(3, 3): 0}, growing=growing)
    game.play(WAIT, WAIT)
    np.testing.assert_array_equal(game.state.coins, coins({(3, 3): 0, (4, 4): 1}))


def test_the_window_turns_with_the_viewer_but_headings_do_not():
    game = scene((5, 5, NORTH), (7, 2, WEST))
    assert game.plane(*AGENT, shape=WINDOW) == {(5, 9): 1, (7, 6): 2}
    game.play(TURN_RIGHT, WAIT)
    assert game.plane(*HEADING, shape=WINDOW) == {(5, 9): EAST + 1, (2, 7): WEST + 1}
    assert game.plane(*COLOUR, shape=WINDOW) == {(5, 9): 3, (2, 7): 5}
    game.play(TURN_RIGHT, WAIT)
    assert game.plane(*AGENT, shape=WINDOW) == {(5, 9): 1}


def test_padding_and_void_show_behind_the_wall():
    terrain = scene((10, 10, EAST)).plane(*TERRAIN, shape=WINDOW)
    assert [terrain.get((5, row), 0) for row in range(9, -1, -1)] == [1, 2, 1, 1, 1, 1, 1, 0, 0, 0]
    assert [terrain.get((7, row), 0) for row in range(9, -1, -1)] == [1, 1, 1, 1, 1, 0, 0, 0, 0, 0]


@pytest.mark.slow
def test_random_play_matches_the_plain_version_in_every_room():
    random, seen, firsts = np.random.default_rng(0), Counter(), sample("coins", "reset")
    for episode in np.unique(firsts.room, return_index=True)[1]:
        game = scene((5, 5, NORTH))
        game.state = nth(firsts, episode)
        plain = PlainCoins(game.state)
        for actions in random.choice(7, (60, 2), p=[0.05, 0.5, 0.05, 0.1, 0.1, 0.1, 0.1]):
            game.chance = random.choice(np.int8([0, 1, 2]), len(GRID.x), p=[0.96, 0.02, 0.02])
            game.follow(plain, actions, game.chance)
        seen += plain.seen
    assert set(seen) == {"matched", "mismatched"}
