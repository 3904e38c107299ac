"""Studies in which a user's own function or command is the profile."""
