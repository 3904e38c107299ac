"""Studies of Common-Mode Rejection in language models."""
