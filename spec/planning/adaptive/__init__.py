"""The parts of a plan that depend on results: which settings tuning chooses, and where seeds stop."""
