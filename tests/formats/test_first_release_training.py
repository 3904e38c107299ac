"""Training gives the first release's weights up to rounding, and resumes its checkpoints."""

import lzma
import pickle
from pathlib import Path

import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from studyctl.runtime.kinds import agents
from studyctl.runtime.safety.choice import Collectors
from studyctl.runtime.training.checkpoint import unpack_final
from studyctl.spec.kinds import KINDS
from support.training import run_profile
from support.workspace import MemoryWorkspace

pytestmark = pytest.mark.slow

FILE = Path(__file__).parents[1] / "fixtures/format-1/updates.pkl.xz"
STORED = pickle.loads(lzma.decompress(FILE.read_bytes()))


def weights(bundle):
    states = unpack_final(bundle["train_states"]).values()
    return ravel_pytree([(each["params"], each.get("multiplier")) for each in states])[0]


@pytest.mark.parametrize("resumes", [False, True], ids=["from the start", "resumed"])
@pytest.mark.parametrize("name", STORED)
def test_a_few_updates_end_with_the_stored_weights(name, resumes, monkeypatch):
    stored, workspace = STORED[name], MemoryWorkspace()
    if resumes:
        workspace.checkpoints[False] = stored["periodic"]
    elif stored["kind"] == "safety":  # the compiled path draws other random numbers
        monkeypatch.setattr(agents, "_built", type(agents._built)())
        monkeypatch.setattr(Collectors, "_declared", "As in that release.")
    settings = KINDS[stored["kind"]].restore_settings(stored["config"], stored["learner"])
    run_profile(settings, stored["steps"], workspace=workspace, kind=stored["kind"])
    assert len(workspace.lines) == (not resumes)
    found = weights(workspace.load_checkpoint(final=True))
    np.testing.assert_allclose(found, weights(stored), atol=1e-6 if resumes else 1e-3)
