"""Plays an episode of a profile's evaluation again, and makes sure that it is the stored one."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import Any

import numpy as np

from ..spec.errors import InputError
from ..spec.files import read_json
from ..spec.phrases import counted
from .networks.folded.network import Networks
from .saved import SavedProfile
from .training.collector import Collector, Frame
from .training.python import LiveCollector
from .training.team import Team

_WITNESSES = 32  # the fewest episodes that must agree where their digests were not stored


def stored_successes(evaluation: Mapping[str, Any], team: Team) -> np.ndarray:
    """From evaluation.json, whether each agent succeeded: [episode, agent]."""
    return np.array([list(evaluation["success"][agent.name]) for agent in team]).T == "1"


def stored_episode(
    saved: SavedProfile,
    collector: Collector,
    actors: Sequence[Networks],
    episode: int,
    *,
    render: bool,
) -> list[Frame]:
    file, seed = saved.folder / "evaluation.json", saved.bundle["run_seed"]
    if not file.is_file():
        raise InputError(f"{saved.folder} has no stored evaluation. Finish the profile with `run`.")
    stored = read_json(file)
    success = stored_successes(stored, collector.team)
    if episode >= len(success):
        raise InputError(
            f"There is no episode {episode}: the evaluation has "
            f"{counted(len(success), 'episode')}, numbered from 0."
        )

    def ends_alike(frames: list[Frame]) -> bool:
        ends = zip(collector.team, frames[-1].monitors, strict=True)
        return [a.monitor.accepting[state] for a, state in ends] == success[episode].tolist()

    if not isinstance(collector, LiveCollector):
        frames = list(collector.replay(actors, seed, episode, render=render))
        if ends_alike(frames):
            return frames
    else:
        digests = stored.get("digests") or _recovered(collector, actors, seed, success, episode)
        # An environment may carry something over from one episode to the next.
        for earlier in dict.fromkeys((0, episode)) if digests else ():
            frames = list(collector.replay(actors, seed, episode, render=render, earlier=earlier))
            # The evaluation stops an episode once its outcome is settled, and a replay plays on.
            if ends_alike(frames) and any(frame.digest == digests[episode] for frame in frames):
                return frames
    raise InputError(
        f"Episode {episode} does not play again as it did in the evaluation, so it is not shown. "
        "The environment has randomness that the seed does not decide, or it has changed."
    )


def _recovered(
    collector: LiveCollector, actors: Any, seed: int, success: np.ndarray, episode: int
) -> Sequence[str]:
    """Digests for an evaluation of the first release, or none if it cannot be played again.

    One matching outcome proves little. So the evaluation is played twice from its start, without
    seeding the global generators, as it was then, and must agree with itself and the outcomes.
    """
    success, found = success[: max(episode + 1, _WITNESSES)], []
    for _ in range(2):
        with closing(collector.make_env()) as env:
            env.seeds_globals = False
            found.append(collector.evaluate_in(env, actors, seed, len(success)))
        if not np.array_equal(found[-1].success, success):
            return ()
    return found[0].digests if found[0].digests == found[1].digests else ()
