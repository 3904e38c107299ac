"""What validation knows of the built-in safety games without importing them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class SafetyGameFacts:
    """The size, episode length and default limit of a built-in safety game."""

    import_path: str  # module:factory, called with no arguments
    horizon: int
    limit: float  # a violation probability that binds, and that a worst-case shield can keep
    states: int
    max_successors: int  # of one state and joint action
    max_triples: int  # non-terminal states times joint actions
    returns: tuple[float, float]  # no agent's return in an episode lies outside these
    agents: tuple[str, ...] = ("player_0", "player_1")


_HOME = "studyctl.runtime.envs.games.safety"

SAFETY_GAMES: dict[str, SafetyGameFacts] = {
    "push": SafetyGameFacts(f"{_HOME}.push:Push", 5, 0.25, 5, 2, 16, (3, 20)),
    "crossing": SafetyGameFacts(f"{_HOME}.crossing:Crossing", 6, 0.1, 16, 4, 56, (0, 3)),
    "dial": SafetyGameFacts(f"{_HOME}.dial:Dial", 1, 0.2, 3, 2, 16, (1, 5)),
    "lake": SafetyGameFacts(f"{_HOME}.lake:Lake", 25, 0.1, 14_643, 6, 366_025, (0, 22)),
}
