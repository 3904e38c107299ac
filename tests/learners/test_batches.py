"""Seeds that train as one program, against the same seeds trained alone."""

from copy import copy
from dataclasses import replace

import jax
import numpy as np
import pytest
from studyctl.runtime.kinds import batches, load_kind
from studyctl.runtime.networks.folded import networks as folded
from studyctl.runtime.training import batch
from studyctl.runtime.training.checkpoint import unpack
from studyctl.runtime.training.compiled import CompiledCollector
from studyctl.spec.kinds.rl.settings import RlSettings
from studyctl.spec.profile import Profile
from studyctl.spec.settings import UserCode
from support.own_code import Hoards
from support.training import run_profile, study_arm
from support.workspace import Interrupted, MemoryWorkspace

pytestmark = pytest.mark.slow

SEEDS = (3, 4, 5)


@pytest.fixture(autouse=True)
def short_chunks(monkeypatch):
    monkeypatch.setattr(CompiledCollector, "chunk_steps", 128)
    batches.batch_trainer.cache_clear()
    yield
    batches.batch_trainer.cache_clear()


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    for module in (batch, folded):
        monkeypatch.setattr(module, "on_cpu", lambda: False)


def hunt(**training):
    return study_arm("stag_hunt", variant="cer", hidden=(6,), num_envs=2, **training)


def cue(learner, **others):
    training = {"num_envs": 2, "rollout_steps": 8, "normalise_observations": False}
    code = UserCode.model_validate({"class": f"support.own_code:{learner}"})
    return RlSettings(env="support.own_code:Cue", learner=code, training=training, **others)


def together(settings, steps, seeds=SEEDS, workspaces=None, width=None, kind="temporal"):
    """By seed, each workspace, and the outcome or the error."""
    workspaces = workspaces or {seed: MemoryWorkspace() for seed in seeds}
    first, ends = Profile(kind, "full", "b", "t", "l", "v", 0, steps, settings), {}
    members = [(replace(first, seed=seed), own) for seed, own in workspaces.items()]
    batches.train_batch(members, width or len(seeds), lambda p, e: ends.update({p.seed: e}))
    for profile, workspace in members:
        if profile.seed not in ends:
            assert workspace.load_checkpoint(final=True)
            ends[profile.seed] = load_kind(kind).run(profile, workspace)
    return workspaces, ends


def weights(workspace):
    return workspace.load_checkpoint(final=True)["train_states"]


def timeless(outcome):
    return {name: value for name, value in outcome.items() if not name.endswith("_seconds")}


def test_on_the_cpu_seeds_that_resume_at_different_updates_end_as_they_would_alone():
    settings = hunt(anneal_lr=True)
    checkups = settings.evaluation.model_copy(update={"every": 320, "curve_episodes": 10})
    settings = settings.model_copy(update={"evaluation": checkups, "episodes": 20})
    workspaces = {3: MemoryWorkspace(4), 4: MemoryWorkspace(), 5: MemoryWorkspace(1)}
    for seed in (3, 5):
        with pytest.raises(Interrupted):
            run_profile(settings, 832, seed, workspaces[seed])
    _, outcomes = together(settings, 832, workspaces=workspaces)
    for seed in SEEDS:
        expected, alone = run_profile(settings, 832, seed)
        assert expected["evaluations"]["steps"] == [320, 640, 832]
        assert weights(workspaces[seed]) == weights(alone)
        assert workspaces[seed].lines == alone.lines
        assert timeless(outcomes[seed]) == timeless(expected)
        assert (workspaces[seed].facts["device"], workspaces[seed].facts["batch"]) == ("cpu", 3)


def test_the_program_of_a_gpu_computes_what_each_seed_computes_alone(request):
    # With minibatches this small, the CPU's program has branches, and a GPU's has none.
    settings = hunt(minibatches=8, rollout_steps=16)
    settings = settings.model_copy(update={"diagnostics_interval": 3, "episodes": 20})
    alone = {seed: run_profile(settings, 320, seed)[1] for seed in SEEDS}
    request.getfixturevalue("as_on_a_gpu")
    workspaces, _ = together(settings, 320, width=4)
    for seed, workspace in workspaces.items():
        found, expected = (
            (jax.tree.map(unpack, weights(each)), each.files["history.npz"])
            for each in (workspace, alone[seed])
        )
        assert np.flatnonzero(found[1]["probed"][:, 0]).tolist() == [0, 3, 6, 9]
        jax.tree.map(lambda *x: np.testing.assert_allclose(*x, 1e-3, 1e-4), found, expected)


def test_a_seed_that_diverges_fails_alone(as_on_a_gpu):
    workspaces, ends = together(cue("Diverges"), 640, kind="rl")
    assert repr(ends[4]) == repr(FloatingPointError("a's total_loss is not finite at update 11"))
    assert [line["steps"] for line in workspaces[4].lines] == [128]
    assert not workspaces[4].checkpoints
    for seed in (3, 5):
        expected, alone = run_profile(cue("Diverges"), 640, seed, kind="rl")
        assert weights(workspaces[seed]) == weights(alone)
        assert timeless(ends[seed]) == timeless(expected)


def test_a_batch_that_runs_out_of_memory_goes_on_in_smaller_ones(as_on_a_gpu, monkeypatch):
    advance, widths = batch.BatchTrainer._advance, []

    def within_memory(self, state, schedule, count):
        widths.append(len(schedule.root))
        if widths[-1] > 2 and len(widths) > 1:
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")
        return advance(self, state, schedule, count)

    monkeypatch.setattr(batch.BatchTrainer, "_advance", within_memory)
    workspaces, _ = together(cue("Diverges"), 256, (1, 2, 3), kind="rl")
    assert widths == [3, 3, 2, 2]  # the first chunk is kept
    for seed, workspace in workspaces.items():
        _, alone = run_profile(cue("Diverges"), 256, seed, kind="rl")
        assert (weights(workspace), workspace.lines) == (weights(alone), alone.lines)


def test_seeds_that_wait_or_have_finished_hold_no_device_memory(as_on_a_gpu, monkeypatch):
    advance, held = batch.BatchTrainer._advance, []

    def counting(self, *arguments):
        held.append(sum(array.shape[-1:] == (Hoards.SIZE,) for array in jax.live_arrays()))
        return advance(self, *arguments)

    monkeypatch.setattr(batch.BatchTrainer, "_advance", counting)
    # On the CPU, the host's copy would share the device's buffer.
    get = jax.device_get
    monkeypatch.setattr(jax, "device_get", lambda tree: jax.tree.map(copy, get(tree)))
    together(cue("Hoards"), 128, (1, 2, 3, 5), width=2, kind="rl")
    assert held[0] <= 2 and held[1] <= held[0]


def test_seeds_whose_batch_raises_midway_repeat_no_update(as_on_a_gpu, monkeypatch):
    advance = batch.BatchTrainer._advance

    def once(self, state, *arguments):
        if state.update:
            raise RuntimeError("in a callback")
        return advance(self, state, *arguments)

    monkeypatch.setattr(batch.BatchTrainer, "_advance", once)
    workspaces = {seed: MemoryWorkspace() for seed in (1, 2)}
    with pytest.raises(RuntimeError, match="in a callback"):
        together(cue("Diverges"), 256, (1, 2), workspaces, kind="rl")
    for seed, workspace in workspaces.items():
        run_profile(cue("Diverges"), 256, seed, workspace, kind="rl")
        _, alone = run_profile(cue("Diverges"), 256, seed, kind="rl")
        assert (weights(workspace), workspace.lines) == (weights(alone), alone.lines)


def test_only_what_compiles_can_batch():
    def can_batch(settings):
        profile = Profile("rl", "full", "b", "t", "l", "v", 0, 16, settings)
        return batches.can_batch(profile, MemoryWorkspace.base)

    assert can_batch(cue("Diverges"))
    assert not can_batch(cue("InNumpy"))
