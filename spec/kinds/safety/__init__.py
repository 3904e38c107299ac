"""Studies of agents that learn under a limit on their costs."""
