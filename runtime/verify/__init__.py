"""What an agent gains by deviating from a saved profile: exact and learned best responses."""
