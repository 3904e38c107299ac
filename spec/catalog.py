"""What validation knows of the built-in games without importing them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class GameFacts:
    """The agents, labels and episode length of a built-in temporal game."""

    agents: tuple[str, ...]
    propositions: tuple[str, ...]  # sorted
    horizon: int
    stops_early: bool
    import_path: str  # module:factory, called with no arguments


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
