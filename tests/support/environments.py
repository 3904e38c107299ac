"""PettingZoo environments with every kind of space, and every kind of fault."""

from typing import ClassVar

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv


class Mixed(ParallelEnv):
    """`dial` must copy a cue with a Discrete action, `grid` must play one MultiDiscrete pattern."""

    metadata: ClassVar = {"name": "mixed"}
    possible_agents: ClassVar = ["dial", "grid"]

    def __init__(self, fault=None, ending="truncate", render_mode=None):
        self.fault, self.ending, self.render_mode = fault, ending, render_mode
        if cap := {"declared": 2, "one late": 1, "out of reach": 9}.get(ending):
            self.max_steps = cap
        self.actions = {
            "dial": spaces.Box(0, 1) if fault == "continuous" else spaces.Discrete(3, start=-1),
            "grid": spaces.MultiDiscrete([[2, 3], [2, 1]], start=[[5, -1], [0, 9]]),
        }

    def observation_space(self, agent):
        if agent == "dial":
            return spaces.Dict(cue=spaces.Discrete(2, start=3), action_mask=spaces.MultiBinary(3))
        return spaces.Tuple([spaces.Box(-9, 9, (2, 2)), spaces.MultiBinary(2)])

    def action_space(self, agent):
        return self.actions[agent]

    def reset(self, seed=None, options=None):
        self.agents, self.steps = list(self.possible_agents), 0
        self.cue = int(np.random.default_rng(seed).integers(2))
        return self.look(), self.infos(set())

    def step(self, actions):
        assert all(self.actions[agent].contains(actions[agent]) for agent in self.agents)
        assert actions["dial"] != 0, "masked in the observation"
        assert actions["grid"][0, 1] != 0, "masked in the info"
        self.steps += 1
        copied = actions["dial"] == 2 * self.cue - 1
        matched = actions["grid"].tolist() == [[6, -1], [0, 9]]
        labels = {"copied"} if copied else set()
        over = self.steps == 2 and self.ending not in ("declared", "never")
        flags = dict.fromkeys(self.agents, over and self.ending != "silent")
        flags["dial"] |= self.fault == "early"
        infos, rewards = self.infos(labels, matched), dict.fromkeys(self.agents, 0.0)
        self.agents = [] if over else self.agents
        observations = {} if over and self.ending == "silent" else self.look()
        return observations, rewards, dict.fromkeys(flags, False), flags, infos

    def look(self):
        box = np.full((2, 2), np.nan if self.fault == "nan" and self.steps else 0.5, np.float32)
        mask = np.array([1, 0, 1], np.int8) * (self.fault != "no action")
        return {
            "dial": {"cue": self.cue + 3 - 2 * (self.fault == "range"), "action_mask": mask},
            "grid": (box[: 1 if self.fault == "shape" else 2], np.array([0, 1], np.int8)),
        }

    def infos(self, labels, matched=False):
        mask = ((np.ones(2), np.array([1, 0, 1])), (np.ones(2), np.ones(1)))
        return {
            "dial": {"labels": "copied" if self.fault == "string" else labels},
            "grid": {"labels": {"matched": matched}, "action_mask": mask},
        }

    def render(self):
        return np.full((4, 4, 3), 100 * self.steps, np.uint8) if self.render_mode else None


MIXED = "support.environments:Mixed"
MIXED_FORMULAS = {"dial": "G copied & G !absent", "grid": "F matched"}


def not_an_environment():
    return 3
