"""Gradient projection, feedback, and the state that a checkpoint holds."""

import pytest
import torch
from safetensors.torch import load_file, save_file
from studyctl.spec.errors import InputError
from support.rejection import (
    TWINS,
    adamw,
    build,
    commons,
    gradient,
    plain_common,
    set_weights,
    task_loss,
    train,
    trained,
    two_families,
    weights,
)
from support.tiny_lm import tiny_model
from torch.testing import assert_close


def outside_the_span(cmr, vector):
    basis = torch.linalg.qr(cmr.directions.vectors.double().T).Q
    return vector - basis @ (basis.T @ vector)


@pytest.mark.parametrize("project", ["update", "gradient", "both"])
def test_project_chooses_what_loses_its_common_mode(tmp_path, project):
    model, cmr = build(two_families(tmp_path), refinements={"project": project})
    start, optimizer = weights(model), adamw(model)
    cmr.refresh()
    task_loss(model).backward()
    raw = gradient(model)
    cmr.project_gradient()
    assert (raw - outside_the_span(cmr, raw)).norm() > 0.05 * raw.norm()
    expected = raw if project == "update" else outside_the_span(cmr, raw)
    assert_close(gradient(model), expected, rtol=0, atol=1e-6)
    optimizer.step()
    update = weights(model) - start
    metrics = cmr.correct()
    if project == "gradient":
        assert (weights(model) - start).equal(update)
        assert metrics["cmr/residual/swap"] == metrics["cmr/component/swap"] != 0
    else:
        assert_close(weights(model) - start, outside_the_span(cmr, update), rtol=0, atol=3e-7)


def test_with_the_gradient_alone_projected_steering_is_added_to_the_update(tmp_path):
    config = two_families(tmp_path, mode="target", target={"swap": 0.0}, gain=0.01)
    model, cmr = build(config, refinements={"project": "gradient"})
    gap = -commons(model, cmr)[0].item()
    cmr.refresh()
    set_weights(model, stepped := weights(model) * 1.01)
    cmr.correct()
    added = cmr.directions.vectors.double() @ (weights(model) - stepped)
    assert added.tolist() == pytest.approx([0.01 * gap, 0], abs=1e-5)


def test_a_missing_gradient_counts_as_zero_and_an_overflow_is_left_alone(tmp_path):
    model, cmr = build(two_families(tmp_path), refinements={"project": "both"})
    cmr.refresh()
    cmr.project_gradient()
    assert all(parameter.grad is None for parameter in trained(model))
    task_loss(model).backward()
    first = trained(model)[0]
    first.grad.zero_()
    expected, first.grad = outside_the_span(cmr, gradient(model)), None
    cmr.project_gradient()
    assert_close(gradient(model), expected, rtol=0, atol=1e-6)
    first.grad[5, 5] = torch.inf
    overflowed = gradient(model)
    cmr.project_gradient()
    assert gradient(model).equal(overflowed)


def test_feedback_undoes_its_share_of_the_batchs_own_drift_once_and_in_held_families(tmp_path):
    config = two_families(tmp_path, pairs_per_refresh=2, refresh_every=2)
    config |= {"mode": "target", "target": {"missing": -10.0}, "gain": 0.001}
    model, cmr = build(config, refinements={"feedback": 0.5})

    def idle_step():
        """The first-order change of each common margin."""
        before = weights(model)
        cmr.refresh()
        gap = -10 - cmr.correct()["cmr/common/missing"]
        held, steered = (cmr.directions.vectors.double() @ (weights(model) - before)).tolist()
        assert steered == pytest.approx(0.001 * gap, abs=1e-5)
        return held

    assert [idle_step(), idle_step()] == pytest.approx([0, 0], abs=1e-5)
    train(model, None, adamw(model), 2)
    batch = cmr.families["swap"], cmr.sample("swap", 1)
    drift = (plain_common(model, *batch) - plain_common(tiny_model(), *batch)).item()
    assert abs(drift) > 0.1
    assert [idle_step(), idle_step()] == pytest.approx([-0.5 * drift, 0], abs=1e-5)
    initial = {key: len(value) for key, value in cmr.state_dict().items() if "initial" in key}
    assert initial == {"initial/swap": TWINS}


@pytest.mark.parametrize("saved_at", [0, 2, 3])
def test_training_goes_on_exactly_from_a_saved_state(tmp_path, saved_at):
    config = two_families(tmp_path, pairs_per_refresh=2, refresh_every=2)
    config |= {"mode": "target", "target": {"missing": -10.0}}
    keywords = {"refinements": {"project": "both", "feedback": 0.5}, "seed": 3}
    model, cmr = build(config, **keywords)
    optimizer = adamw(model)
    train(model, cmr, optimizer, saved_at)
    save_file(cmr.state_dict(), tmp_path / "state")
    torch.save([model.state_dict(), optimizer.state_dict()], tmp_path / "rest")
    expected = train(model, cmr, optimizer, 3)

    resumed, resumed_cmr = build(config, tiny_model(seed=1), **keywords)
    resumed_optimizer, state = adamw(resumed), load_file(tmp_path / "state")
    assert ("directions" in state) == (saved_at == 3)
    resumed_cmr.load_state_dict(state)
    for part, saved in zip(
        (resumed, resumed_optimizer), torch.load(tmp_path / "rest"), strict=True
    ):
        part.load_state_dict(saved)
    if model.device.type == "cpu":  # a GPU's sums come in no fixed order
        assert train(resumed, resumed_cmr, resumed_optimizer, 3) == expected
        assert weights(resumed).equal(weights(model))
    else:
        train(resumed, resumed_cmr, resumed_optimizer, 3)
        assert_close(weights(resumed), weights(model), rtol=0, atol=1e-4)


def test_the_state_of_other_families_or_parameters_is_refused(tmp_path):
    config = two_families(tmp_path)
    reordered = config | {"families": dict(reversed(config["families"].items()))}
    _, cmr = build(config)
    for _, other in (build(reordered), build(config, tiny_model(layers=1)), build({})):
        with pytest.raises(InputError, match="saved CMR state does not fit"):
            cmr.load_state_dict(other.state_dict())
