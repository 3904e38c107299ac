"""Games, and their PettingZoo form."""
