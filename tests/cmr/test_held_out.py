"""Held-out twins in the library: their figures, their start, and what is refused."""

import hashlib
import json

import numpy as np
import pytest
import torch
from peft import LoraConfig, get_peft_model
from safetensors.torch import load, save
from scipy.special import expit
from scipy.stats import mannwhitneyu, sem
from studyctl.spec.errors import InputError
from support.rejection import adamw, build, train, trained, weights
from support.tiny_lm import DEVICE, tiny_model, tiny_tokenizer, twin, write_twins
from support.tool_calls import write_rows
from torch.testing import assert_close

pytestmark = pytest.mark.slow

DRIFT = "cmr/held_out/drift/swap"


@pytest.fixture
def config(tmp_path):
    return {"enabled": True, "families": {"swap": str(write_twins(tmp_path / "swap", 4))}}


@pytest.fixture
def held_out(tmp_path):
    return {"swap": write_twins(tmp_path / "held-out", 5, start=4)}


@torch.no_grad()
def plain_margins(model):
    """The pos and the neg margins of `held_out`, from transformers alone."""
    tokenizer, found = tiny_tokenizer(), []
    for name in ("pos", "neg"):
        for side in (twin(index)[name] for index in range(4, 9)):
            inputs = tokenizer.apply_chat_template(
                side["messages"], side["tools"], add_generation_prompt=True, return_tensors="pt"
            )
            chances = model(**inputs.to(DEVICE)).logits[0, -1].double().softmax(0)
            found.append(chances[tokenizer.convert_tokens_to_ids("<tool_call>")].logit().item())
    return np.reshape(found, (2, -1))


@pytest.mark.parametrize("enabled", [True, False])
def test_the_figures_are_those_of_plain_passes(config, held_out, enabled):
    model, cmr = build(config | {"enabled": enabled}, held_out=held_out, measure_every=2)
    start = plain_margins(model)
    history = train(model, cmr, adamw(model), 4)
    pos, neg = plain_margins(model)
    drifts = pos + neg - start.sum(0)
    aucs = [mannwhitneyu(*sides).statistic / 25 for sides in (start, (pos, neg))]
    expected = {
        "drift": drifts.mean(),
        "drift_error": sem(drifts),
        "common": (pos + neg).mean(),
        "differential": (pos - neg).mean(),
        "needed": expit(pos).mean(),
        "hallucinated": expit(neg).mean(),
        "auc": aucs[1],
        "auc_change": aucs[1] - aucs[0],
    }
    expected = {f"cmr/held_out/{name}/swap": value for name, value in expected.items()}
    assert cmr.measure() == pytest.approx(expected, abs=1e-4)
    assert [DRIFT in step for step in history] == [False, True, False, True]
    assert history[-1][DRIFT] == pytest.approx(drifts.mean(), abs=1e-4)
    aim = "to be held on 4 twins" if enabled else "not held"
    assert cmr.summary().startswith(
        f"swap: the decision '<tool_call>', {aim}\n  5 held-out twins: drift {drifts.mean():+.2f} "
    )


def test_measuring_ignores_dropout_and_autocast_and_leaves_training_alone(config, held_out):
    def run(**keywords):
        model, cmr = build(config, tiny_model(attention_dropout=0.3).train(), **keywords)
        with torch.autocast(DEVICE, torch.bfloat16):
            assert cmr.measure().get(DRIFT, 0) == pytest.approx(0, abs=1e-5)
        torch.manual_seed(0)
        train(model, cmr, adamw(model), 2)
        return weights(model)

    measured = run(held_out=held_out, measure_every=1)
    assert_close(measured, run(), rtol=0, atol=1e-4 * measured.is_cuda)


def test_a_family_without_negative_sides_or_without_a_measurement_says_so(tmp_path, config):
    families = config["families"] | {"stop": str(write_twins(tmp_path / "stop", 2, "stop"))}
    _, cmr = build(
        config | {"families": families, "pos_only": ["stop"]},
        held_out={"stop": write_twins(tmp_path / "alone", 1, "stop", start=2, neg=False)},
    )
    assert {key.split("/")[2] for key in cmr.measure()} == {"drift", "common", "needed"}
    assert "stop: the decision '<|im_end|>'" in cmr.summary()
    assert "4 twins\n  no held-out twins, so its drift is unknown" in cmr.summary()


def test_a_leak_through_lora_shows_in_the_drift_alone_and_feedback_lessens_it(tmp_path):
    """LoRA's direction turns quickly, so a stale one misses part of the common mode."""
    config = {
        "families": {"swap": str(write_twins(tmp_path / "swap", 32))},
        "pairs_per_refresh": 8,
        "refresh_every": 4,
    }
    held_out = {"swap": write_twins(tmp_path / "held-out", 16, start=40)}

    def run(enabled, **refinements):
        torch.manual_seed(0)
        lora = LoraConfig(r=4, lora_alpha=16, target_modules="all-linear")
        model, cmr = build(
            config | {"enabled": enabled},
            get_peft_model(tiny_model().cpu(), lora).to(DEVICE),
            refinements=refinements,
            held_out=held_out,
            measure_every=16,
        )
        return train(model, cmr, adamw(model, 5e-3), 16)

    control, held, mended = run(False), run(True), run(True, feedback=0.5)
    assert all(abs(step["cmr/residual/swap"]) < 1e-5 for step in held)
    assert 0.1 < held[-1][DRIFT] / control[-1][DRIFT] < 0.5
    assert abs(mended[-1][DRIFT]) < 0.75 * held[-1][DRIFT]


@pytest.mark.parametrize("enabled", [True, False])
def test_a_resumed_run_counts_its_drift_from_the_first_start(config, held_out, enabled):
    keywords = {"held_out": held_out, "measure_every": 4}
    model, cmr = build(config | {"enabled": enabled}, **keywords)
    train(model, cmr, adamw(model, 1e-2), 3)
    _, resumed = build(config | {"enabled": enabled}, model, **keywords)
    resumed.load_state_dict(load(save(cmr.state_dict())))
    [fourth] = train(model, resumed, adamw(model), 1)
    assert fourth[DRIFT] == pytest.approx(cmr.measure()[DRIFT], abs=1e-5)


def test_a_start_is_never_paired_with_other_twins(tmp_path, config, held_out):
    model, cmr = build(config, held_out=held_out)
    _, other = build(config, model, held_out={"swap": write_twins(tmp_path / "b", 5, start=9)})
    with pytest.warns(RuntimeWarning, match="no start for these held-out twins of 'swap'"):
        other.load_state_dict(cmr.state_dict())
    assert other.measure()[DRIFT] == pytest.approx(0, abs=1e-5)


def test_a_state_of_the_first_release_loads(config, held_out):
    model, cmr = build(config, held_out=held_out)
    token = tiny_tokenizer().convert_tokens_to_ids("<tool_call>")
    layout = json.dumps([[["swap", 4, token, False]], [it.shape for it in trained(model)]])
    state = {
        "layout": torch.tensor(list(hashlib.sha256(layout.encode()).digest()), dtype=torch.uint8),
        "counters": torch.tensor([3, 0]),
        "gram": torch.ones(1, 1, dtype=torch.float64),
        **{key: torch.zeros(1, dtype=torch.float64) for key in ("anchor", "common", "drift")},
    }
    with pytest.warns(RuntimeWarning, match="no start"):
        cmr.load_state_dict(state)
    train(model, cmr, adamw(model), 1)
    assert cmr.state_dict()["counters"].tolist() == [4, 0]


def test_held_out_twins_that_cannot_show_the_drift_are_refused(tmp_path, config, held_out):
    shared = write_rows(tmp_path / "shared", [twin(7), twin(2, "missing")])
    stops = write_twins(tmp_path / "stops", 2, "stop", start=4)
    for keywords, message in [
        ({"held_out": {"swap": shared}}, r"shared:2 is held out, but also .* at .*swap:3\."),
        ({"held_out": {"other": shared}}, "shared:2 is held out"),
        ({"held_out": {"swap": stops}}, r"decided by '<\|im_end\|>', but .* by '<tool_call>'"),
        ({"held_out": {"swaps": held_out["swap"]}}, "Did you mean 'swap'"),
        ({"held_out": held_out["swap"]}, "a twin file for each family"),
        ({"held_out": {"swap": tmp_path / "absent"}}, "absent"),
        ({"held_out": held_out, "measure_every": 0}, "measure_every: give a whole number"),
    ]:
        with pytest.raises(InputError, match=message):
            build(config, **keywords)
