"""Signs of life from work in progress, by which a worker tells slow work from a hang."""

beats = 0


def beat() -> None:
    """Call this wherever work moves on. It is cheap enough for every environment step."""
    global beats
    beats += 1
