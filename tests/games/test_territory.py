from collections import Counter

import numpy as np
import pytest
from studyctl.runtime.envs.games.grid import (
    BACKWARD,
    CLAIM,
    FORWARD,
    STEP_LEFT,
    STEP_RIGHT,
    TURN_LEFT,
    TURN_RIGHT,
    WAIT,
    ZAP,
)
from studyctl.runtime.envs.games.territory import GRID
from support.games import (
    EAST,
    NORTH,
    SOUTH,
    WEST,
    Scene,
    assert_frequencies,
    assert_uniform,
    sample,
)
from support.gridworlds import PlainTerritory

AGENT, HEADING, STATUS, BEAMS, AGE = (0, 2), (441, 4), (882, 2), (1323, 2), (1764, 2)
READY, RESOURCE, OWNER, SELF, TERRAIN = 2205, (2206, 3), (2647, 2), (3088, 1), (3529, 2)
FIRST, SECOND = "player_0_resource_claimed", "player_1_resource_claimed"
FAR = (17, 17, NORTH)


def scene(first, second=FAR, repair=15):
    return Scene("territory", GRID, [first, second], np.full(12, repair, np.int32))


def test_reset():
    first = sample("territory", "reset")
    spawns = [y * 21 + x for x in (3, 10, 17) for y in (3, 10, 17)]
    assert_uniform(first.cell @ [441, 1], [a * 441 + b for a in spawns for b in spawns if a != b])
    assert_uniform(first.heading @ [4, 1], range(16))
    game = scene((3, 3, NORTH))
    assert {(len(seen), np.count_nonzero(seen)) for seen in game.observations()} == {(3970, 629)}
    assert Counter(game.plane(*TERRAIN).values()) == {1: 405, 2: 36}
    assert Counter(game.plane(*RESOURCE).values()) == {1: 180}


@pytest.mark.parametrize(
    ("action", "place", "heading"),
    [
        (WAIT, (3, 3), EAST),
        (FORWARD, (4, 3), EAST),
        (BACKWARD, (2, 3), EAST),
        (STEP_LEFT, (3, 2), EAST),
        (STEP_RIGHT, (3, 4), EAST),
        (TURN_LEFT, (3, 3), NORTH),
        (TURN_RIGHT, (3, 3), SOUTH),
    ],
)
def test_actions_are_relative_to_the_heading(action, place, heading):
    game = scene((3, 3, EAST))
    game.play(action, WAIT)
    assert game.plane(*HEADING)[place] == heading + 1
    assert game.plane(*SELF) == {place: 1}


@pytest.mark.parametrize(
    ("second", "after"),
    [((3, 3, WEST), (3, 3)), ((3, 3, EAST), (4, 3)), ((4, 3, WEST), (4, 3))],
    ids=["swap", "follow", "contest"],
)
def test_agents_block_each_other(second, after):
    game = scene((2, 3, EAST), second)
    game.play(FORWARD, FORWARD)
    assert game.places == [(2, 3), after]


def test_resources_block_until_destroyed_and_the_map_wraps():
    game = scene((1, 3, WEST))
    game.play(FORWARD, WAIT)
    game.play(ZAP, WAIT)
    assert [game.plane(*RESOURCE)[x, 3] for x in (0, 20)] == [2, 1]
    assert game.plane(*OWNER) == {(0, 3): 1}
    game.play(FORWARD, WAIT, times=4)
    assert game.places[0] == (1, 3)
    game.play(ZAP, WAIT)
    assert [game.plane(*RESOURCE)[x, 3] for x in (0, 20)] == [3, 2]
    assert game.plane(*OWNER) == {}
    game.play(ZAP, WAIT, times=5)
    game.play(FORWARD, WAIT, times=3)
    assert game.places[0] == (19, 3)
    game.play(WAIT, WAIT, times=30)
    assert game.plane(*RESOURCE)[0, 3] == 3


def test_zap_marks_six_cells_for_one_step_and_fires_every_fifth():
    game, ready = scene((3, 3, NORTH)), []
    game.play(ZAP, WAIT)
    zapped = [(3, 2), (3, 1), (2, 2), (4, 2), (2, 3), (4, 3)]
    assert game.plane(*BEAMS) == dict.fromkeys(zapped, 2) | {(17, 16): 1}
    for _ in range(4):
        game.play(ZAP, WAIT)
        ready.append(game.observations()[0][READY])
        assert game.plane(*BEAMS) == {(3, 2): 1, (17, 16): 1}
    assert ready == [0.25, 0.5, 0.75, 1]
    game.play(ZAP, WAIT)
    assert game.plane(*BEAMS)[3, 1] == 2


def test_a_wall_stops_moves_and_both_beams_but_takes_the_brush():
    game = scene((6, 1, NORTH))
    for action in (FORWARD, CLAIM):
        assert game.play(action, WAIT) == set()
        assert game.plane(*BEAMS) == {(6, 0): 1, (17, 16): 1}
    game.play(ZAP, WAIT)
    assert game.plane(*BEAMS) == {(6, 0): 1, (17, 16): 1, (5, 0): 2, (5, 1): 2, (7, 1): 2}


def test_two_shots_in_one_step_destroy_a_resource_and_the_second_goes_on():
    game = scene((4, 3, EAST), (6, 2, SOUTH))
    game.play(ZAP, ZAP)
    assert [game.plane(*RESOURCE)[6, y] for y in (3, 4, 5)] == [3, 2, 1]


def test_a_first_hit_freezes_then_disarms_then_wears_off():
    game = scene((3, 4, NORTH), (3, 3, SOUTH))
    game.play(ZAP, ZAP)  # step t; the lower id shoots first
    assert game.plane(*STATUS) == {(3, 4): 1, (3, 3): 2}
    assert (3, 2) not in game.plane(*BEAMS)
    game.play(WAIT, TURN_LEFT, times=12)
    game.play(WAIT, BACKWARD, times=12)
    assert game.plane(*HEADING)[3, 3] == SOUTH + 1
    assert game.observations()[1][READY] == 0
    game.play(WAIT, TURN_LEFT)  # t + 25
    assert game.plane(*HEADING)[3, 3] == EAST + 1
    game.play(WAIT, TURN_LEFT)
    game.play(WAIT, ZAP, times=2)
    assert 2 not in game.plane(*BEAMS).values()
    game.play(WAIT, ZAP)  # t + 29
    assert game.plane(*BEAMS)[3, 1] == 2
    game.play(WAIT, WAIT, times=20)
    assert game.plane(*STATUS)[3, 3] == 2
    game.play(WAIT, WAIT)  # t + 50
    assert game.plane(*STATUS)[3, 3] == 1


def test_a_second_hit_removes_an_agent_and_frees_its_resources():
    game = scene((3, 2, NORTH), (3, 1, NORTH))
    assert game.play(ZAP, CLAIM) == {SECOND}  # frozen agents still claim
    game.play(ZAP, WAIT, times=5)
    assert game.plane(*STATUS) == {(3, 2): 1, (3, 1): 1}
    assert game.plane(*OWNER) == {(3, 0): 2, (3, 20): 2}
    assert game.play(WAIT, CLAIM) == set()
    assert game.plane(*AGENT) == {(3, 2): 1}
    assert game.plane(*OWNER) == game.plane(*AGE) == {}
    assert game.plane(*SELF, viewer=1) == {(3, 1): 1}
    assert game.play(FORWARD, WAIT) == {FIRST}


@pytest.mark.parametrize("second_action", [FORWARD, CLAIM])
def test_the_earliest_claim_is_in_step_two(second_action):
    game = scene((3, 3, NORTH))
    assert game.play(FORWARD, CLAIM) == set()
    assert game.play(second_action, WAIT) == {FIRST}
    assert game.play(second_action, WAIT) == set()


@pytest.mark.parametrize("action", [WAIT, CLAIM])
def test_both_may_claim_one_cell_and_the_later_keeps_it(action):
    game = scene((5, 3, EAST), (4, 3, EAST))
    assert game.play(action, CLAIM) == {FIRST, SECOND}
    assert game.plane(*OWNER)[6, 3] == 2


def test_any_beam_comes_after_every_brush():
    game = scene((4, 3, EAST), (5, 3, EAST))
    assert game.play(CLAIM, WAIT) == {FIRST, SECOND}
    assert game.plane(*OWNER) == {(6, 3): 1}


def test_a_claim_dries_24_steps_later():
    game = scene((3, 1, NORTH))
    game.play(WAIT, WAIT, times=24)
    assert game.plane(*AGE) == {(3, 0): 1}
    game.play(WAIT, WAIT)
    assert game.plane(*AGE) == {(3, 0): 2}


def test_repairs_come_from_15_steps_on_with_probability_a_tenth():
    delays = np.minimum(sample("territory", "draw"), 35)
    assert_frequencies(delays, {15 + k: 0.1 * 0.9**k for k in range(20)} | {35: 0.9**20})
    game = scene((3, 1, NORTH), repair=15)
    game.play(ZAP, WAIT)
    game.play(WAIT, WAIT, times=14)
    assert game.plane(*RESOURCE)[3, 0] == 2
    game.play(WAIT, WAIT)
    assert game.plane(*RESOURCE)[3, 0] == 1


@pytest.mark.slow
def test_random_play_matches_the_plain_version():
    random, seen = np.random.default_rng(0), Counter()
    for episode in range(24):
        room = [(x, y) for x in range(1, 6) for y in (1, 2)]
        places = random.choice(room, 2, replace=False)
        game = scene(*np.column_stack([places, random.integers(4, size=2)]))
        plain = PlainTerritory(game.state)
        weights = np.array([1, 3, 1, 1, 1, 2, 2, 1 + 2 * (episode % 3), 3])
        for actions in random.choice(9, (90, 2), p=weights / weights.sum()):
            failures = random.integers(4)
            game.chance[:] = 15 + failures
            game.follow(plain, actions, failures)
        seen += plain.seen
    assert set(seen) == {"repair", "removal", "recovery", "destruction", "takeover"}
