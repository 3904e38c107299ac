"""Environments that Python steps, held to the rules that the learners rely on."""
