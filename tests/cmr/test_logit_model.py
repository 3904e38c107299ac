"""Trees, kept states and sampling, against transformers' plain forward pass."""

import numpy as np
import pytest
import torch
from scipy.stats import chisquare
from studyctl.runtime.cmr.logit_model import CachingLogitModel, LogitModel
from studyctl.runtime.cmr.training.data import WeightedCompletion
from studyctl.runtime.cmr.training.sampling import Sampler
from studyctl.runtime.cmr.training.trainers import (
    Divergence,
    backward,
    group_advantages,
    resized_logits,
)
from support.architectures import (
    ARCHITECTURES,
    NO_TREES,
    gradient,
    model_of,
    plain_logits,
    related_sequences,
)
from support.tiny_lm import DEVICE, tiny_model


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_every_architecture_reads_as_it_plainly_would(architecture):
    model, sequences = model_of(architecture), related_sequences(12)
    lm = CachingLogitModel(model, [], {})
    with torch.no_grad():
        expected = torch.stack([plain_logits(model, sequence)[-1] for sequence in sequences])
        torch.testing.assert_close(lm.last_logits(sequences), expected, atol=2e-4, rtol=1e-4)
    assert (lm.tree_limit == 0) == (architecture in NO_TREES)


def test_reading_switches_dropout_off_and_back_on():
    model = tiny_model(attention_dropout=0.5).train()
    logits = LogitModel(model).last_logits([(1, 2, 3), (1, 2, 4)])
    assert all(module.training for module in model.modules())
    torch.testing.assert_close(logits[0], plain_logits(model.eval(), (1, 2, 3))[-1])


def test_samples_follow_the_models_distribution_and_stop():
    model, prompt = model_of("llama"), (5, 6, 7)
    sampler = Sampler(CachingLogitModel(model, [], {}), {0}, 2, 2.0)
    rng = np.random.default_rng(0)
    samples = [each for _ in range(12) for each in sampler.sample([prompt], 500, rng)[0]]
    with torch.no_grad():
        first = (plain_logits(model, prompt)[-1] / 2).softmax(-1)
        after = [(plain_logits(model, (*prompt, t))[-1] / 2).softmax(-1) for t in range(1, 40)]
    second = first[1:] @ torch.stack(after)
    assert all((len(each) == 1) == (each[0] == 0) for each in samples)
    for place, chances in enumerate([first, second]):
        counts = np.bincount([each[place] for each in samples if len(each) > place], minlength=40)
        chances = chances.cpu().double().numpy()
        assert chisquare(counts, chances / chances.sum() * counts.sum()).pvalue > 0.001


def test_frozen_layers_run_once_and_change_nothing():
    model, sequences, store = tiny_model(layers=3).eval(), related_sequences(80), {}
    frozen, runs = model.model.layers[:2], []
    model.requires_grad_(False).model.layers[2].requires_grad_(True)
    frozen[0].mlp.register_forward_hook(lambda *_: runs.append(1))
    LogitModel(model).last_logits(sequences[::3]).square().sum().backward()
    expected, found = gradient(model), []
    for _ in range(2):
        lm = CachingLogitModel(model, frozen, store)
        lm.expect_reuse(sequences)
        runs.clear()
        lm.last_logits(sequences[::3]).square().sum().backward()
        found.append((gradient(model), len(runs)))
    assert found[0][1] > 0 == found[1][1]
    assert found[0][0].equal(found[1][0]) or DEVICE == "cuda"
    torch.testing.assert_close(found[0][0], expected, atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("temperature", [1.0, 0.7])
def test_the_loss_on_sampled_trees_is_the_plain_one(temperature):
    model, other = tiny_model(layers=3).eval(), tiny_model(seed=1).eval()
    model.requires_grad_(False).model.layers[2].requires_grad_(True)
    lm, prompts = CachingLogitModel(model, model.model.layers[:2], {}), related_sequences(5)
    rng = np.random.default_rng(0)
    groups = Sampler(lm, range(0, 400, 5), 6, 0.2).sample(prompts, 6, rng)
    examples = [
        WeightedCompletion(prompt, completion, rng.normal())
        for prompt, group in zip(prompts, groups, strict=True)
        for completion in group
    ]
    assert {example.context for example in examples} == lm.sampled_states.keys()
    anchor = Divergence("kl", 0.3, LogitModel(other).logits_at)
    figures = backward(lm, examples, [anchor], temperature)
    found = gradient(model)

    losses, divergences = [], []
    for prompt, completion, weight in examples:
        own, reference = (
            torch.distributions.Categorical(
                logits=plain_logits(each, prompt + completion)[len(prompt) - 1 : -1] / temperature
            )
            for each in (model, other)
        )
        losses.append(-weight * own.log_prob(torch.tensor(completion, device=DEVICE)))
        divergences.append(torch.distributions.kl_divergence(own, reference))
    loss = torch.cat(losses).mean() + 0.3 * torch.cat(divergences).mean()
    loss.backward()
    assert figures["loss"] == pytest.approx(loss.item(), abs=1e-4)
    assert figures["kl"] == pytest.approx(torch.cat(divergences).mean().item(), abs=1e-4)
    torch.testing.assert_close(found, gradient(model), atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize("width", [32, 48])
def test_a_teacher_may_pad_its_vocabulary_otherwise(width):
    teacher, shared = model_of("llama"), min(width, 40)
    logits = resized_logits(LogitModel(teacher), width)([(1, 2, width - 1)], [(0, 1), (0, 2)])
    assert logits.shape == (2, width)
    torch.testing.assert_close(logits[0, :shared], plain_logits(teacher, (1, 2))[1, :shared])
    assert (logits[0, shared:] == logits[0].min()).all()


def test_advantages_are_standardised_within_a_prompt():
    rewards = np.array([[1.0, 0, 0, 0], [0.1, 0.1, 0.1, 0.1]])
    assert group_advantages(rewards).tolist() == [[1.5, -0.5, -0.5, -0.5], [0, 0, 0, 0]]
