"""The parts of a plan that depend on results: what tuning chooses, and where seeds stop."""
