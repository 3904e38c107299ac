"""What trial play shows of a user's environment. A profile's metadata keeps it."""

from collections.abc import Callable, Mapping
from contextlib import closing
from typing import Any, NamedTuple

from ....spec.settings import Horizon
from .caps import declared_caps, infer_cap
from .env import LiveEnv


class Traits(NamedTuple):
    horizon: int | None = None  # the most steps in an episode, whether given or declared
    hidden_cap: int | None = None  # the same, if it is inferred and studyctl has to enforce it
    cap_attribute: str | None = None  # declares the horizon; with no horizon, it was overruled
    repeats: bool | None = None  # a seed decides an episode; None if that was not tried

    @classmethod
    def stored(cls, environment: Mapping[str, Any]) -> "Traits":
        """From a profile's metadata. The first release recorded `hidden_cap` alone."""
        known = {key: environment[key] for key in cls._fields if key in environment}
        return cls(**{"horizon": environment.get("hidden_cap")} | known)

    def warnings(self, env: str) -> list[str]:
        found = []
        if self.hidden_cap:
            found.append(
                f"{env} declares a cap of {self.hidden_cap} steps in {self.cap_attribute} and was "
                "not seen to enforce it, so studyctl does. The task's horizon overrides that."
            )
        elif self.cap_attribute and not self.horizon:
            found.append(
                f"The episodes of {env} outlive its {self.cap_attribute} and end by themselves, "
                "so that is not taken for a cap. The task's horizon overrides that."
            )
        if self.repeats is False:
            found.append(
                f"{env} does not repeat an episode when it is given the same seed, so arms will "
                "not be paired by episode."
            )
        return found


def cap_traits(open_env: Callable[[], LiveEnv], horizon: Horizon) -> Traits:
    """Where episodes end: at the task's `horizon`, or else as play on an uncapped copy shows."""
    if horizon is not None:
        return Traits(None if horizon == "none" else horizon)
    with closing(open_env()) as live:
        if cap := infer_cap(live):
            return Traits(cap.steps, cap.steps if cap.hidden else None, cap.attribute)
        return Traits(cap_attribute=next(iter(declared_caps(live.env)), None))
