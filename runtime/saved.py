"""A finished profile's folder, opened for use."""

from functools import cached_property
from pathlib import Path
from typing import Any

from ..spec.errors import InputError
from ..spec.paths import ItemPaths
from ..spec.records import read_checkpoint, read_json
from .learners.checkpoint import restore_weights
from .learners.team import Team


class SavedProfile:
    def __init__(self, folder: Path, base: Path | None = None) -> None:
        files = ItemPaths(folder)
        final = files.checkpoint(final=True)
        self.bundle = read_checkpoint(final) if final.is_file() else {}
        if "train_states" not in self.bundle:
            raise InputError(
                f"{folder} holds no final checkpoint. Name the folder of a trained profile, "
                "such as DIR/full/TASK/LEARNER/VARIANT/seed_N."
            )
        self.folder, self._files, self._base = folder, files, base
        try:
            self.weights = restore_weights(self.bundle["train_states"])
        except FloatingPointError as error:
            raise InputError(f"{folder}: {error}.") from error

    @property
    def kind(self) -> str:
        return self.metadata["kind"]

    @property
    def base(self) -> Path:
        return self._base or Path(self.metadata["base"])

    @cached_property
    def metadata(self) -> dict[str, Any]:
        """Read late, since a caller that knows the kind and the base needs the checkpoint alone."""
        return read_json(self._files.metadata)

    def weights_for(self, team: Team) -> dict[str, Any]:
        """The weights, if the environment still has the spaces that they were trained for."""
        for agent in team:
            actor = self.weights[agent.name]["actor"]
            first, last = actor["Dense_0"], actor[f"Dense_{len(actor) - 1}"]
            trained = (len(first["kernel"]), len(last["bias"]))
            now = (len(agent.layout.source) + agent.monitor.width, agent.actions.width)
            if trained != now:
                raise InputError(
                    f"The environment has changed: {agent.name} was trained with {trained[0]} "
                    f"inputs and {trained[1]} outputs, and now has {now[0]} and {now[1]}."
                )
        return self.weights
