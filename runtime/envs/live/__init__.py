"""Users' PettingZoo parallel environments, as flat vectors, flat actions and one label set."""

from .env import LiveEnv, LiveStep, Transition
from .spaces import AgentSpaces, Sight

__all__ = ["AgentSpaces", "LiveEnv", "LiveStep", "Sight", "Transition"]
