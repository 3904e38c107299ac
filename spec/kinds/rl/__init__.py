"""Studies of agents that learn from the environment's own reward."""
