"""An agent's networks and their optimiser."""
