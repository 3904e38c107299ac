"""Every fast path gives the weights, losses and diagnostics of the plain dense update."""

from functools import partial

import jax
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from studyctl.runtime.environment import make_collector
from studyctl.runtime.keys import initial_key
from studyctl.runtime.learners.ops.samples import shuffle
from studyctl.runtime.networks.folded import active
from studyctl.runtime.training.loop import Trainer
from studyctl.spec.settings import Cer, Pr2Ippo
from support import dense_ppo
from support.training import LOCK, LOCK_FORMULAS, ROOT, experience, settings_for, study_arm

pytestmark = pytest.mark.slow

SMALL = {"epochs": 2, "lr": 2e-3, "max_grad_norm": 0.2, "hidden": (16, 16)}
ADAM = {"adam_beta1": 0.7, "adam_beta2": 0.95, "adam_epsilon": 1e-4}
LARGE = {"num_envs": 32, "minibatches": 2}
LOOSE_CAPS = Cer(enabled=True, update_mode="corrected", ratio_cap=1.02, trace_cap=0.9)
ARMS = {
    "table, corrected PR2": lambda: study_arm("stag_hunt", "pr2_ippo", "corrected", **SMALL),
    "table, shaped": lambda: study_arm("stag_hunt", "ippo", "rm_shaping", **SMALL),
    "ids, corrected": lambda: study_arm("classic_2", **SMALL).model_copy(
        update={"cer": LOOSE_CAPS}
    ),
    "ids, three-agent PR2": lambda: study_arm("capture_3", **SMALL).model_copy(
        update={"learner": Pr2Ippo()}
    ),
    "active features, critic only": lambda: study_arm(
        "territory", "ippo", "critic_only", **SMALL, **ADAM
    ),
    "shared features": lambda: study_arm("harvest", **SMALL),
    "plain with masks, CER": lambda: settings_for(LOCK, LOCK_FORMULAS, "cer", SMALL | ADAM),
    "large minibatches": lambda: settings_for(LOCK, LOCK_FORMULAS, "no_cer", SMALL | LARGE),
}


def check(settings):
    trainer, training = Trainer(make_collector(settings, ROOT)), settings.training
    learner, state = trainer.team.learners[1], trainer.initial_state(3)
    agent, first_key = learner.agent, initial_key(3, 1)
    params = initial = learner.networks.initial_weights(first_key)
    opt_state = dense_ppo.optimiser(training, training.lr).init(params)
    play = jax.jit(partial(experience, trainer, probe_due=np.True_))
    update, potential = jax.jit(learner.update), np.asarray(state.wrappers[1][1])
    others = [other.actions.width for other in trainer.team if other is not agent]
    for number in range(3):
        state, (_, trajectory, *_) = play(state._replace(update=np.int32(number)))
        rollout, key = dense_ppo.raw_rollout(agent, trajectory), jax.random.key(number)
        samples = dense_ppo.samples_of(agent, settings, params, rollout, potential, others)
        learned, metrics = update(state.learners[1].learner, trajectory, key)
        learned = state.learners[1]._replace(learner=learned)
        state = state._replace(learners=(state.learners[0], learned, *state.learners[2:]))
        if number == 2:
            check_diagnostics(metrics, samples, params["actor"], settings)
        order = shuffle(key, len(samples["x"]), training.epochs, training.minibatches)
        params, opt_state, loss = dense_ppo.update(
            params, opt_state, samples, order, training, training.lr
        )
        assert metrics["total_loss"] == pytest.approx(loss, abs=1e-4)
    exported, start = learner.export(state.learners[1].learner, first_key), ravel_pytree(initial)[0]
    ours, theirs = (ravel_pytree(tree)[0] - start for tree in (exported["params"], params))
    assert np.abs(theirs).max() > 5e-3
    assert np.linalg.norm(ours - theirs) < 2e-3 * np.linalg.norm(theirs)
    for name in ("mu", "nu"):
        pair = (exported["opt_state"][name], getattr(opt_state[1][0], name))
        ours, theirs = (ravel_pytree(tree)[0] for tree in pair)
        assert np.linalg.norm(ours - theirs) < 5e-3 * np.linalg.norm(theirs)


def check_diagnostics(metrics, samples, actor, settings):
    valid, factual = samples["valid"], samples["factual"]
    log_ratio = np.log(samples["ratio"][valid])
    weight = np.minimum(samples["ratio"][valid], settings.cer.ratio_cap)

    @jax.jit
    def flat_gradient(mask, weight):
        found = jax.grad(lambda w: dense_ppo.actor_terms(w, samples, mask, weight, 0.2)[0])(actor)
        return ravel_pytree(found)[0]

    def gradient(mask, weight):
        return np.asarray(flat_gradient(mask, np.broadcast_to(weight, mask.shape).astype(float)))

    probes = {
        "factual": gradient(factual, 1),
        "synthetic": gradient(valid & ~factual, 1),
        "actual": gradient(samples["actor"], samples["weight"]),
    }
    norms = {name: np.linalg.norm(probe) for name, probe in probes.items()}
    expected = {f"{name}_norm": norm for name, norm in norms.items()} | {
        "factual_fraction": factual.sum() / valid.sum(),
        "actor_fraction": samples["actor"].sum() / valid.sum(),
        "log_ratio_mean": log_ratio.mean(),
        "log_ratio_rms": np.sqrt((log_ratio**2).mean()),
        "clipped_ratio_mean": weight.mean(),
        "ess": weight.sum() ** 2 / (weight**2).sum(),
    }
    # Rounding decides on which side of the cap a ratio very near it falls.
    over = log_ratio - np.log(settings.cer.ratio_cap)
    certain, possible = (over > 1e-4).mean(), ((over > -1e-4) & (log_ratio != 0)).mean()
    assert certain - 1e-6 <= metrics["clipped_fraction"] <= possible + 1e-6
    for other in ("synthetic", "actual"):
        scale = norms["factual"] * norms[other]
        expected[f"factual_{other}_cosine"] = probes["factual"] @ probes[other] / (scale or 1)
        assert metrics[f"factual_{other}_cosine_valid"] == (scale > 0)
    assert {k: float(metrics[k]) for k in expected} == pytest.approx(expected, rel=1e-2, abs=3e-3)


@pytest.mark.parametrize("path", ARMS)
def test_fast_paths_match_the_dense_update(path):
    check(ARMS[path]())


def test_a_rollout_that_overflows_the_small_programs_takes_the_full_one(monkeypatch):
    monkeypatch.setattr(active, "_VARYING_SHARE", 0.01)
    check(study_arm("territory", **SMALL, rollout_steps=64))
