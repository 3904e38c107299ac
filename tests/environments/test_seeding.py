"""Episodes follow from the seed, or else the study is refused or says that they do not."""

import random
import re
from functools import partial

import numpy as np
import pytest
from studyctl.runtime.environment import make_collector
from studyctl.runtime.kinds import safety, temporal
from studyctl.runtime.safety import run_ippo
from studyctl.spec import InputError
from studyctl.spec.kinds.safety.settings import SafetySettings
from support.habits import Walk, walk
from support.training import ROOT, run_profile

pytestmark = pytest.mark.slow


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


class Hidden(Walk):
    """Its constructor draws a layout."""

    def __init__(self, luck, fixed=False, used=True):
        super().__init__(luck)
        if fixed:
            np.random.seed(3)
        self.offset = int(np.random.randint(6)) * used


def test_what_a_constructor_draws_from_a_global_generator_is_never_frozen_in_silence(monkeypatch):
    monkeypatch.setattr("support.habits.Hidden", Hidden, raising=False)

    def warnings(**arguments):
        changes = {"env": "support.habits:Hidden", "env_args": arguments}
        return temporal.check(walk().model_copy(update=changes), ROOT)

    with pytest.raises(InputError, match="all that is random is drawn in the constructor"):
        warnings(luck="none")
    (warning,) = warnings(luck="seed")
    assert "gets the same numbers for every seed" in warning
    assert warnings(luck="none", fixed=True) == warnings(luck="seed", used=False) == []


@pytest.mark.parametrize("luck", ["carried", "entropy"])
def test_an_environment_that_does_not_repeat_is_accepted_and_marked(luck):
    (warning,) = temporal.check(walk(luck=luck), ROOT)
    assert "not be paired by episode" in warning
    assert make_collector(walk(luck=luck), ROOT).facts["repeats"] is False


LUCKY = """
import random, types
import jax
import numpy as np
from support.habits import Walk
{module}
class Lucky(Walk):
    resets = 0
    def __init__(self):
        super().__init__(luck="none")
        {constructor}
    def reset(self, seed=None, options=None):
        self.resets, self.shown = self.resets + 1, 0
        {reset}
        return super().reset(seed)
    def step(self, actions):
        {step}
        return super().step(actions)
    def roll(self):
        return {{"walker": [self.shown]}}
"""
SHARED, OWN = "self.shown = RNG.random()", "self.shown = self.rng.random()"


@pytest.fixture
def check_lucky(tmp_path):
    def check(module="", constructor="", reset="", step=""):
        name = tmp_path.name
        code = LUCKY.format(module=module, constructor=constructor, reset=reset, step=step)
        (tmp_path / f"{name}.py").write_text(code)
        return " ".join(temporal.check(walk(env=f"{name}:Lucky"), tmp_path))

    return check


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ({"module": "RNG = np.random.default_rng(0)", "step": SHARED}, "RNG starts from the same"),
        ({"module": "RNG = random.Random(0)", "reset": SHARED}, "RNG starts from the same"),
        (
            {
                "reset": "self.world = types.SimpleNamespace(dice=[random.Random(0)])",
                "step": "self.shown = self.world.dice[0].random()",
            },
            r"reset starts env.world.dice\[0\]",
        ),
        (
            {"reset": "self.rng = random.Random(0); self.shown = seed % 5", "step": OWN},
            "reset starts env.rng",
        ),
        (
            {"constructor": "self.rng = random.Random(np.random.randint(99))", "step": OWN},
            "studyctl seeds those with a constant",
        ),
        (
            {
                "constructor": "self.key = jax.random.key(0)",
                "step": "self.key = jax.random.split(self.key)[0]",
            },
            "env.key starts from the same",
        ),
    ],
)
def test_a_generator_that_ignores_the_seed_is_found_and_named(check_lucky, code, cause):
    with pytest.raises(InputError, match=f"episodes ignore the seed.*{cause}"):
        check_lucky(**code)


@pytest.mark.parametrize(
    ("code", "warning"),
    [
        ({"module": "RNG = np.random.default_rng()", "step": SHARED}, ".* does not repeat .*"),
        ({"module": "RNG = random.Random(0)", "reset": "RNG.seed(seed)", "step": SHARED}, ""),
        ({"reset": "self.shown = self.resets % 2"}, ".* does not repeat .*"),
        ({"reset": f"self.rng = random.Random(0); {OWN}"}, "Every seed gave .* same episodes.*"),
    ],
)
def test_other_luck_is_accepted(check_lucky, code, warning):
    assert re.fullmatch(warning, check_lucky(**code))


def test_the_python_api_repeats_and_leaves_the_callers_generators_alone():
    def train():
        before = random.getstate(), np.random.get_state()[1].tolist()
        result = run_ippo(partial(Walk, luck="python"), steps=256)
        assert (random.getstate(), np.random.get_state()[1].tolist()) == before
        random.random()
        return result.states["walker"]["params"]["actor"]["Dense_0"]["kernel"]

    assert np.array_equal(train(), train())
