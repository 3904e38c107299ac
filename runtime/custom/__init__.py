"""Running a user's own function or command as a profile. Nothing here loads JAX."""
