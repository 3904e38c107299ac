"""What validation knows of the built-in games and learners without importing them."""

from dataclasses import dataclass

from .settings import Ippo, Model, Pr2Ippo


@dataclass(frozen=True)
class GameFacts:
    agents: tuple[str, ...]
    propositions: tuple[str, ...]  # sorted
    horizon: int
    stops_early: bool
    import_path: str  # module:factory, called with no arguments


@dataclass(frozen=True)
class LearnerFacts:
    settings: type[Model]
    extra_keys: tuple[str, ...] = ()  # shared settings that not every learner acts on

    @property
    def acts_on(self) -> tuple[str, ...]:
        """The settings that are inactive for a learner which does not list them."""
        return (*(f"learner.{key}" for key in self.settings.model_fields), *self.extra_keys)


def _game(
    factory: str,
    players: int,
    horizon: int,
    *,
    shared: tuple[str, ...] = (),
    per_agent: tuple[str, ...] = (),
    stops_early: bool = False,
) -> GameFacts:
    agents = tuple(f"player_{index}" for index in range(players))
    events = (f"{agent}_{event}" for agent in agents for event in per_agent)
    propositions = tuple(sorted((*shared, *events)))
    return GameFacts(
        agents, propositions, horizon, stops_early, f"studyctl.runtime.envs.games.{factory}"
    )


def _pursuit(players: int) -> GameFacts:
    labels = ("collision_ever", "goal_reached", "guard_intruder_collision")
    return _game(f"pursuit:pursuit_{players}", players, 100, shared=labels, stops_early=True)


GAMES: dict[str, GameFacts] = {
    "stag_hunt": _game("stag_hunt:StagHunt", 2, 20, shared=("both_stag", "unmirrored")),
    "classic_2": _pursuit(2),
    "capture_2": _pursuit(2),
    "classic_3": _pursuit(3),
    "capture_3": _pursuit(3),
    "territory": _game("territory:Territory", 2, 256, per_agent=("resource_claimed",)),
    "coins": _game(
        "coins:Coins", 2, 256, per_agent=("matched_coin_collected", "mismatched_coin_collected")
    ),
    "harvest": _game("harvest:Harvest", 4, 1000, per_agent=("apple_collected", "zapped")),
}

LEARNERS: dict[str, LearnerFacts] = {
    "ippo": LearnerFacts(Ippo, ("training.gae_lambda", "cer.trace_cap")),
    "pr2_ippo": LearnerFacts(Pr2Ippo),
}
