"""Turns result folders into a summary."""
