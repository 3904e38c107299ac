"""Settings and tiny games for tests of training."""

from pathlib import Path

import jax.numpy as jnp
from studyctl.runtime.envs.game import Game, Step
from studyctl.runtime.keys import root_key
from studyctl.runtime.kinds import load_kind
from studyctl.runtime.training.loop import Schedule
from studyctl.runtime.training.team.experience import group_trajectory, trajectories
from studyctl.spec import load_study
from studyctl.spec.profile import Profile
from studyctl.spec.settings import Objective, TemporalSettings, Training
from support.workspace import MemoryWorkspace

ROOT = Path(__file__).parents[2]


def study_arm(task, learner="ippo", variant="no_cer", **training):
    """An arm of the shipped CER study, with other training settings."""
    profiles = load_study(ROOT / "manifests/cer-20261012.yaml").profiles
    settings = next(p.settings for p in profiles if (p.task, p.learner) == (task, learner))
    changes = next(p.settings for p in profiles if p.variant == variant)
    training = settings.training.model_copy(update=training)
    return settings.model_copy(
        update={"training": training, "cer": changes.cer, "shaping": changes.shaping}
    )


def settings_for(env, formulas, variant="no_cer", training=(), **others):
    changes = study_arm("territory", variant=variant)
    return TemporalSettings(
        env=env,
        objectives={agent: Objective(formula=text) for agent, text in formulas.items()},
        training=Training(**{"num_envs": 4, "rollout_steps": 16, "lr": 7e-4, **dict(training)}),
        **{"cer": changes.cer, "shaping": changes.shaping, "episodes": 200, **others},
    )


class Lock(Game):
    """Each agent must press its own two keys in turn; key 0 is forbidden to the second."""

    agents = ("a", "b")
    num_actions = (3, 4)
    propositions = ("a1", "a2", "b0", "b1", "b3")
    horizon = 2

    def reset(self, key):
        return jnp.int32(0)

    def step(self, state, actions, chance):
        labels = actions[jnp.array([0, 0, 1, 1, 1])] == jnp.array([1, 2, 0, 1, 3])
        return Step(state + 1, labels, jnp.array(False))

    def observe(self, state, agent):
        return jnp.full(1 + agent, 2.0 * state - 1)

    def action_mask(self, state, agent):
        return jnp.arange(4) > 0 if agent else None


class Miscounted(Lock):
    def step(self, state, actions, chance):
        return Step(state, jnp.array([2, 0, 0, 0, 0]), jnp.array(False))


class Jammed(Lock):
    def action_mask(self, state, agent):
        return jnp.full(self.num_actions[agent], state == 0)


LOCK = "support.training:Lock"
LOCK_FORMULAS = {"a": "a1 & X a2", "b": "b3 & X b1 & G !b0"}


def run_profile(settings, steps, seed=0, workspace=None, kind="temporal"):
    workspace = workspace or MemoryWorkspace()
    profile = Profile(kind, "full", "block", "task", "learner", "variant", seed, steps, settings)
    return load_kind(kind).run(profile, workspace), workspace


def experience(trainer, state, seed=0, probe_due=None):
    """The state after one rollout, and the trajectory that each learner would be given."""
    root = root_key(seed)
    state, rollout = trainer.collect(state, Schedule(root, 1, None))
    when = {"progress": 0.0, "probe_due": probe_due}
    _, own = trajectories(trainer.team, rollout, state.wrappers, root, state.update, **when)
    return state, [
        group_trajectory(trainer.team, own, i) for i in dict.fromkeys(trainer.team.leaders)
    ]
