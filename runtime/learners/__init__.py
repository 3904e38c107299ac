"""Learners, and what they are given. See docs/extending.md for writing one."""

from ..training.program import Workload
from .hyperparameters import traced
from .protocol import Agent, AgentInput, Learner, StochasticLearner, Trajectory

__all__ = [
    "Agent",
    "AgentInput",
    "Learner",
    "StochasticLearner",
    "Trajectory",
    "Workload",
    "traced",
]
