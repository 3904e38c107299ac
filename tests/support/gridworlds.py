"""Slow, literal versions of the three gridworlds, which share no code with the games.

Each copies a game's first state, then follows the written rules agent by agent and cell by cell,
and builds observations plane by plane. Positions are (x, y).
"""

from collections import Counter
from dataclasses import dataclass
from itertools import product

import numpy as np

AHEAD = [(0, -1), (1, 0), (0, 1), (-1, 0)]
STEPS = {1: (0, 1), 2: (0, -1), 3: (-1, 0), 4: (1, 0)}


@dataclass
class Player:
    id: int
    at: tuple[int, int]
    heading: int
    on_map: bool = True
    cooldown: int = 0
    freeze: int = 0
    recovery: int | None = None  # counts while sanctioned
    leaving: bool = False
    returns: int | None = None

    @property
    def acts(self):
        return self.on_map and not self.freeze and not self.leaving


class World:
    width: int
    height: int
    wraps = False

    def __init__(self, state):
        self.time, self.beams, self.seen = 0, {}, Counter()
        poses = zip(state.cell, state.heading, strict=True)
        self.players = [Player(i, self.xy(c), int(h)) for i, (c, h) in enumerate(poses)]

    def xy(self, cell):
        return int(cell) % self.width, int(cell) // self.width

    def cells(self):
        return [(x, y) for y in range(self.height) for x in range(self.width)]

    def offset(self, player, right, ahead):
        (fx, fy), (rx, ry) = AHEAD[player.heading], AHEAD[(player.heading + 1) % 4]
        x, y = player.at[0] + right * rx + ahead * fx, player.at[1] + right * ry + ahead * fy
        return (x % self.width, y % self.height) if self.wraps else (x, y)

    def on_map(self):
        return [player for player in self.players if player.on_map]

    def turn(self, actions):
        for player in self.players:
            if player.acts:
                player.heading = (player.heading + {5: -1, 6: 1}.get(actions[player.id], 0)) % 4

    def move(self, actions, blocked):
        movers = [p for p in self.players if p.acts and actions[p.id] in STEPS]
        targets = [self.offset(p, *STEPS[actions[p.id]]) for p in movers]
        held = {player.at for player in self.on_map()}
        for player, target in zip(movers, targets, strict=True):
            if target not in blocked and target not in held and targets.count(target) == 1:
                player.at = target

    def zap(self, actions):
        for player in self.players:
            if player.acts and player.cooldown:
                player.cooldown -= 1
            elif player.acts and actions[player.id] == 7:
                player.cooldown = self.cooldown
                for ray in self.rays:
                    self.trace([self.offset(player, *offset) for offset in ray])

    def trace(self, ray):
        for cell in ray:
            if cell in self.walls:
                return
            self.beams[cell] = 2
            for victim in self.on_map():
                if victim.at == cell:
                    self.hit(victim)
                    return
            if self.absorbs(cell):
                return

    def absorbs(self, cell):
        return False

    def ready(self, player):
        return [1 - player.cooldown / self.cooldown if player.acts else 0]

    def plane(self, codes, divisor):
        plane = np.zeros((self.height, self.width))
        for (x, y), code in codes.items():
            plane[y, x] = code / divisor
        return plane.ravel()

    def bodies(self):
        return [
            self.plane({p.at: p.id + 1 for p in self.on_map()}, len(self.players)),
            self.plane({p.at: p.heading + 1 for p in self.on_map()}, 4),
        ]


class PlainTerritory(World):
    """`luck` is the number of failed repair draws for anything damaged in that step."""

    width = height = 21
    wraps, cooldown = True, 4
    rays = ([(0, 1), (0, 2)], [(-1, 1)], [(1, 1)], [(-1, 0)], [(1, 0)])

    def __init__(self, state):
        super().__init__(state)
        edges = {(x, y): (x % 7 in (0, 6)) + (y % 7 in (0, 6)) for x, y in self.cells()}
        self.walls = {cell for cell, count in edges.items() if count == 2}
        self.health = {cell: 2 for cell, count in edges.items() if count == 1}
        self.terrain = self.plane({cell: 1 + (cell in self.walls) for cell in edges}, 2)
        self.owner, self.claimed_at, self.repaired_at = {}, {}, {}

    def step(self, actions, luck):
        self.time, self.beams, self.labels, self.luck = self.time + 1, {}, set(), luck
        for player in self.on_map():
            self.run_timers(player)
        self.turn(actions)
        self.zap(actions)
        self.move(actions, self.walls | {cell for cell, left in self.health.items() if left})
        for player in self.on_map():
            self.claim(player, self.offset(player, 0, 1))
        for player in self.on_map():
            for ahead in (1, 2):
                if actions[player.id] != 8 or self.offset(player, 0, ahead) in self.walls:
                    break
                self.claim(player, self.offset(player, 0, ahead))
        for cell, time in self.repaired_at.items():
            if time == self.time and self.health[cell] == 1:
                self.health[cell] = 2
                self.seen["repair"] += 1
        return self.labels

    def run_timers(self, player):
        if player.leaving:
            player.on_map = False
            self.owner = {cell: i for cell, i in self.owner.items() if i != player.id}
            self.seen["removal"] += 1
            return
        if player.freeze:
            player.freeze -= 1
            if not player.freeze:
                player.cooldown = 4
        if player.recovery is not None:
            player.recovery += 1
            if player.recovery == 50:
                player.recovery = None
                self.seen["recovery"] += 1

    def hit(self, victim):
        if victim.recovery is None:
            victim.freeze, victim.recovery = 25, 0
        else:
            victim.leaving, victim.recovery = True, None

    def absorbs(self, cell):
        if not self.health.get(cell):
            return False
        self.health[cell] -= 1
        self.repaired_at[cell] = self.time + 15 + self.luck
        if not self.health[cell]:
            self.owner.pop(cell, None)
            self.seen["destruction"] += 1
        return self.health[cell] == 1

    def claim(self, player, cell):
        self.beams.setdefault(cell, 1)
        if self.health.get(cell) and self.owner.get(cell) != player.id:
            self.seen["takeover"] += cell in self.owner
            self.owner[cell], self.claimed_at[cell] = player.id, self.time
            self.labels.add(f"player_{player.id}_resource_claimed")

    def observe(self, viewer):
        age = {cell: 1 + (self.time >= self.claimed_at[cell] + 24) for cell in self.owner}
        fields = [
            *self.bodies(),
            self.plane({p.at: 1 if p.recovery is None else 2 for p in self.on_map()}, 2),
            self.plane(self.beams, 2),
            self.plane(age, 2),
            self.ready(viewer),
            self.plane({cell: 3 - left for cell, left in self.health.items()}, 3),
            self.plane({cell: i + 1 for cell, i in self.owner.items()}, 2),
            self.plane({viewer.at: 1}, 1),
            self.terrain,
        ]
        return np.concatenate(fields)


class PlainCoins(World):
    """`luck` gives, per cell, the agent (id + 1) whose coin an empty site there grows, or 0."""

    width = height = 17

    def __init__(self, state):
        super().__init__(state)
        self.colours, self.coins, self.labels = state.colour.tolist(), {}, set()
        spawns = {player.at for player in self.players}
        w, h = max(x for x, _ in spawns) + 1, max(y for _, y in spawns) + 1
        assert spawns == {(w - 1, 2), (2, h - 1)}
        interior = set(product(range(1, w + 1), range(1, h + 1)))
        self.walls = set(product(range(w + 2), range(h + 2))) - interior
        padding = {*product(range(w + 2, 17), range(h + 2)), *product(range(15), range(h + 2, 17))}
        self.terrain = dict.fromkeys(interior | padding, 1) | dict.fromkeys(self.walls, 2)
        self.sites = interior - spawns

    def step(self, actions, luck):
        self.labels = set()
        self.turn(actions)
        self.move(actions, self.walls)
        for player in self.players:
            if colour := self.coins.pop(player.at, None):
                kind = "matched" if colour == self.colours[player.id] else "mismatched"
                self.labels.add(f"player_{player.id}_{kind}_coin_collected")
                self.seen[kind] += 1
        for cell in np.flatnonzero(luck):
            if self.xy(cell) in self.sites:
                self.coins.setdefault(self.xy(cell), self.colours[luck[cell] - 1])
        return self.labels

    def observe(self, viewer):
        window = [self.offset(viewer, b - 5, 9 - a) for a in range(11) for b in range(11)]

        def plane(codes, divisor):
            return [codes.get(cell, 0) / divisor for cell in window]

        fields = [
            plane({p.at: p.id + 1 for p in self.players}, 2),
            plane({p.at: p.heading + 1 for p in self.players}, 4),
            plane({p.at: self.colours[p.id] for p in self.players}, 5),
            plane(self.coins, 5),
            [f"player_{1 - viewer.id}_mismatched_coin_collected" in self.labels],
            plane(self.terrain, 2),
        ]
        return np.concatenate(fields)


def harvest_wall(x, y):
    return (
        x in (0, 23)
        or y in (0, 17)
        or (x in (11, 12) and y in (7, 10, 12))
        or (y == 9 and 7 <= x <= 16)
        or (y == 11 and x not in (10, 13))
        or (y == 13 and 3 <= x <= 20)
    )


def harvest_site(x, y):
    centres = [(1, 1), (22, 1), (8, 3), (15, 3), (3, 8), (20, 8)]
    return not harvest_wall(x, y) and any(abs(x - a) + abs(y - b) <= 2 for a, b in centres)


class PlainHarvest(World):
    """`luck` is spawns in the order to try, a heading per agent, and a uniform draw per cell."""

    width, height, cooldown = 24, 18, 2
    rays = ([(0, 1), (0, 2), (0, 3)], [(-1, 1), (-1, 2)], [(1, 1), (1, 2)], [(-1, 0)], [(1, 0)])

    def __init__(self, state):
        super().__init__(state)
        self.walls = {cell for cell in self.cells() if harvest_wall(*cell)}
        sites = [cell for cell in self.cells() if harvest_site(*cell)]
        self.neighbours = {
            (x, y): {(a, b) for a, b in sites if 0 < (x - a) ** 2 + (y - b) ** 2 <= 4}
            for x, y in sites
        }
        self.apples = set(sites)
        self.ground = {cell: 1 + (cell in self.walls) for cell in self.cells()}

    def step(self, actions, luck):
        self.time, self.beams, self.labels = self.time + 1, {}, set()
        spawns, headings, draws = luck
        for player in self.players:
            if player.returns == self.time:
                held = {other.at for other in self.on_map()}
                player.at = next(at for at in map(self.xy, spawns) if at not in held)
                player.heading, player.cooldown, player.on_map = int(headings[player.id]), 0, True
                self.seen["respawn"] += 1
                self.seen["spawn taken"] += player.at != self.xy(spawns[0])
        self.turn(actions)
        self.zap(actions)
        self.move(actions, self.walls)
        for player in self.on_map():
            if player.at in self.apples:
                self.apples.remove(player.at)
                self.labels.add(f"player_{player.id}_apple_collected")
        self.regrow(draws)
        return self.labels

    def regrow(self, draws):
        for (x, y), neighbours in self.neighbours.items():
            chance = (0, 0.001, 0.005, 0.025)[min(len(neighbours & self.apples), 3)]
            if (x, y) not in self.apples and draws[y * self.width + x] < chance:
                self.apples.add((x, y))
                self.seen["regrowth"] += 1

    def hit(self, victim):
        victim.on_map, victim.returns = False, self.time + 4
        self.labels.add(f"player_{victim.id}_zapped")

    def observe(self, viewer):
        sites = {
            site: 3 if site in self.apples or neighbours & self.apples else 4
            for site, neighbours in self.neighbours.items()
        }
        fields = [
            self.plane(dict.fromkeys(self.apples, 1), 1),
            *self.bodies(),
            self.plane(dict.fromkeys(self.beams, 1), 1),
            self.ready(viewer),
            self.plane({viewer.at: 1}, 1),
            self.plane(self.ground | sites, 4),
        ]
        return np.concatenate(fields) * viewer.on_map
