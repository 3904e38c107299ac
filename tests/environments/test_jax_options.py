"""JAX options from the shell or from a user's module change none of studyctl's own numbers."""

import os
import subprocess
import sys

import jax
import pytest
from studyctl.runtime.kinds.temporal import check
from studyctl.spec import InputError
from support.habits import walk
from support.training import LOCK_FORMULAS, ROOT, run_profile, settings_for

pytestmark = pytest.mark.slow

MEDDLER = """
import jax
from support.training import Lock
jax.config.update("jax_threefry_partitionable", False)
jax.config.update("jax_default_prng_impl", "rbg")
"""
PROGRAM = """
import sys, zlib
from pathlib import Path
from studyctl.runtime.envs import parallel_env
from studyctl.runtime.kinds.temporal import check
from support.habits import walk
from support.training import LOCK_FORMULAS, run_profile, settings_for

lock = settings_for(sys.argv[1], LOCK_FORMULAS)
print(check(lock, Path.cwd()), file=sys.stderr)
for settings in (lock, walk()):
    states = run_profile(settings, 128)[1].load_checkpoint(final=True)["train_states"]
    print([zlib.crc32(state) for state in states.values()])
env = parallel_env("coins")
env.reset(seed=0)
print(zlib.crc32(env.step(dict.fromkeys(env.agents, 1))[0]["player_0"]))
"""


def test_results_are_those_of_the_default_options(tmp_path):
    (tmp_path / "meddler.py").write_text(MEDDLER)
    path = os.pathsep.join(filter(None, [str(ROOT / "tests"), os.environ.get("PYTHONPATH")]))

    def run(env, **variables):
        variables = os.environ | variables | {"PYTHONPATH": path}
        command = [sys.executable, "-c", PROGRAM, env]
        done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done

    plain = run("support.training:Lock")
    shell = run("support.training:Lock", JAX_ENABLE_X64="1", JAX_NUMPY_RANK_PROMOTION="raise")
    module = run("meddler:Lock")
    assert plain.stdout == shell.stdout == module.stdout
    assert "JAX_ENABLE_X64 in the shell has no effect" in shell.stderr


COUNTER = """
import jax, jax.numpy as jnp
from support.habits import Walk
from support.training import Lock
def enable():
    jax.config.update("jax_enable_x64", True)
{on_import}
START = jnp.asarray(1e8)
class Counter(Walk):
    def __init__(self):
        super().__init__()
        {in_constructor}
    def step(self, actions):
        {in_step}
        *results, _ = super().step(actions)
        return *results, {{"walker": {{"labels": {{"hit": float({start} + 1) > 1e8}}}}}}
"""


@pytest.fixture
def counter(tmp_path, monkeypatch):
    """Writes a module in whose environment `hit` holds only in float64, and gives its name."""
    monkeypatch.syspath_prepend(tmp_path)

    def write(name, start="jnp.asarray(1e8)", **where):
        blanks = dict.fromkeys(("on_import", "in_constructor", "in_step"), "")
        (tmp_path / f"{name}.py").write_text(COUNTER.format(start=start, **blanks | where))
        return name

    return write


def test_an_environment_has_the_options_of_its_own_code_and_no_others(counter):
    imported = counter("x64_on_import", start="START", on_import="enable()")
    built, plain = counter("x64_when_built", in_constructor="enable()"), counter("x32")
    for module, successes in ((imported, 40), (built, 40), (plain, 0), (imported, 40)):
        outcome = run_profile(walk(env=f"{module}:Counter"), 64)[0]
        assert outcome["agents"]["walker"]["successes"] == successes
    assert not jax.config.jax_enable_x64


def test_float64_is_refused_where_it_cannot_be_had(counter):
    game, late = counter("x64_game", on_import="enable()"), counter("x64_late", in_step="enable()")
    with pytest.raises(InputError, match="sets jax_enable_x64, but a JAX game"):
        check(settings_for(f"{game}:Lock", LOCK_FORMULAS), ROOT)
    with pytest.raises(InputError, match="sets jax_enable_x64 during play"):
        check(walk(env=f"{late}:Counter"), ROOT)
    assert not jax.config.jax_enable_x64
