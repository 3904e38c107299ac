"""Users' games with costs that compile: a tabular one and a JAX one."""

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from studyctl.runtime.envs.game import Game, Step
from studyctl.runtime.envs.tabular import TabularGame


class Ferry(TabularGame):
    """Three agents, two starts, masks, actions from 1, and costs that do not end an episode.

    One state is reached with two different rewards, which a graph would average.
    """

    possible_agents, horizon, max_successors = ("ann", "bo", "cy"), 4, 4

    def __init__(self, cost=2.5, hides_mask=False):
        self.cost, self.hides_mask = cost, hides_mask

    def observation_space(self, agent):
        return spaces.Dict(load=spaces.Discrete(4), left=spaces.Box(0, 4, (1,)))

    def action_space(self, agent):
        return spaces.Discrete(3, start=1) if agent == "bo" else spaces.Discrete(2)

    def start_states(self):
        return {0: 0.7, 1: 0.3}

    def action_mask(self, load, agent):
        return [True, True, load != 1] if agent == "bo" and not self.hides_mask else None

    def transitions(self, load, actions):
        if load == 1 and actions["bo"] == 3:
            return []
        risk = 0.02 * (actions["bo"] - 1) * (1 + actions["ann"] + 2 * actions["cy"])
        paid = {agent: float(load + action) for agent, action in actions.items()}
        unpaid, after = dict.fromkeys(actions, 0), min(load + actions["ann"], 3)
        return [
            (0.5 * (1 - risk), after, paid, unpaid, after == 3),
            (0.5 * (1 - risk), after, unpaid, unpaid, after == 3),
            (risk, 0, paid, unpaid | {"bo": self.cost, "cy": 1}, False),
        ]

    def observe_state(self, load, steps_left, agent):
        return {"load": load, "left": np.float32([steps_left])}


class Race(Game):
    """Each of three steps in which an agent speeds pays it 1, and costs it with probability 0.2."""

    agents, num_actions, horizon = ("ann", "bo"), (2, 3), 3

    def __init__(self, cost=2.0, continuous=False):
        self.cost = cost
        self.action_boxes = (spaces.Box(0, 2, (1,)),) * 2 if continuous else ()

    def reset(self, key):
        return {"time": 0, "key": key}

    def step(self, state, actions, chance):
        speeds = (jnp.concatenate(actions) > 1) if self.action_boxes else actions == 1
        costs = self.cost * (speeds & (jax.random.uniform(chance, (2,)) < 0.2))
        state = state | {"time": state["time"] + 1}
        return Step(state, jnp.zeros(0, bool), jnp.array(False), 1.0 * speeds, costs=costs)

    def observe(self, state, agent):
        return jax.nn.one_hot(state["time"], 4)

    def action_mask(self, state, agent):
        return jnp.arange(3) < 2 if agent and not self.action_boxes else None
