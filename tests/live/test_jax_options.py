"""JAX options from the shell or from a user's module change no result."""

import os
import subprocess
import sys

from support.training import ROOT

MEDDLER = """
import jax
from support.training import Lock
jax.config.update("jax_enable_x64", True)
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
    assert "sets jax_enable_x64" in module.stderr
    assert "sets jax" not in shell.stderr
