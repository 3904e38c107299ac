"""Turns profiles into result folders."""
