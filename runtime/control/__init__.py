"""Schedules work items and stores what they produce."""
