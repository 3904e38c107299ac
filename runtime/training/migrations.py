"""Reads the periodic checkpoints of release 0.1.0, whose state was laid out otherwise."""

from dataclasses import replace
from itertools import islice
from typing import Any

import jax
import numpy as np

from ..envs.features import Layout
from ..keys import initial_key
from ..learners.ppo import PPO
from ..networks.folded.networks import FoldedNetworks
from ..trees import from_arrays
from .team.member import MemberState
from .team.team import Team


def first_release_progress(
    leaves: list[np.ndarray], snapshot: Any, fresh: Any, team: Team, seed: int
) -> tuple[Any, Any]:
    """Today's TrainState and snapshot, from that release's leaves and snapshot.

    The leaves were each PPO agent's folded networks, scalars and shaping potentials, then the
    environments and the count of updates. CPO's state was the snapshot.
    """
    left = iter(leaves)

    def take(like: Any) -> Any:
        return from_arrays(islice(left, len(jax.tree.leaves(like))), like)

    learners = []
    for agent, learner, (state, _) in zip(team, team.learners, fresh.learners, strict=True):
        if not isinstance(learner, PPO):
            learners.append(from_arrays(jax.tree.leaves(snapshot[agent.index]), state))
            continue
        layout = agent.layout or Layout.plain(agent.observation_size)
        sizes = {"actor": agent.actions.width, **learner.critics()}
        folded, key = (
            FoldedNetworks(replace(agent, layout=layout), sizes),
            initial_key(seed, agent.index),
        )
        networks = take(folded.start(folded.initial_weights(key)))
        if not agent.layout:
            networks = learner.networks.restore(folded.export(networks, key))
        learners.append(state._replace(networks=networks, scalars=take(state.scalars)))
        if agent.monitor.shown:
            next(left)  # the potentials, which the fresh state has too
    envs, update = take((fresh.envs, fresh.update))
    state = fresh._replace(
        learners=tuple(MemberState(x, None) for x in learners), envs=envs, update=update
    )
    return state, snapshot if isinstance(team.learners[0], PPO) else None
