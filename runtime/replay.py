"""Plays an episode of a profile's evaluation again, and makes sure that it is the stored one."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import Any

import numpy as np

from ..spec.errors import InputError
from ..spec.files import read_json
from ..spec.phrases import counted
from .saved import SavedProfile
from .training.collector import Collector, Frame
from .training.evaluation import judge
from .training.python import PythonCollector
from .training.team.team import Team

_WITNESSES = 32  # the fewest episodes that must agree where their digests were not stored


def stored_successes(evaluation: Mapping[str, Any], team: Team) -> np.ndarray:
    """From evaluation.json, whether each agent succeeded: [episode, agent]."""
    if "success" not in evaluation:  # there are no formulas
        return np.zeros((len(evaluation["return"][team[0].name]), len(team)), bool)
    return np.array([list(evaluation["success"][agent.name]) for agent in team]).T == "1"


def stored_episode(
    saved: SavedProfile, collector: Collector, episode: int, *, render: bool
) -> list[Frame]:
    file, seed, team = saved.folder / "evaluation.json", saved.bundle["run_seed"], collector.team
    policies = saved.policies_for(team)
    if not file.is_file():
        raise InputError(f"{saved.folder} has no stored evaluation. Finish the profile with `run`.")
    stored = read_json(file)
    success = stored_successes(stored, team)
    if episode >= len(success):
        raise InputError(
            f"There is no episode {episode}: the evaluation has "
            f"{counted(len(success), 'episode')}, numbered from 0."
        )

    def ends_alike(last: Frame) -> bool:
        accepted = [agent.monitor.accepts(last.monitors[agent.index]) for agent in team]
        if returns := stored.get("return"):
            expected = [returns[agent.name][episode] for agent in team]
            if not np.allclose(last.returns, expected, rtol=1e-4, atol=1e-4):
                return False
        return accepted == success[episode].tolist()

    if not isinstance(collector, PythonCollector):
        frames = list(collector.replay(policies, seed, episode, render=render))
        if ends_alike(frames[-1]):
            return frames
    else:
        digests = stored.get("digests") or _recovered(collector, policies, seed, success, episode)
        # An evaluation that kept no returns stopped each episode once its outcome was settled.
        how = {"render": render, "until_settled": "return" not in stored}
        # An environment may carry something over from one episode to the next.
        for earlier in dict.fromkeys((0, episode)) if digests else ():
            frames = list(collector.replay(policies, seed, episode, earlier=earlier, **how))
            if ends_alike(frames[-1]) and any(f.digest == digests[episode] for f in frames):
                return frames
    raise InputError(
        f"Episode {episode} does not play again as it did in the evaluation, so it is not shown. "
        "The environment has randomness that the seed does not decide, or it has changed."
    )


def _recovered(
    collector: PythonCollector, policies: Any, seed: int, success: np.ndarray, episode: int
) -> Sequence[str]:
    """Digests for an evaluation of the first release, or none if it cannot be played again.

    One matching outcome proves little. So the evaluation is played twice from its start, without
    seeding the global generators, as it was then, and must agree with itself and the outcomes.
    """
    success, found = success[: max(episode + 1, _WITNESSES)], []
    for _ in range(2):
        with closing(collector.open_env()) as env:
            env.seeds_globals = False
            found.append(collector.play_in(env, policies, seed, len(success), until_settled=True))
        if not np.array_equal(judge(collector, found[-1]).success, success):
            return ()
    return found[0].digests if found[0].digests == found[1].digests else ()
