"""The learning agents of a profile: how they are put together, act, and get their experience."""
