"""Batched sampling, against one plain forward pass for each token."""

from unittest.mock import Mock

import numpy as np
import pytest
import torch
from studyctl.runtime.cmr import memory
from studyctl.runtime.cmr.logit_model import CachingLogitModel
from studyctl.runtime.cmr.training import sampling
from studyctl.runtime.cmr.training.decoders import RowDecoder
from studyctl.runtime.cmr.training.sampling import Sampler
from support.architectures import ARCHITECTURES, model_of, plain_logits, related_sequences
from support.tiny_lm import DEVICE

pytestmark = pytest.mark.slow

STOPS, STEPS, COUNT = range(0, 40, 6), 5, 3
PROMPTS = [*related_sequences(3), related_sequences(1)[0][:-1], (7,), (7,)]


@torch.no_grad()
def plain_samples(model):
    def complete(prompt, uniforms):
        written = ()
        for uniform in uniforms:
            chances = (plain_logits(model, prompt + written)[-1].double() / 0.8).softmax(-1)
            written += (int((chances.cumsum(0) <= uniform).sum()),)
            if written[-1] in STOPS:
                break
        return written

    draws = np.random.default_rng(0).random((len(PROMPTS), COUNT, STEPS))
    return [[complete(p, row) for row in rows] for p, rows in zip(PROMPTS, draws, strict=True)]


def samples(model, inspect=lambda tokens: None):
    """The samples, and the shape of each input that the model read for them."""
    sampler, shapes = Sampler(CachingLogitModel(model, [], {}), STOPS, STEPS, 0.8), []
    _ = sampler.lm.tree_limit, sampler._rows  # so that the probes are not recorded

    def record(_, inputs):
        inspect(inputs[0])
        shapes.append(tuple(inputs[0].shape))

    with model.get_input_embeddings().register_forward_pre_hook(record):
        return sampler.sample(PROMPTS, COUNT, np.random.default_rng(0)), shapes


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_samples_are_those_of_plain_passes_whatever_the_memory(architecture, monkeypatch):
    model = model_of(architecture)
    expected, passes = plain_samples(model), []
    for room in (2**30, 150_000, 1):
        monkeypatch.setattr(sampling, "allowance", lambda _, room=room: room)
        found, shapes = samples(model)
        assert found == expected
        passes.append(len(shapes))
    assert passes[0] <= passes[1] <= passes[2]
    assert passes[2] == sum(len(each) for group in expected for each in group)
    if architecture != "mamba":  # it is sampled without padding, a length at a time
        assert passes[0] == STEPS < passes[1]


def test_a_vocabulary_of_several_blocks_is_sampled_as_one():
    model = model_of("llama", vocab_size=700)
    found, _ = samples(model)
    assert found == plain_samples(model)
    assert {token // 256 for group in found for each in group for token in each} == {0, 1, 2}


def test_a_model_that_ignores_the_mask_gets_no_padding():
    model = model_of("lfm2")
    model.model.layers[0].conv.register_forward_pre_hook(
        lambda _, args, kwargs: (args, kwargs | {"attention_mask": None}), with_kwargs=True
    )
    found, shapes = samples(model)
    assert found == plain_samples(model)
    assert {width for _, width in shapes} == set(map(len, PROMPTS))


@pytest.mark.parametrize("architecture", ["llama", "qwen3_5_text"])
def test_a_batch_that_runs_out_of_memory_is_made_smaller(architecture):
    def allow(most):
        def inspect(tokens):
            if tokens.numel() > most:
                raise torch.OutOfMemoryError

        return inspect

    model = model_of(architecture)
    assert samples(model, allow(max(map(len, PROMPTS))))[0] == plain_samples(model)
    with pytest.raises(torch.OutOfMemoryError):
        samples(model, allow(2))


@pytest.mark.parametrize("architecture", ["qwen3", "qwen3_5_text", "nemotron_h"])
def test_the_caches_size_is_foreseen(architecture):
    lm = CachingLogitModel(model_of(architecture), [], {})
    rows, decoder = Sampler(lm, STOPS, STEPS, 1.0)._rows, RowDecoder(lm)
    with torch.no_grad():
        decoder.start([(1,) * 200] * 3)
    assert 1 <= 3 * (rows.row_bytes + 200 * rows.token_bytes) / decoder.cache_bytes < 1.1


@pytest.mark.parametrize(("free", "share", "left"), [(60, 1.0, 68), (5, 1.0, 13), (60, 0.3, 12)])
def test_the_allowance_is_a_share_of_what_a_gpu_has_left(monkeypatch, free, share, left):
    """Of 80 GB, this process has reserved 20 and uses 12. Other processes may hold some."""
    answers = {
        "mem_get_info": (free * 1e9, 80e9),
        "get_per_process_memory_fraction": share,
        "memory_reserved": 20e9,
        "memory_allocated": 12e9,
    }
    for name, answer in answers.items():
        monkeypatch.setattr(torch.cuda, name, lambda _, answer=answer: answer)
    model = Mock(**{"get_input_embeddings.return_value.weight.device": torch.device("cuda")})
    assert memory.allowance(model) == pytest.approx(0.4 * left * 1e9)


@pytest.mark.skipif(DEVICE != "cuda", reason="needs a GPU")
def test_the_allowance_respects_the_processs_share_of_a_gpu():
    model = model_of("llama")
    torch.cuda.set_per_process_memory_fraction(0.02)
    try:
        assert 1 < memory.allowance(model) < 0.01 * torch.cuda.mem_get_info()[1]
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
