"""A finished profile's folder, opened for use."""

from collections.abc import Iterator
from pathlib import Path

from ..spec.errors import InputError
from ..spec.paths import ItemPaths
from ..spec.records import read_checkpoint, read_json
from ..spec.settings import TemporalSettings
from .environment import live_team, make_collector, open_live
from .learners.checkpoint import restore_actors, restore_weights
from .learners.collector import Frame
from .learners.setup import configure_jax
from .learners.team import Team
from .policy import Policy


class SavedProfile:
    def __init__(self, folder: Path, base: Path | None = None) -> None:
        files = ItemPaths(folder)
        if not files.checkpoint(final=True).is_file():
            raise InputError(
                f"{folder} holds no final checkpoint. Name the folder of a trained profile, "
                "such as DIR/full/TASK/LEARNER/VARIANT/seed_N."
            )
        self.bundle = read_checkpoint(files.checkpoint(final=True))
        self.settings = TemporalSettings.model_validate(self.bundle["config"])
        self.base = base or Path(read_json(files.metadata)["base"])
        try:
            self.weights = restore_weights(self.bundle["train_states"])
        except FloatingPointError as error:
            raise InputError(f"{folder}: {error}.") from error

    def policy(self) -> Policy:
        env = open_live(self.settings, self.base)
        return Policy(env, self._checked(live_team(self.settings, env)), self.weights)

    def replay(self, episode: int, *, render: bool) -> tuple[Team, Iterator[Frame]]:
        """An episode of the profile's evaluation, with the same randomness."""
        configure_jax()
        collector = make_collector(self.settings, self.base)
        actors = restore_actors(self._checked(collector.team), self.bundle["train_states"])
        frames = collector.replay(actors, self.bundle["run_seed"], episode, render=render)
        return collector.team, frames

    def _checked(self, team: Team) -> Team:
        for agent in team:
            actor = self.weights[agent.name]["actor"]
            first, last = actor["Dense_0"], actor[f"Dense_{len(actor) - 1}"]
            trained = (len(first["kernel"]), len(last["bias"]))
            now = (len(agent.layout.source) + agent.monitor.width, agent.actions.width)
            if trained != now:
                raise InputError(
                    f"{self.settings.env} has changed: {agent.name} was trained with {trained[0]} "
                    f"inputs and {trained[1]} actions, and now has {now[0]} and {now[1]}."
                )
        return team
