"""One small environment with the habits, good and bad, of those that users bring."""

import random
from typing import ClassVar

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv
from support.training import settings_for


class Walk(ParallelEnv):
    """An agent sees a die at every step, and `hit` holds if its action has the die's parity.

    It `ends` at step `length`, and has a cost at step `costly`. Other arguments become attributes.
    """

    metadata: ClassVar = {}
    possible_agents: ClassVar = ["walker"]

    def __init__(self, luck="seed", length=3, ends="terminated", costly=0, **attributes):
        self.luck, self.length, self.ends, self.costly = luck, length, ends, costly
        self.dice, self.die = random.Random(None if luck == "entropy" else 7), 0
        self.offset = random.randrange(6) if luck == "python" else 0
        vars(self).update(attributes)

    def observation_space(self, agent):
        return spaces.Box(0, 5, (1,))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        if self.luck in ("seed", "carried", "constant"):
            self.dice = random.Random(7 if self.luck == "constant" else seed)
        self.agents, self.clock = ["walker"], 0
        self.offset = self.die if self.luck == "carried" else self.offset
        return self.roll(), {"walker": {}}

    def roll(self):
        draws = {"python": random.randrange, "numpy": np.random.randint, "none": lambda _: 0}
        self.die = (self.offset + draws.get(self.luck, self.dice.randrange)(6)) % 6
        return {"walker": np.array([self.die], np.float32)}

    def step(self, actions):
        self.clock += 1
        info = {"labels": {"hit": actions["walker"] == self.die % 2}}
        info["cost"] = float(self.clock == self.costly)
        over = self.clock == self.length and self.ends != "never"
        if self.ends == "by chance":
            over = self.clock >= self.length and self.dice.random() < 0.02
        if self.ends == "at a goal":
            over = self.clock >= self.length and actions["walker"] == 1 == self.die % 2
        if over and self.ends == "failing":
            raise IndexError("out of data")
        self.agents = [] if over else self.agents
        flags = [{"walker": over and (self.ends == "truncated") == cut} for cut in (False, True)]
        return self.roll(), {"walker": 0.0}, *flags, {"walker": info}


class ListedWalk(Walk):
    """With what a shield and exact figures need. Its state is the clock, up to 20."""

    max_successors = 1

    def shield_state(self):
        return min(self.clock, 20)

    def transitions(self, clock, actions):
        over = self.ends == "terminated" and clock + 1 == self.length
        cost = {"walker": float(clock + 1 == self.costly)}
        return [(1.0, min(clock + 1, 20), {"walker": 0.0}, cost, over)]

    def observe_state(self, clock, steps_left, agent):
        return np.zeros(1, np.float32)


def walk(horizon=None, env="support.habits:Walk", formula="F hit", **env_args):
    chosen = {"horizon": horizon, "env_args": env_args, "max_episode_steps": 1000, "episodes": 40}
    return settings_for(env, {"walker": formula}, **chosen)
