"""What trial play shows of a user's environment. A profile's metadata keeps it."""

from collections.abc import Callable, Mapping
from contextlib import closing
from typing import Any, NamedTuple

from ....spec.settings import Horizon
from .caps import infer_cap
from .env import PythonEnv
from .repeats import try_seeds


class Traits(NamedTuple):
    horizon: int | None = None  # the most steps in an episode, whether given or declared
    hidden_cap: int | None = None  # the same, if it is inferred and studyctl has to enforce it
    cap_attribute: str | None = None  # declares the horizon; with no horizon, it was overruled
    repeats: bool | None = None  # a seed decides an episode; None if that was not tried
    cap_value: int | None = None  # of the attribute
    cap_untested: bool = False  # no trial episode was seen to go on past the cap without end
    own_limit: int | None = None  # where episodes ended, if that overruled the attribute
    same_episodes: bool = False  # for every seed, although reset draws from a generator
    cornered: bool = False  # an undeclared mask allowed nothing
    one_layout: bool = False  # all seeds share what the constructor drew from a global generator

    @classmethod
    def stored(cls, environment: Mapping[str, Any]) -> "Traits":
        """From a profile's metadata. The first release recorded `hidden_cap` alone."""
        known = {key: environment[key] for key in cls._fields if key in environment}
        return cls(horizon=environment.get("hidden_cap"))._replace(**known)

    @property
    def is_tried_out(self) -> bool:
        """False for a profile of the first release, which is not held to the later rules."""
        return self.repeats is not None

    def with_luck(self, open_env: Callable[[], PythonEnv]) -> "Traits":
        return self._replace(**try_seeds(open_env)._asdict())

    def warnings(self, env: str) -> list[str]:
        found, attribute = [], f"{self.cap_attribute} = {self.cap_value}"
        if self.hidden_cap:
            found.append(
                f"{env} has {attribute} and was not seen to end episodes there, so studyctl cuts "
                f"them after {self.hidden_cap} steps. Set `horizon` on the task to "
                f"{self.hidden_cap} to confirm that, or to another number or `none` to change it. "
                "Either skips the trial play past the cap, which can be slow."
            )
        elif self.own_limit:
            found.append(
                f"{env} has {attribute}, but its episodes went on and ended by themselves at step "
                f"{self.own_limit}, so that is not taken for a cap. Set `horizon` on the task to "
                f"{self.cap_value} to cut them there, or to `none` to confirm that they run on."
            )
        if self.same_episodes:
            found.append(
                f"Every seed gave {env} the same episodes, although it draws random numbers. "
                "Unless one fixed layout is meant, draw them from the seed that reset is given."
            )
        if self.one_layout:
            found.append(
                f"The constructor of {env} draws from a global generator, and gets the same "
                "numbers for every seed. Unless one fixed layout is meant, draw them in reset."
            )
        if self.cornered:
            found.append(
                f"An action mask of {env} allowed nothing in a running episode. The agent then "
                "plays its first action, though that is forbidden. Allow one, or end the episode."
            )
        if self.repeats is False:
            found.append(
                f"{env} does not repeat an episode when it is given the same seed, so arms will "
                "not be paired by episode."
            )
        return found


def cap_traits(open_env: Callable[[], PythonEnv], horizon: Horizon) -> Traits:
    """Where episodes end: at the task's `horizon`, or else as play on an uncapped copy shows."""
    if horizon is not None:
        return Traits(None if horizon == "none" else horizon)
    with closing(open_env()) as live:
        if not (cap := infer_cap(live)):
            return Traits()
    return Traits(
        horizon=cap.steps,
        hidden_cap=cap.steps if cap.hidden else None,
        cap_attribute=cap.attribute,
        cap_value=cap.declared,
        cap_untested=cap.untested,
        own_limit=cap.own_limit,
    )
