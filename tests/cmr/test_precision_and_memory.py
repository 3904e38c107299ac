"""Autocast, gradient checkpointing and the bounds on a pass's memory."""

from contextlib import contextmanager, nullcontext

import numpy as np
import pytest
import torch
from accelerate.state import AcceleratorState
from accelerate.utils import convert_outputs_to_fp32
from studyctl.runtime.cmr import CmrCallback, CommonModeRejection, logit_model
from studyctl.runtime.cmr.logit_model import CachingLogitModel, LogitModel
from studyctl.runtime.cmr.margins import accumulate_gradient, read_margins
from studyctl.runtime.cmr.training import trainers
from studyctl.runtime.cmr.training.data import WeightedCompletion
from studyctl.runtime.cmr.training.loop import StudentOptimiser
from studyctl.runtime.cmr.training.sampling import Sampler
from studyctl.runtime.cmr.training.student import ModelSource, Student
from studyctl.runtime.kinds import cmr as kind
from studyctl.spec.errors import InputError
from studyctl.spec.kinds.cmr.costs import ModelSize, resources
from studyctl.spec.kinds.cmr.settings import LmTraining
from studyctl.spec.records.fingerprints import Fingerprinter
from support.architectures import NO_TREES, gradient, model_of, plain_logits, related_sequences
from support.cmr_studies import CONFIG, load_cmr
from support.tiny_lm import DEVICE, save_tiny, tiny_model, tiny_tokenizer, write_twins
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    Trainer,
    TrainingArguments,
)

pytestmark = pytest.mark.slow

SEQUENCES = related_sequences(8)
TWINS = [SEQUENCES[at : at + 2] for at in range(0, 8, 2)]
WAYS = ("setting", "around", "accelerate")


@contextmanager
def in_bf16(model, way):
    """Yields a LogitModel whose passes come under autocast in one of the WAYS."""
    autocast = torch.autocast(DEVICE, torch.bfloat16)
    if way == "accelerate":  # as Accelerator.prepare_model does
        model.forward = convert_outputs_to_fp32(autocast(model.forward))
    with autocast if way == "around" else nullcontext():
        yield LogitModel(model, bf16=way == "setting")


def direction(lm):
    parameters = [each for each in lm.model.parameters() if each.requires_grad]
    accumulate_gradient(lm, TWINS, (3,), parameters, micro_pairs=4)
    return gradient(lm.model)


def calls_of(module):
    """A list that gains the type of the module's output at each call."""
    calls = []
    module.register_forward_hook(lambda _, __, output: calls.append(output.dtype))
    return calls


def cosine(first, second):
    return torch.cosine_similarity(first, second, dim=0).item()


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("architecture", ["llama", "qwen3_5_text"])
def test_autocast_reaches_the_gradient_but_no_measurement(architecture, way):
    model = model_of(architecture)
    exact, margins = direction(LogitModel(model)), read_margins(LogitModel(model), SEQUENCES, (3,))
    with in_bf16(model, way) as lm:
        assert (lm.tree_limit == 0) == (architecture in NO_TREES)
        torch.testing.assert_close(read_margins(lm, SEQUENCES, (3,)), margins, atol=1e-5, rtol=0)
        assert not lm.was_autocast
        calls = calls_of(model.lm_head)
        assert cosine(direction(lm), exact) > 0.99
        assert set(calls) == {torch.bfloat16} and lm.was_autocast
    assert not torch.is_autocast_enabled(DEVICE)


@pytest.mark.parametrize("precision", ["high", "medium"])
def test_rounded_matrix_products_reach_no_measurement(precision):
    model, used = model_of("llama", hidden_size=128), set()
    margins = read_margins(LogitModel(model), SEQUENCES, (3,))
    backends = torch.backends.cuda.matmul, torch.backends.mkldnn.matmul  # few CPUs obey the second
    model.register_forward_pre_hook(lambda *_: used.update(it.fp32_precision for it in backends))
    torch.set_float32_matmul_precision(precision)
    try:
        lm = LogitModel(model)
        torch.testing.assert_close(read_margins(lm, SEQUENCES, (3,)), margins, atol=1e-5, rtol=0)
        assert lm.tree_limit and used == {"ieee"}
        assert torch.get_float32_matmul_precision() == precision
    finally:
        torch.set_float32_matmul_precision("highest")


@pytest.mark.parametrize("steering", ["feedback", "target"])
def test_no_margin_is_steered_by_the_rounding_of_bf16(tmp_path, steering):
    model, tokenizer = tiny_model(initializer_range=0.5), tiny_tokenizer()
    config = {"enabled": True, "families": {"swap": str(write_twins(tmp_path / "swap.jsonl", 2))}}
    family = CommonModeRejection(model, tokenizer, config).families["swap"]

    def common():
        return read_margins(LogitModel(model), family.sequences(), family.tokens).sum().item() / 2

    start, refinements = common(), {"feedback": 1.0} if steering == "feedback" else {}
    if steering == "target":
        config |= {"mode": "target", "target": {"swap": start}, "gain": 1.0}
    lm = LogitModel(model, bf16=True)
    cmr = CommonModeRejection(model, tokenizer, config, refinements=refinements, logit_model=lm)
    for _ in range(2):  # with no update, there is nothing to correct
        cmr.refresh()
        cmr.correct()
    assert common() == pytest.approx(start, abs=1e-3)


def test_frozen_weights_may_be_bf16_under_autocast():
    model = model_of("llama").requires_grad_(False)
    top = model.model.layers[1].requires_grad_(True)
    exact = direction(LogitModel(model))
    model.bfloat16()
    top.float()
    with in_bf16(model, "around") as lm:
        assert read_margins(lm, SEQUENCES, (3,)).isfinite().all()
        assert cosine(direction(lm), exact) > 0.99


def test_what_bf16_passes_kept_reaches_no_measurement():
    model = tiny_model(layers=3).eval()
    margins = read_margins(LogitModel(model), SEQUENCES, (3,))
    lm = CachingLogitModel(model, model.model.layers[:2], {}, bf16=True)
    lm.expect_reuse(SEQUENCES)
    lm.last_logits(SEQUENCES)
    Sampler(lm, {0}, 1, 1.0).sample(SEQUENCES, 2, np.random.default_rng(0))
    assert lm.sampled_states.keys() == set(SEQUENCES)
    torch.testing.assert_close(read_margins(lm, SEQUENCES, (3,)), margins, atol=1e-5, rtol=0)


def test_the_states_kept_of_samples_are_bounded(monkeypatch):
    monkeypatch.setattr(logit_model, "MAX_CACHE_BYTES", 10_000)
    model = tiny_model().eval()
    lm = CachingLogitModel(model, model.model.layers[:1], {})
    for _ in range(2):  # each call has the whole room
        groups = Sampler(lm, (), 3, 1.0).sample(SEQUENCES, 4, np.random.default_rng(0))
        assert 5_000 < sum(each.nbytes for each in lm.sampled_states.values()) <= 10_000
    read = [it + each[:-1] for it, group in zip(SEQUENCES, groups, strict=True) for each in group]
    expected = LogitModel(model).last_logits(read)
    torch.testing.assert_close(lm.last_logits(read), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("bf16", [False, True])
@pytest.mark.parametrize("architecture", ["llama", "gpt2", "gpt_oss", "qwen3_5_text", "nemotron_h"])
def test_checkpointing_leaves_the_gradient_as_it_is(architecture, bf16):
    model = model_of(architecture).train()  # GPT-2 has dropout
    kept, recomputed = (
        direction(LogitModel(model, bf16=bf16, gradient_checkpointing=on)) for on in (False, True)
    )
    assert (kept - recomputed).norm() <= (1e-2 if bf16 else 1e-5) * kept.norm()


def test_only_the_layers_beyond_the_allowance_are_recomputed(monkeypatch):
    model, runs = model_of("llama", num_hidden_layers=6), []
    calls = [calls_of(layer.self_attn.q_proj) for layer in model.model.layers]
    for room, setting in (2**30, None), (300_000, None), (1, None), (1, False), (2**30, True):
        monkeypatch.setattr(logit_model, "allowance", lambda _, room=room: room)
        lm = LogitModel(model, gradient_checkpointing=setting)
        logits = lm.last_logits(SEQUENCES)
        before = list(map(len, calls))
        logits.sum().backward()
        runs.append([len(each) - count for each, count in zip(calls, before, strict=True)])
    assert runs[0] == runs[3] == [0] * 6 and runs[2] == runs[4] == [1] * 6
    assert runs[1] == sorted(runs[1]) and 0 < sum(runs[1]) < 6
    assert not any("forward" in vars(layer) for layer in model.model.layers)


@pytest.mark.filterwarnings("ignore:.*gradient_checkpointing_enable:FutureWarning")
@pytest.mark.parametrize("reentrant", [False, True])
def test_a_refresh_follows_the_models_own_checkpointing(tmp_path, reentrant):
    model = tiny_model(attention_dropout=0.5).train()
    config = {"enabled": True, "families": {"swap": str(write_twins(tmp_path / "swap.jsonl", 2))}}

    def refresh():
        cmr = CommonModeRejection(model, tiny_tokenizer(), config)
        cmr.refresh()
        cmr.correct()
        calls = calls_of(model.model.layers[0].self_attn.q_proj)
        cmr.refresh()
        return cmr.directions.vectors, len(calls)

    plain, passes = refresh()
    model.gradient_checkpointing_enable({"use_reentrant": reentrant})
    checkpointed, runs = refresh()
    assert runs == 2 * passes
    torch.testing.assert_close(checkpointed, plain)


def test_a_refresh_follows_the_trainers_bf16_and_checkpointing(tmp_path):
    config = {"enabled": True, "families": {"swap": str(write_twins(tmp_path / "swap.jsonl", 2))}}
    model, callback = tiny_model(), CmrCallback(config)
    exact = CommonModeRejection(tiny_model(), tiny_tokenizer(), config)
    exact.refresh()
    options = {"bf16": True, "gradient_checkpointing": True, "use_cpu": DEVICE == "cpu"}
    args = TrainingArguments(tmp_path, max_steps=1, save_strategy="no", **options)
    rows = [{"input_ids": [1, 2, 3], "labels": [1, 2, 3]}]
    calls = calls_of(model.model.layers[0].self_attn.q_proj)
    try:
        Trainer(
            model, args, train_dataset=rows, processing_class=tiny_tokenizer(), callbacks=[callback]
        ).train()
    finally:
        AcceleratorState._reset_state(reset_partial_state=True)  # or later Trainers get its bf16
    # The refresh's pass and the Trainer's each ran twice. The probes for trees were in fp32.
    assert calls.count(torch.bfloat16) == 4 and callback.cmr._lm.tree_limit
    assert cosine(callback.cmr.directions.vectors[0], exact.directions.vectors[0]) > 0.99


def test_a_refresh_keeps_one_passs_activations_at_a_time(monkeypatch):
    monkeypatch.setattr(LogitModel, "batch_tokens", 1)
    model, events = model_of("qwen3_5_text"), []
    lm = LogitModel(model)
    assert not lm.tree_limit
    model.lm_head.register_forward_hook(lambda *_: events.append("forward"))
    model.lm_head.weight.register_hook(lambda _: events.append("backward"))
    direction(lm)
    assert events == ["forward", "backward"] * len(SEQUENCES)


@pytest.mark.parametrize("architecture", ["gemma2", "qwen3_5_text"])
def test_a_loss_takes_its_logits_in_bounded_parts(architecture, monkeypatch):
    model, other, sizes = model_of(architecture), model_of("llama"), []
    examples = [
        WeightedCompletion(each[:2], each[2:], at - 3.0)
        for at, each in enumerate([*SEQUENCES, SEQUENCES[0]])
    ]
    total = sum(len(each.completion) for each in examples)
    for prompt, completion, weight in examples:
        own, theirs = (
            plain_logits(each, prompt + completion)[1:-1].log_softmax(-1) for each in (model, other)
        )
        likelihood = own[range(len(completion)), completion].sum()
        ((0.3 * (own.exp() * (own - theirs)).sum() - weight * likelihood) / total).backward()
    expected = gradient(model)

    lm, reference = LogitModel(model), LogitModel(other)
    monkeypatch.setattr(trainers, "allowance", lambda _: 7 * 6 * 4 * lm.vocabulary)
    model.lm_head.register_forward_hook(
        lambda _, __, logits: sizes.append(logits.shape[1] * logits.requires_grad)
    )
    trainers.backward(lm, examples, [trainers.Divergence("kl", 0.3, reference.logits_at)])
    assert max(sizes) == 7 < max(len(each.completion) for each in examples)
    assert (gradient(model) - expected).norm() < 1e-4 * expected.norm()


def test_an_anchor_under_autocast_has_its_own_weights(tmp_path):
    student = Student(ModelSource(str(save_tiny(tmp_path)), None), DEVICE, None, None)
    lm, start = student.logit_model(LmTraining(bf16=True)), student.copy()
    first = lm.last_logits(SEQUENCES).detach()
    student.assign({name: 1.5 * weights for name, weights in start.items()})
    assert (lm.last_logits(SEQUENCES) - first).abs().max() > 1
    with torch.no_grad(), student.with_weights(start):
        torch.testing.assert_close(lm.last_logits(SEQUENCES), first, atol=0.1, rtol=0)


@pytest.mark.parametrize(("layers", "rank"), [(None, None), (1, None), (None, 2)])
def test_a_hybrid_checkpoint_with_a_vision_tower_trains_in_bf16(tmp_path, layers, rank):
    vision = {"depth": 2, "hidden_size": 8, "intermediate_size": 8, "num_heads": 1}
    text = model_of("qwen3_5_text").config.to_dict()
    config = AutoConfig.for_model("qwen3_5", text_config=text, vision_config=vision)
    AutoModelForImageTextToText.from_config(config).bfloat16().save_pretrained(tmp_path)
    student = Student(ModelSource(str(tmp_path), None), DEVICE, layers, rank)
    training = LmTraining(bf16=True, gradient_checkpointing=True, lr=1e-2)
    lm, optimiser = student.logit_model(training), StudentOptimiser(student, training, 3)
    [[completion]] = Sampler(lm, (), 4, 1.0).sample([(1, 2)], 1, np.random.default_rng(0))
    examples = [WeightedCompletion((1, 2), completion, 1.0)]
    losses = [
        optimiser.step(at, lambda: trainers.backward(lm, examples))["loss"] for at in range(3)
    ]
    assert losses[2] < losses[0] and lm.was_autocast
    assert {each.dtype for each in student.model.parameters()} == {torch.float32}


def test_bf16_needs_new_results_and_checkpointing_does_not(tmp_path):
    def identities(training):
        study = load_cmr(tmp_path, {"task.training": training})
        profile = study.profiles[0]
        return Fingerprinter()(profile).digests, study.stages_for(profile)[0].id

    usual = identities({})
    assert identities({"gradient_checkpointing": True}) == identities({"bf16": False}) == usual
    assert all(new != old for new, old in zip(identities({"bf16": True}), usual, strict=True))


def test_the_estimate_of_memory_follows_the_settings(tmp_path):
    def mib(**training):
        settings = load_cmr(tmp_path, {"task.training": training}).arms[0].settings
        return resources(settings, lambda _: CONFIG).memory_mib

    assert mib(gradient_checkpointing=True) < mib() < mib(gradient_checkpointing=False)
    assert mib() < mib(bf16=True)
    assert mib(max_new_tokens=4000) < mib() + 1024


def test_a_hybrid_models_size_follows_from_its_config():
    with torch.device("meta"):
        config = AutoConfig.for_model("qwen3_5_text")
        parameters = AutoModelForCausalLM.from_config(config).num_parameters()
    assert ModelSize.of(config.to_dict()).total == pytest.approx(parameters, rel=0.03)


def test_running_out_of_memory_names_the_fixes(monkeypatch):
    def load(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(kind, "_LoadedProfile", load)
    with pytest.raises(InputError, match=r"ran out of memory.*training\.lora_rank"):
        kind.run(None, None)
