"""What the adapters of Python environments share."""

from typing import Any

from ..fixed_spaces import FixedSpacesEnv


class Adapter(FixedSpacesEnv):
    """A parallel environment around `env`, whose library leaves no time limit to the caller."""

    unwrapped: Any = None  # the simulator inside all wrappers
    own_time_limit: int | None = None  # the step by which episodes end, where that is known

    def __init__(self, env: Any) -> None:
        self.unwrapped, self.env, self.agents = env.unwrapped, env, []
        self.metadata = getattr(env, "metadata", {})
        self.render_mode = getattr(env, "render_mode", None)

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        self.env.close()
