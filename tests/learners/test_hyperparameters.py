"""Arms that differ in real-valued settings share a program, and each trains on its own values."""

from functools import partial
from typing import Any

import jax
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from pydantic import BaseModel
from studyctl.runtime.keys import root_key
from studyctl.runtime.kinds import agents
from studyctl.runtime.learners import traced
from studyctl.runtime.learners.hyperparameters import bound, floats_of
from studyctl.runtime.learners.ppo import PPO
from studyctl.runtime.training.run import Schedule
from studyctl.spec.settings import Cer, Ippo, Iql, Pr2Ippo, Training, UserCode
from support.baselines import rl, train, trainer_for
from support.training import ROOT, study_arm

TINY = {"num_envs": 2, "rollout_steps": 8, "epochs": 1, "minibatches": 2}


class Branching(PPO):
    """It branches on one setting, takes another as an argument, and has a `jit` of its own."""

    class Settings(Ippo):
        switch: float = 0.0
        weight: float = 1.0
        idle: float = 0.0

    @partial(jax.jit, static_argnums=0)
    def loss(self, outputs, batch):
        total, logged = super().loss(outputs, batch)
        if self.settings.switch > 0:
            total = -total
        return traced(self.settings).weight * total, logged


def branching(training=(), **settings: float) -> Any:
    code = UserCode.model_validate({"class": f"{__name__}:Branching", "settings": settings})
    return rl("Corridor", TINY | dict(training), learner=code)


def program_text(trainer) -> str:
    schedule = trainer.completed(Schedule(root_key(0), 1, None))
    return trainer._whole.function.lower(trainer.initial_state(0), schedule, 1).as_text()


def halved(part: BaseModel) -> Any:
    return part.model_copy(update={name: x / 2 for name, x in floats_of(part).items()})


def test_a_view_gives_plain_numbers_except_while_others_are_bound():
    training = Training()
    with bound([training], ({"lr": 5.0},)):
        assert (traced(training).lr, traced(training).epochs, training.lr) == (5.0, 4, 3e-4)
        assert traced(Training()).lr == 3e-4
    assert traced(training).lr == 3e-4


@pytest.mark.slow
@pytest.mark.parametrize("learner", [Ippo(value_clip=0.3), Pr2Ippo(), Iql(buffer_size=64)])
def test_no_real_valued_setting_is_a_constant_of_the_program(learner):
    one = rl("Corridor", TINY, learner=learner)
    other = one.model_copy(update={"training": halved(one.training), "learner": halved(learner)})
    assert program_text(trainer_for(one)) == program_text(trainer_for(other))


@pytest.mark.slow
def test_a_shared_trainer_has_the_program_that_each_arm_would_have_alone():
    arm = study_arm("territory", "ippo", "corrected")
    other = arm.model_copy(update={"cer": Cer(**dict(arm.cer) | {"ratio_cap": 2.0})})
    (trainer, _), (again, own) = (agents.shared_trainer(each, ROOT) for each in (arm, other))
    alone = trainer_for(other)
    assert trainer is again and own == alone.team.hyperparameters()
    assert program_text(trainer) == program_text(alone)


@pytest.mark.slow
def test_shaping_takes_its_gamma_as_an_argument():
    arms = [study_arm("territory", gamma=gamma) for gamma in (0.8, 0.9)]
    assert len({program_text(agents.shared_trainer(arm, ROOT)[0]) for arm in arms}) == 1


@pytest.mark.slow
def test_an_arm_trains_alike_whichever_arm_came_before():
    arms = [rl("Corridor", TINY | {"lr": lr, "entropy_weight": lr}) for lr in (0.01, 0.1)]
    first, second = (ravel_pytree(train(arm, 64)[1]["a"]["params"])[0] for arm in arms)
    alone = trainer_for(arms[1])
    state = alone.train(alone.initial_state(0), None, seed=0, steps=64).state
    assert np.array_equal(second, ravel_pytree(state.learners[0].learner.networks.params)[0])
    assert not np.allclose(first, second, atol=0.01)


@pytest.mark.slow
def test_a_users_learner_may_branch_on_a_setting_and_its_reads_are_noted():
    trainer = trainer_for(branching())
    unread = agents.rehearsed(trainer)  # this traces its `jit` once before
    assert {"switch", "weight", "idle"} & unread["learner"]["settings"] == {"idle"}
    assert "lr" not in unread["training"]
    text = program_text(trainer)
    assert text == program_text(trainer_for(branching({"lr": 0.5}, weight=2.0)))
    assert text != program_text(trainer_for(branching(switch=1.0)))
