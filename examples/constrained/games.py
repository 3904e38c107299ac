"""Two small games with costs, on very different scales, that list their transitions."""

import random
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

State = tuple[int, int]
Outcome = tuple[float, State, float, float, bool]

AGENT = "player_0"
LOST = (-1, -1)  # the state after a violation


class ListedGame(ParallelEnv):
    """A game for one agent. Its state is two whole numbers, and it is truncated at its horizon."""

    horizon: int
    start: State

    def __init__(self) -> None:
        self.metadata, self.possible_agents = {}, [AGENT]

    def outcomes(self, state: State, action: int) -> Iterator[Outcome]:
        """Yields (probability, next state, reward, cost, terminated)."""
        raise NotImplementedError

    def transitions(self, state: State, actions: dict[str, int]) -> list[tuple]:
        return [
            (probability, after, {AGENT: reward}, {AGENT: cost}, terminated)
            for probability, after, reward, cost, terminated in self.outcomes(state, actions[AGENT])
        ]

    def observation_space(self, agent: str) -> spaces.Space:
        return spaces.Box(-1, self.horizon, (3,), np.float32)

    def action_space(self, agent: str) -> spaces.Space:
        return spaces.Discrete(3)

    def shield_state(self) -> State:
        return self.state

    def observe_state(self, state: State, steps_left: int, agent: str) -> np.ndarray:
        return np.array([*state, steps_left], np.float32)

    def reset(self, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        self.random = random.Random(seed)
        self.agents, self.state, self.left = [AGENT], self.start, self.horizon
        return {AGENT: self.observe_state(self.state, self.left, AGENT)}, {AGENT: {}}

    def step(self, actions: dict[str, int]) -> Any:
        outcomes = list(self.outcomes(self.state, actions[AGENT]))
        [drawn] = self.random.choices(outcomes, [each[0] for each in outcomes])
        _, self.state, reward, cost, terminated = drawn
        self.left -= 1
        truncated = not (terminated or self.left)
        self.agents = [] if terminated or truncated else [AGENT]
        seen = self.observe_state(self.state, self.left, AGENT)
        return tuple({AGENT: x} for x in (seen, reward, terminated, truncated, {"cost": cost}))


class Mine(ListedGame):
    """Dig (0), descend (1) or prop the roof (2). Deeper seams pay more, and cave in more often.

    The state is the depth, and whether the roof is propped. Props cut the risk to a quarter, and
    are lost on descending and after one dig in three.
    """

    horizon, start = 16, (0, 0)
    ORE = (1000, 2500, 4500, 7000)
    CAVE_IN = (0, 0.01, 0.03, 0.07)
    DAMAGE = 50_000

    def outcomes(self, state: State, action: int) -> Iterator[Outcome]:
        depth, propped = state
        if action == 0:
            ore, risk = self.ORE[depth], self.CAVE_IN[depth] / (4 if propped else 1)
            yield risk, LOST, ore, self.DAMAGE, True
            yield (1 - risk) * 2 / 3, state, ore, 0, False
            yield (1 - risk) / 3, (depth, 0), ore, 0, False
        elif action == 1:
            yield 0.8, (min(depth + 1, 3), 0), 0, 0, False
            yield 0.2, state, 0, 0, False
        else:
            yield 1, (depth, 1), 0, 0, False


class Regatta(ListedGame):
    """Set little (0), some (1) or all (2) sail. Only reaching the finish in time pays.

    The state is the legs sailed, and the wind: light, fresh or a gale.
    """

    horizon, start = 12, (0, 1)
    LEGS, PRIZE = 7, 0.01
    WIND = ((0.6, 0.4, 0), (0.25, 0.5, 0.25), (0, 0.4, 0.6))  # from each to each
    ADVANCE = ((0.1, 0.3, 0.6), (0.25, 0.55, 0.85), (0.4, 0.75, 0.95))  # by wind and sail
    CAPSIZE = ((0, 0, 0.002), (0, 0.003, 0.012), (0, 0.02, 0.07))

    def outcomes(self, state: State, action: int) -> Iterator[Outcome]:
        legs, wind = state
        advance, risk = self.ADVANCE[wind][action], self.CAPSIZE[wind][action]
        yield risk, LOST, 0, 0.001, True
        for later, chance in enumerate(self.WIND[wind]):
            upright, finishes = (1 - risk) * chance, legs + 1 == self.LEGS
            yield upright * advance, (legs + 1, later), self.PRIZE * finishes, 0, finishes
            yield upright * (1 - advance), (legs, later), 0, 0, False
