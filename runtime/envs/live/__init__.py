"""Users' PettingZoo parallel environments, as flat vectors, flat actions and one label set."""

from .env import FixedPolicy, LiveEnv, LiveStep, Transition
from .spaces import AgentSpaces, Sight

__all__ = ["AgentSpaces", "FixedPolicy", "LiveEnv", "LiveStep", "Sight", "Transition"]
