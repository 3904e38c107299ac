"""What the class refuses, and what importing it loads."""

import subprocess
import sys

import pytest
import torch
from studyctl.runtime.cmr.logit_model import LogitModel
from studyctl.spec.errors import InputError
from support.rejection import build, set_weights, two_families, weights
from support.tiny_lm import tiny_model


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"families": {}}, "cmr.families: CMR is enabled, but has no families"),
        ({"families": {"missing": "absent.jsonl"}}, "absent.jsonl"),
        ({"pos_only": ["swop"]}, "cmr.pos_only: unknown family .*Did you mean 'swap'"),
        ({"target": {"swap": 0}}, "cmr.target: does nothing under mode: hold"),
        ({"refresh_evry": 2}, "cmr.refresh_evry: unknown key. Did you mean 'refresh_every'"),
        ({"pairs_per_refresh": 0}, "cmr.pairs_per_refresh: .* greater than or equal to 1"),
        ({"chat_template_kwargs": {"enable_thinking": True}}, "with thinking on"),
        ({"decision_tokens": {"missing": "<call>"}}, "missing:1: .* '<call>' does not tell"),
    ],
)
def test_bad_settings_are_refused_by_key(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        build(two_families(tmp_path) | changes)


def transposed(model):
    head = model.model.layers[0].mlp.up_proj
    head.weight = torch.nn.Parameter(head.weight.detach().T.contiguous().T)
    return model


def as_fsdp2_leaves_it(model):
    from torch.distributed.fsdp import FSDPModule

    layer = model.model.layers[0]
    layer.__class__ = type("FSDPLayer", (FSDPModule, type(layer)), {})
    return model


def as_zero3_leaves_it(model):
    model.model.norm.weight.ds_id = 0
    return model


def on_two_devices(model):
    model.model.norm.to("meta")
    return model


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda model: model.bfloat16(), "embed_tokens.weight is torch.bfloat16.*torch.float32"),
        (lambda model: model.requires_grad_(False), "no parameter of the model requires grad"),
        (transposed, "up_proj.weight is not contiguous"),
        (as_fsdp2_leaves_it, "FSDP or DeepSpeed"),
        (as_zero3_leaves_it, "FSDP or DeepSpeed"),
        (on_two_devices, "one device, but this run has 2"),
    ],
)
def test_models_that_cannot_be_corrected_are_refused(tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        build(two_families(tmp_path), change(tiny_model()))


def test_several_processes_are_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "4")
    with pytest.raises(InputError, match="one process on one device, but this run has 4"):
        build(two_families(tmp_path))


def test_frozen_weights_may_be_bf16_under_fp32_adapters(tmp_path):
    from peft import LoraConfig, get_peft_model

    model = get_peft_model(tiny_model().bfloat16(), LoraConfig(r=2, target_modules="all-linear"))
    _, cmr = build(two_families(tmp_path, pairs_per_refresh=2), model)
    cmr.refresh()
    set_weights(model, weights(model) + 0.01 * cmr.directions.vectors[0])
    metrics = cmr.correct()
    assert abs(metrics["cmr/residual/swap"]) < 1e-5 * metrics["cmr/component/swap"]


def test_a_step_out_of_order_or_a_diverged_one_is_an_error(tmp_path):
    model, cmr = build(two_families(tmp_path, pairs_per_refresh=1))
    with pytest.raises(RuntimeError, match=r"Call refresh\(\)"):
        cmr.correct()
    cmr.refresh()
    set_weights(model, weights(model) * torch.nan)
    with pytest.raises(FloatingPointError, match="The update is not finite"):
        cmr.correct()
    with pytest.raises(FloatingPointError, match="direction is not finite"):
        build(two_families(tmp_path, pairs_per_refresh=1), model)[1].refresh()


def test_the_logit_model_is_told_each_familys_sequences_once(tmp_path):
    model, told = tiny_model(), []
    lm = LogitModel(model)
    lm.expect_reuse = told.append
    _, cmr = build(two_families(tmp_path, pos_only=["missing"]), model, logit_model=lm)
    swap, missing = cmr.families.values()
    assert [told[0][::2], told[0][1::2], *told[1:]] == [swap.pos, swap.neg, missing.pos]


@pytest.mark.slow
def test_importing_loads_no_jax():
    program = (
        "import sys\n"
        "from studyctl.runtime.cmr import CmrCallback, CommonModeRejection\n"
        "assert 'jax' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
