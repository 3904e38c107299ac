"""Learners, and what they are given. See docs/extending.md for writing one."""

from .agent import Agent, AgentInput
from .learner import Learner, StochasticLearner
from .trajectory import Trajectory

__all__ = ["Agent", "AgentInput", "Learner", "StochasticLearner", "Trajectory"]
