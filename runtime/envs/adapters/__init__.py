"""Other libraries' environments, as a PettingZoo parallel environment or as a Game."""

from typing import Any


def adapt(env: Any) -> Any:
    """What a user's factory returned, in one of those two forms if it can take either."""
    return env
