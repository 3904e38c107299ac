"""The worker process, which carries out work items and stores what they produce."""
