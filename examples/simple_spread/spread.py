"""Propositions for MPE2's Simple Spread, an environment that knows nothing of studyctl."""

import numpy as np
from studyctl.runtime.envs.live import Transition

NEAR = 0.25


def labels(step: Transition) -> set[str]:
    world = step.env.unwrapped.world
    landmarks = np.array([landmark.state.p_pos for landmark in world.landmarks])
    first, second = world.agents
    gap = np.linalg.norm(first.state.p_pos - second.state.p_pos)
    holding = {"collision"} if gap < first.size + second.size else set()
    for agent in world.agents:
        if np.linalg.norm(landmarks - agent.state.p_pos, axis=1).min() < NEAR:
            holding.add(f"{agent.name}_on_landmark")
    return holding
