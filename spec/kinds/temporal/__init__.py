"""Studies of agents that learn to satisfy LTLf objectives."""
