from collections import Counter

import jax
import numpy as np
from studyctl.runtime.envs.games import harvest
from studyctl.runtime.envs.games.grid import FORWARD, WAIT, ZAP
from studyctl.runtime.envs.games.harvest import GRID, SITES, Chance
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
from support.gridworlds import PlainHarvest

APPLE, AGENT, HEADING, BEAM, READY, TERRAIN = (0, 1), (432, 4), (864, 4), (1296, 1), 1728, (2161, 4)
OUTER = [y * 24 + x for y in (14, 15, 16) for x in range(17 - y, y + 7)]
FAR = [(1, 12, NORTH), (22, 12, NORTH), (22, 16, NORTH)]
draw_regrowth = jax.jit(harvest.draw_regrowth)


def regrowth(draws):
    """From a uniform draw per cell."""
    return draw_regrowth((draws[SITES] * 2**32).astype(np.uint32))


def apple_set(places):
    return harvest.pack(np.isin(SITES, [GRID.cell(*place) for place in places])).astype(np.uint32)


def scene(*poses, apples=None, draws=None):
    """Returning agents face north on (5, 15), or on the next free cell to the east."""
    uniform = np.full(432, 0.5)
    for place, draw in (draws or {}).items():
        uniform[GRID.cell(*place)] = draw
    spawns = GRID.cell(5, 15) + np.arange(4, dtype=np.int32)
    chance = Chance(spawns, np.zeros(4, np.int32), regrowth(uniform))
    state = {} if apples is None else {"apples": apple_set(apples)}
    return Scene("harvest", GRID, [*poses, *FAR[len(poses) - 1 :]], chance, **state)


def test_reset():
    first = sample("harvest", "reset")
    assert_uniform(first.cell[:, :2] @ [1000, 1], [175_184, 184_175])
    assert_uniform(first.cell[:, 2], OUTER)
    assert_uniform(first.cell[:, 3], OUTER)
    assert (first.cell[:, 2] != first.cell[:, 3]).all()
    assert_uniform(first.heading @ [64, 16, 4, 1], range(256))
    game = scene((7, 7, NORTH))
    assert {(len(seen), np.count_nonzero(seen)) for seen in game.observations()} == {(2593, 506)}
    assert Counter(game.plane(*TERRAIN).values()) == {1: 234, 2: 134, 3: 64}


def test_draws_have_the_stated_distributions():
    chance = sample("harvest", "draw")
    for spawn in chance.spawns.T:
        assert_uniform(spawn, OUTER)
    assert np.diff(np.sort(chance.spawns)).all()
    assert_uniform(chance.headings @ [64, 16, 4, 1], range(256))
    levels = harvest.unpack(chance.regrowth).sum(axis=1)
    assert_frequencies(levels, {0: 0.975, 1: 0.02, 2: 0.004, 3: 0.001})


def test_an_apple_is_three_moves_from_an_inner_spawn():
    game = scene((7, 7, NORTH))
    assert game.play(FORWARD, 0, 0, 0, times=2) == set()
    assert game.play(FORWARD, 0, 0, 0) == {"player_0_apple_collected"}
    assert (7, 4) not in game.plane(*APPLE)


def test_a_zap_passes_over_apples_and_fires_every_third_step():
    game, ready = scene((8, 6, NORTH)), []
    game.play(ZAP, 0, 0, 0)
    marked = [(8, 5), (8, 4), (8, 3), (7, 5), (7, 4), (9, 5), (9, 4), (7, 6), (9, 6)]
    assert set(game.plane(*BEAM)) == set(marked)
    assert len(game.plane(*APPLE)) == 64
    for _ in range(3):
        ready.append(game.observations()[0][READY])
        game.play(ZAP, 0, 0, 0)
        assert bool(game.plane(*BEAM)) == (ready[-1] == 1)
    assert ready == [0, 0.5, 1]


def test_a_wall_ends_a_ray_unmarked():
    game = scene((11, 8, NORTH))
    game.play(ZAP, 0, 0, 0)
    assert set(game.plane(*BEAM)) == {(10, 7), (10, 6), (10, 8), (12, 8)}


def test_a_ray_ends_on_the_first_agent():
    game = scene((5, 15, EAST), (6, 15, EAST), (7, 15, EAST))
    assert game.play(ZAP, 0, 0, 0) == {"player_1_zapped"}


def test_the_lower_id_wins_a_mutual_shot_and_its_victim_shields_nobody():
    game = scene((5, 15, EAST), (6, 15, WEST), (8, 15, WEST))
    assert game.play(ZAP, ZAP, 0, 0) == {"player_1_zapped"}
    game = scene((5, 15, EAST), (6, 15, WEST), (8, 15, WEST))
    assert game.play(ZAP, ZAP, ZAP, 0) == {"player_1_zapped", "player_0_zapped"}
    assert set(game.plane(*BEAM, viewer=2).values()) == {1}


def test_a_hit_agent_neither_eats_nor_blocks():
    game = scene((8, 6, NORTH), (8, 5, NORTH), (7, 3, SOUTH), (10, 5, WEST))
    assert game.play(ZAP, WAIT, WAIT, WAIT) == {"player_1_zapped", "player_2_apple_collected"}
    assert (8, 5) in game.plane(*APPLE)
    game.play(FORWARD, WAIT, WAIT, WAIT)
    assert game.plane(*AGENT)[8, 5] == 1


def test_a_hit_agent_sees_nothing_for_four_steps_then_acts_at_once():
    game = scene((5, 15, EAST), (8, 15, WEST))
    for action in (ZAP, WAIT, WAIT, WAIT):
        game.play(action, FORWARD, 0, 0)
        assert not game.observations()[1].any()
        assert 2 not in game.plane(*AGENT).values()
    game.play(WAIT, FORWARD, 0, 0)
    assert game.plane(*AGENT)[6, 14] == 2  # from (6, 15), as player_0 holds (5, 15)
    assert game.plane(*HEADING)[6, 14] == NORTH + 1
    assert game.observations()[1][READY] == 1


def test_agents_return_on_different_cells_and_can_be_hit_at_once():
    game = scene((5, 15, EAST), (6, 15, WEST), (6, 14, WEST))
    game.play(ZAP, 0, 0, 0)
    game.play(WAIT, 0, 0, 0, times=3)
    assert game.play(ZAP, 0, 0, 0) == {"player_1_zapped"}
    assert game.plane(*AGENT)[7, 15] == 3


def test_regrowth_depends_on_the_number_of_neighbours():
    neighbours = [(8, 1), (6, 3), (9, 4), (8, 4)]
    for count, probability in enumerate([0, 0.001, 0.005, 0.025, 0.025]):
        for draw in (probability * 0.99, probability * 1.01):
            game = scene((7, 7, NORTH), apples=neighbours[:count], draws={(8, 3): draw})
            game.play(WAIT, 0, 0, 0)
            assert ((8, 3) in game.plane(*APPLE)) == (draw < probability)


def test_a_new_apple_counts_for_later_sites_only():
    game = scene((7, 7, NORTH), apples=[(8, 1)], draws={(8, 3): 0, (8, 5): 0})
    game.play(WAIT, 0, 0, 0)
    assert set(game.plane(*APPLE)) == {(8, 1), (8, 3), (8, 5)}
    game = scene((7, 7, NORTH), apples=[(8, 5)], draws={(8, 3): 0, (8, 1): 0})
    game.play(WAIT, 0, 0, 0)
    assert set(game.plane(*APPLE)) == {(8, 3), (8, 5)}


def test_an_apple_regrows_under_the_agent_that_ate_it():
    game = scene((8, 3, NORTH), draws={(8, 3): 0})
    for _ in range(2):
        assert game.play(WAIT, 0, 0, 0) == {"player_0_apple_collected"}
        assert (8, 3) in game.plane(*APPLE)


def test_terrain_tells_which_sites_can_regrow():
    terrain = scene((7, 7, NORTH), apples=[(3, 1)]).plane(*TERRAIN)
    assert {site for site, code in terrain.items() if code == 3} == {(1, 1), (2, 1), (3, 1), (2, 2)}


def test_random_play_matches_the_plain_version():
    random, seen = np.random.default_rng(0), Counter()
    for episode in range(20):
        patch = [(x + episode % 2 * 7, y) for x in range(6, 11) for y in range(1, 6)]
        places = random.choice(patch, 4, replace=False)
        plain = PlainHarvest(scene(*np.column_stack([places, random.integers(4, size=4)])).state)
        plain.apples = {site for site in plain.neighbours if random.random() < episode / 20}
        game = scene(*[(*p.at, p.heading) for p in plain.players], apples=plain.apples)
        for actions in random.integers(8, size=(50, 4)):
            # Crowded spawns and small draws make the rare events common.
            spawns = random.permutation(np.int32(OUTER[:6]))[:4]
            headings = random.integers(4, size=4, dtype=np.int32)
            draws = random.random(432) ** (1 + episode % 4)
            game.chance = Chance(spawns, headings, regrowth(draws))
            game.follow(plain, actions, (spawns, headings, draws))
        seen += plain.seen
    assert set(seen) == {"respawn", "spawn taken", "regrowth"}
