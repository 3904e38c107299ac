"""Episodes follow from the seed, or else the study is refused or says that they do not."""

import random
from functools import partial

import numpy as np
import pytest
from studyctl.runtime.environment import make_collector
from studyctl.runtime.kinds import safety, temporal
from studyctl.runtime.safety import run_ippo
from studyctl.spec import InputError
from studyctl.spec.safety_settings import SafetySettings
from support.habits import Walk, walk
from support.training import ROOT, run_profile


@pytest.mark.parametrize("luck", ["seed", "python", "numpy"])
def test_a_seed_decides_a_profile_whatever_ran_before(luck):
    def evaluation(seed):
        random.seed(), np.random.seed()
        workspace = run_profile(walk(luck=luck), 64, seed)[1]
        assert workspace.facts["environment"]["repeats"] is True
        return workspace.files["evaluation.json"]

    assert evaluation(0) == evaluation(0) != evaluation(1)


def test_an_environment_without_randomness_is_fine():
    assert temporal.check(walk(luck="none"), ROOT) == []


@pytest.mark.parametrize("luck", ["constructor", "constant"])
def test_the_same_luck_for_every_seed_is_refused(luck):
    settings = walk(luck=luck)
    safe = SafetySettings(env=settings.env, env_args=settings.env_args, focal="walker", limit=0.1)
    for play in (
        partial(temporal.check, settings, ROOT),
        partial(run_profile, settings, 64),
        partial(safety.check, safe, ROOT),
        partial(run_profile, safe, 256, kind="safety"),
    ):
        with pytest.raises(InputError, match="episodes ignore the seed"):
            play()


@pytest.mark.parametrize("luck", ["carried", "entropy"])
def test_an_environment_that_does_not_repeat_is_accepted_and_marked(luck):
    (warning,) = temporal.check(walk(luck=luck), ROOT)
    assert "not be paired by episode" in warning
    assert make_collector(walk(luck=luck), ROOT).facts["repeats"] is False


def test_the_python_api_repeats_and_leaves_the_callers_generators_alone():
    def train():
        before = random.getstate(), np.random.get_state()[1].tolist()
        result = run_ippo(partial(Walk, luck="python"), steps=256)
        assert (random.getstate(), np.random.get_state()[1].tolist()) == before
        random.random()
        return result.states["walker"]["params"]["actor"]["Dense_0"]["kernel"]

    assert np.array_equal(train(), train())
