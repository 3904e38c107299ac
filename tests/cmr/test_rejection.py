"""The published method: directions, holding and steering."""

import math
import random

import pytest
import torch
import yaml
from peft import LoraConfig, get_peft_model
from studyctl.runtime.cmr import directions
from studyctl.runtime.cmr.logit_model import LogitModel
from support.rejection import (
    adamw,
    build,
    commons,
    flat,
    gradient,
    plain_common,
    plain_direction,
    set_weights,
    task_loss,
    train,
    trained,
    two_families,
    weights,
)
from support.tiny_lm import tiny_model, write_twins
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

PUBLISHED = """
cmr:
  enabled: true
  families:                      # twin files, one per format family
    fc: data/twins_fc.jsonl      # {"pos": {"messages": [...], "tools": [...]}, "neg": {...}} per line
    w2c: data/twins_w2c.jsonl
  decision_token: "<tool_call>"  # must be a single token of the student's tokenizer
  pairs_per_refresh: 16          # twins per family per direction estimate
  refresh_every: 1               # steps between direction estimates
  mode: hold                     # or target, with target: {fc: 0.0} and gain: 0.1
"""  # noqa: E501


def top_layer():
    model = tiny_model().requires_grad_(False)
    model.model.layers[-1].requires_grad_(True)
    return model


def lora():
    torch.manual_seed(0)
    config = LoraConfig(r=2, lora_alpha=1, target_modules="all-linear", init_lora_weights=False)
    return get_peft_model(tiny_model(), config)


every_scope = pytest.mark.parametrize("make", [tiny_model, top_layer, lora])


def relative_error(found, expected):
    return float((found - expected).norm() / expected.norm())


@every_scope
def test_directions_match_finite_differences(tmp_path, make):
    model, cmr = build(two_families(tmp_path), make())
    cmr.refresh()
    start, vectors = weights(model), cmr.directions.vectors.double()
    noise = torch.randn(len(start), generator=torch.Generator().manual_seed(0)).to(start)
    for probe in (vectors[0], vectors[1] - vectors[0], noise):
        step, ends = 1e-3 * probe / probe.norm(), []
        for sign in (1, -1):
            set_weights(model, start + sign * step)
            ends.append(commons(model, cmr))
        assert_close((ends[0] - ends[1]) / 2, (vectors @ step).cpu(), rtol=2e-3, atol=2e-6)


@every_scope
def test_no_component_is_left_after_adamw_with_momentum_and_decay(tmp_path, make):
    model, cmr = build(two_families(tmp_path, pairs_per_refresh=2, refresh_every=2), make())
    frozen = [parameter for parameter in model.parameters() if not parameter.requires_grad]
    originals, optimizer = [parameter.clone() for parameter in frozen], adamw(model)
    for _ in range(4):
        cmr.refresh()
        units = torch.nn.functional.normalize(cmr.directions.vectors.double())
        before = weights(model)
        optimizer.zero_grad()
        task_loss(model).backward()
        optimizer.step()
        raw = units @ (weights(model) - before)
        metrics = cmr.correct()
        left = units @ (weights(model) - before)
        assert raw.abs().min() > 1e-4
        assert left.abs().max() < 3e-8
        for row, name in enumerate(cmr.families):
            assert metrics[f"cmr/component/{name}"] == pytest.approx(raw[row].item(), abs=1e-13)
            assert metrics[f"cmr/residual/{name}"] == pytest.approx(left[row].item(), abs=1e-13)
            assert metrics[f"cmr/correction/{name}"] == pytest.approx(raw[row].item(), abs=3e-8)
    assert all(map(torch.equal, frozen, originals))


def test_training_equals_the_method_written_with_a_snapshot_and_orthonormal_directions(tmp_path):
    model, cmr = build(two_families(tmp_path, pairs_per_refresh=3, refresh_every=2))
    plain, start = tiny_model(), weights(model)
    optimizer, plain_optimizer = adamw(model), adamw(plain)
    for step in range(4):
        if step % 2 == 0:
            batches = {name: (it, cmr.sample(name, step // 2)) for name, it in cmr.families.items()}
            common = {name: plain_common(plain, *it).item() for name, it in batches.items()}
            raw = {name: plain_direction(plain, *it) for name, it in batches.items()}
            basis = torch.linalg.qr(torch.stack(list(raw.values()), 1)).Q
        before = weights(plain)
        train(plain, None, plain_optimizer, 1)
        set_weights(plain, weights(plain) - basis @ (basis.T @ (weights(plain) - before)))
        (metrics,) = train(model, cmr, optimizer, 1)
        for name in cmr.families:
            assert metrics[f"cmr/common/{name}"] == pytest.approx(common[name], abs=1e-4)
            assert metrics[f"cmr/u_norm/{name}"] == pytest.approx(raw[name].norm().item(), rel=1e-4)
    assert relative_error(weights(model) - start, weights(plain) - start) < 1e-3


def test_what_drift_remains_is_of_second_order(tmp_path):
    def drift(lr, hold):
        model, cmr = build(two_families(tmp_path))
        start = commons(model, cmr)
        train(model, cmr if hold else None, torch.optim.SGD(model.parameters(), lr), 1)
        return float((commons(model, cmr) - start).norm())

    plain, held = ([drift(lr, hold) for lr in (0.02, 0.01)] for hold in (False, True))
    assert plain[0] / plain[1] == pytest.approx(2, rel=0.05)
    assert held[0] / held[1] == pytest.approx(4, rel=0.05)
    assert held[1] < 0.02 * plain[1]


@pytest.mark.parametrize("steered", [0, 1])
def test_steering_is_within_two_percent_for_families_at_cosine_099(tmp_path, steered):
    files = {name: str(write_twins(tmp_path / name, 2, start=at)) for at, name in enumerate("ab")}
    config = {"enabled": True, "families": files}
    start = commons(*build(config))
    target = {"ab"[steered]: start[steered].item() + 0.1}
    model, cmr = build(config | {"mode": "target", "target": target, "gain": 0.1})
    cmr.refresh()
    cmr.correct()
    assert 0.99 <= torch.cosine_similarity(*cmr.directions.vectors, dim=0) < 0.992
    asked = 0.01 * torch.eye(2, dtype=torch.float64)[steered]
    assert_close(commons(model, cmr) - start, asked, rtol=0, atol=0.02 * 0.01)


def test_a_target_is_reached_under_training_while_the_other_family_is_held(tmp_path):
    start = commons(*build(two_families(tmp_path)))
    target = {"swap": start[0].item() - 0.5}
    model, cmr = build(two_families(tmp_path, mode="target", target=target, gain=0.5))
    train(model, cmr, adamw(model, 3e-4), 8)
    assert (commons(model, cmr) - start).tolist() == pytest.approx([-0.5, 0], abs=0.05)


def test_the_stale_gap_is_reused_between_refreshes(tmp_path):
    start = commons(*build(two_families(tmp_path)))
    target = {"swap": start[0].item() + 0.04}
    config = two_families(tmp_path, mode="target", target=target, gain=0.25, refresh_every=2)
    model, cmr = build(config)
    moved = []
    for _ in range(4):
        cmr.refresh()
        cmr.correct()
        moved.append((commons(model, cmr) - start)[0].item())
    assert moved == pytest.approx([0.01, 0.02, 0.025, 0.03], rel=0.02)


@pytest.mark.parametrize("micro_pairs", [1, 4, 100])
@pytest.mark.parametrize("padded", [False, True])
def test_padding_and_micro_batching_change_nothing(tmp_path, micro_pairs, padded):
    model = tiny_model()
    lm = LogitModel(model)
    if padded:
        lm.tree_limit = 0
    _, cmr = build(two_families(tmp_path, micro_pairs=micro_pairs), model, logit_model=lm)
    cmr.refresh()
    for vector, family in zip(cmr.directions.vectors, cmr.families.values(), strict=True):
        assert len(set(map(len, family.sequences()))) > 1
        assert relative_error(vector, plain_direction(model, family)) < 1e-5


@pytest.mark.filterwarnings("ignore:`gradient_checkpointing_enable` is deprecated")
@pytest.mark.parametrize("reentrant", [False, True])
def test_gradient_checkpointing_and_dropout_change_nothing(tmp_path, reentrant):
    model = tiny_model(attention_dropout=0.5).train()
    model.gradient_checkpointing_enable({"use_reentrant": reentrant})
    _, cmr = build(two_families(tmp_path), model)
    cmr.refresh()
    assert all(module.training for module in model.modules())
    expected = plain_direction(tiny_model(), cmr.families["swap"])
    assert relative_error(cmr.directions.vectors[0], expected) < 1e-5


def test_a_refresh_leaves_gradients_and_global_generators_alone(tmp_path):
    model, cmr = build(two_families(tmp_path, pairs_per_refresh=2))
    task_loss(model).backward()
    before, states = gradient(model), (torch.get_rng_state(), random.getstate())
    with torch.no_grad():
        cmr.refresh()
    assert cmr.directions.vectors.norm(dim=1).min() > 1
    assert gradient(model).equal(before)
    assert torch.get_rng_state().equal(states[0])
    assert random.getstate() == states[1]


def test_disabled_cmr_equals_plain_training_exactly():
    config = {"enabled": False, "families": {"swap": "no such file"}}
    model, cmr = build(config, refinements={"project": "both", "feedback": 0.5})
    plain = tiny_model()
    assert train(model, cmr, adamw(model), 3) == train(plain, None, adamw(plain), 3)
    assert weights(model).equal(weights(plain))
    assert cmr.state_dict() == {}


def test_the_published_block_runs_verbatim(tmp_path):
    write_twins(tmp_path / "data/twins_fc.jsonl", 20)
    write_twins(tmp_path / "data/twins_w2c.jsonl", 20, "missing")
    model, cmr = build(yaml.safe_load(PUBLISHED)["cmr"], base=tmp_path)
    (metrics,) = train(model, cmr, adamw(model), 1)
    names = ("component", "correction", "common", "u_norm", "residual", "left_out")
    assert set(metrics) == {f"cmr/{name}/{family}" for name in names for family in ("fc", "w2c")}
    assert all(map(math.isfinite, metrics.values()))


@pytest.mark.parametrize("neg", [False, True])
def test_a_pos_only_family_after_prefix_calls_is_held_while_the_task_is_learned(tmp_path, neg):
    config = {
        "enabled": True,
        "families": {"cont": str(write_twins(tmp_path / "stop", 3, "stop", neg=neg))},
        "decision_tokens": {"cont": "<|im_end|>"},
        "pos_only": ["cont"],
    }
    (model, cmr), plain = build(config), tiny_model()
    start, first_loss = commons(model, cmr), task_loss(model).item()
    history = train(model, cmr, adamw(model, 5e-4), 10)
    train(plain, None, adamw(plain, 5e-4), 10)
    assert history[0]["cmr/common/cont"] == pytest.approx(start.item(), abs=1e-5)
    assert abs(commons(model, cmr) - start) < 0.1 * abs(commons(plain, cmr) - start)
    assert first_loss - task_loss(model) > 0.9 * (first_loss - task_loss(plain)) > 0.5


def test_twin_sampling_depends_on_both_seeds_the_family_and_the_refresh_alone(tmp_path):
    path = str(write_twins(tmp_path / "twins", 12))

    def sample(names="ab", name="b", refresh=0, config_seed=0, seed=0):
        families = dict.fromkeys(names, path)
        config = {"enabled": True, "families": families, "pairs_per_refresh": 8}
        return tuple(build(config | {"seed": config_seed}, seed=seed)[1].sample(name, refresh))

    first = sample()
    assert len(set(first)) == 8
    assert sample(names="b") == first
    others = [sample(name="a"), sample(refresh=1), sample(config_seed=1), sample(seed=1)]
    assert len({first, *others}) == 5


@pytest.mark.parametrize(("shift", "min_residual"), [(0, 1e-12), (1, 0.3)])
def test_a_dependent_family_is_left_out_with_a_warning(tmp_path, shift, min_residual):
    first = {"a": str(write_twins(tmp_path / "a", 6))}
    both = first | {"b": str(write_twins(tmp_path / "b", 6, start=shift))}
    model, cmr = build({"enabled": True, "families": both, "min_residual": min_residual})
    with pytest.warns(RuntimeWarning, match="family 'b' out .*min_residual"):
        train(model, cmr, adamw(model), 1)
    alone, holding_one = build({"enabled": True, "families": first})
    train(alone, holding_one, adamw(alone), 1)
    assert_close(weights(model), weights(alone), rtol=0, atol=1e-7)


def test_a_zero_direction_is_left_out_with_a_warning(tmp_path):
    model = tiny_model().requires_grad_(False)
    model.unused = torch.nn.Parameter(torch.ones(3, device=model.device))
    _, cmr = build(two_families(tmp_path, mode="target", target={"swap": 3.0}), model)
    with pytest.warns(RuntimeWarning, match="its direction is zero"):
        cmr.refresh()
    set_weights(model, 2 * weights(model))
    metrics = cmr.correct()
    assert model.unused.tolist() == [2, 2, 2]
    assert [metrics.pop(f"cmr/left_out/{name}") for name in cmr.families] == [1, 1]
    assert {value for key, value in metrics.items() if "common" not in key} == {0}


class Allocations(TorchDispatchMode):
    """The size of the largest storage that an operation has made."""

    largest = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        given = {it.untyped_storage().data_ptr() for it in args if isinstance(it, torch.Tensor)}
        if isinstance(result, torch.Tensor) and result.untyped_storage().data_ptr() not in given:
            self.largest = max(self.largest, result.untyped_storage().nbytes())
        return result


def test_one_vector_per_family_is_kept_and_passes_allocate_one_piece(tmp_path, monkeypatch):
    monkeypatch.setattr(directions, "CPU_PIECE", 1000)
    monkeypatch.setattr(directions, "GPU_PIECE", 1000)
    model, cmr = build(two_families(tmp_path), refinements={"project": "both"})
    vectors = cmr.directions.vectors
    assert vectors.nbytes == 2 * 4 * len(weights(model))
    with cmr.directions.collecting(1):
        task_loss(model).backward()
        assert trained(model)[0].grad.data_ptr() == vectors[1].data_ptr()
    cmr.refresh()
    before = weights(model)
    task_loss(model).backward()
    set_weights(model, before - 0.01 * gradient(model))
    with Allocations() as allocations:
        gram, _ = cmr.directions.gram_and_products()
        cmr.project_gradient()
        cmr.correct()
    assert allocations.largest == 3 * 8 * 1000
    assert_close(gram, (vectors.double() @ vectors.double().T).cpu(), rtol=1e-12, atol=0)
    assert (vectors.double() @ (flat(trained(model)) - before)).abs().max() < 1e-6


def test_a_refresh_within_autocast_gives_the_same_directions(tmp_path):
    model, cmr = build(two_families(tmp_path))
    with torch.autocast(model.device.type, torch.bfloat16):
        cmr.refresh()
    for vector, family in zip(cmr.directions.vectors, cmr.families.values(), strict=True):
        assert relative_error(vector, plain_direction(model, family)) < 0.05
