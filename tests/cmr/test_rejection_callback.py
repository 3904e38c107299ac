"""The callback in a real Trainer, and the manual's examples."""

import shutil
import signal
import time
from statistics import fmean

import pytest
import torch
from studyctl.runtime.cmr import CmrCallback
from studyctl.spec.errors import InputError
from support.manual import blocks
from support.rejection import ROWS, adamw, build, train, two_families, weights
from support.tiny_lm import DEVICE, save_tiny, tiny_model, tiny_tokenizer, write_twins
from torch.testing import assert_close
from transformers import Trainer, TrainerCallback, TrainingArguments

pytestmark = pytest.mark.slow

DATASET = [{"input_ids": row, "labels": row} for row in ROWS.tolist()]
DRIFT = "cmr/held_out/drift/swap"
REFINED = {"project": "both", "feedback": 0.5}


def trainer_for(folder, *callbacks, model=None, optimizer=None, dataset=DATASET, **changes):
    """Each step sees the whole data set, in two batches."""
    settings = {
        "max_steps": 4,
        "per_device_train_batch_size": 2,
        "gradient_accumulation_steps": 2,
        "learning_rate": 1e-3,
        "lr_scheduler_type": "constant",
        "max_grad_norm": 0.5,
        "logging_steps": 2,
        "save_strategy": "no",
        "disable_tqdm": True,
        "use_cpu": DEVICE == "cpu",
        "seed": 7,
    }
    return Trainer(
        tiny_model() if model is None else model,
        TrainingArguments(str(folder), **settings | changes),
        train_dataset=dataset,
        processing_class=tiny_tokenizer(),
        callbacks=list(callbacks),
        optimizers=(optimizer, None),
    )


@pytest.fixture
def config(tmp_path):
    return two_families(tmp_path, pairs_per_refresh=2, refresh_every=2)


@pytest.fixture
def held_out(tmp_path):
    return {"swap": write_twins(tmp_path / "held-out", 3, start=4)}


@pytest.mark.parametrize("project", ["update", "gradient", "both"])
def test_a_trainer_takes_the_steps_of_the_plain_loop(tmp_path, config, project):
    def sgd(model):  # unlike Adam, it shows whether clipping came before the projection
        return torch.optim.SGD(model.parameters(), 0.05, momentum=0.9)

    refinements = {"project": project, "feedback": 0.5}
    plain, cmr = build(config, refinements=refinements, seed=7)
    history = train(plain, cmr, sgd(plain), 4, max_norm=0.5)

    model, callback = tiny_model(), CmrCallback(config, refinements=refinements)
    trainer = trainer_for(tmp_path, callback, model=model, optimizer=sgd(model))
    trainer.train()
    assert_close(weights(model), weights(plain), rtol=0, atol=2e-6)
    assert trainer.args.max_grad_norm == 0.5
    for logged, steps in zip(trainer.state.log_history, (history[:2], history[2:]), strict=False):
        assert logged["grad_norm"] > 0.5
        for key in steps[0]:
            assert logged[key] == pytest.approx(fmean(it[key] for it in steps), rel=1e-4, abs=1e-6)


@pytest.mark.filterwarnings("ignore:`gradient_checkpointing` is deprecated")
def test_add_to_brings_the_metrics_to_earlier_loggers(tmp_path, config):
    class Logger(TrainerCallback):
        def on_log(self, *_, logs, **__):
            seen.append("cmr/common/swap" in logs)

    seen = []
    trainer = trainer_for(tmp_path, Logger(), max_steps=2, gradient_checkpointing=True)
    CmrCallback(config).add_to(trainer)
    trainer.train()
    assert seen == [True, False]  # the last log is the run's summary


def test_a_disabled_callback_changes_nothing(tmp_path):
    plain = trainer_for(tmp_path, max_steps=2)
    disabled = trainer_for(tmp_path, CmrCallback({}, refinements=REFINED), max_steps=2)
    for trainer in (plain, disabled):
        trainer.train()
    assert_close(weights(disabled.model), weights(plain.model), rtol=0, atol=1e-5 * ROWS.is_cuda)


def test_training_resumes_from_a_checkpoint_exactly(tmp_path, config):
    def run(folder, checkpoint=None, **keywords):
        callback = CmrCallback(config, refinements=REFINED, **keywords)
        trainer = trainer_for(tmp_path / folder, callback, max_steps=5, **saving)
        trainer.train(resume_from_checkpoint=checkpoint and str(checkpoint))
        return weights(trainer.model)

    saving = {"save_strategy": "steps", "save_steps": 3}
    whole, checkpoint = run("first"), tmp_path / "first/checkpoint-3"
    assert_close(run("first", checkpoint), whole, rtol=0, atol=1e-4 * ROWS.is_cuda)
    moved = shutil.move(checkpoint, tmp_path / "moved")
    with pytest.raises(InputError, match=r"cannot read CMR's state.*resume_from"):
        run("second", moved)
    assert_close(run("second", moved, resume_from=moved), whole, rtol=0, atol=1e-4 * ROWS.is_cuda)


@pytest.mark.parametrize(
    ("event", "add_to"),
    [
        ("on_step_end", True),  # saved as the next step begins, after CMR's refresh
        ("on_step_end", False),  # there too, but before the refresh
        ("on_substep_end", True),  # the signal comes within a step, after dropout has drawn
    ],
)
def test_a_checkpoint_made_on_sigterm_resumes_exactly(tmp_path, config, held_out, event, add_to):
    class Terminate(TrainerCallback):
        pass

    def terminate(self, args, state, *_, **__):
        if state.global_step == (2 if event == "on_step_end" else 1):
            [manager] = [it.jit_manager for it in self.callbacks if hasattr(it, "jit_manager")]
            manager.kill_wait = 0
            signal.raise_signal(signal.SIGTERM)
            while not manager.is_checkpoint_requested:  # another thread sets it
                time.sleep(0.001)

    def run(folder, *others, resume=None):
        callback = CmrCallback(config, refinements=REFINED, held_out=held_out)
        trainer = trainer_for(
            tmp_path / folder,
            *([] if add_to else [callback]),
            *others,
            model=tiny_model(attention_dropout=0.2),
            dataset=DATASET * 4,
            enable_jit_checkpoint=True,
        )
        if add_to:
            callback.add_to(trainer)
        Terminate.callbacks = trainer.callback_handler.callbacks
        trainer.train(resume_from_checkpoint=resume)
        return weights(trainer.model), trainer.state.log_history[-1][DRIFT]

    setattr(Terminate, event, terminate)
    whole, drift = run("whole")
    run("cut", Terminate())
    [checkpoint] = (tmp_path / "cut").iterdir()
    assert checkpoint.name == "checkpoint-2"
    assert torch.load(checkpoint / "training_args.bin", weights_only=False).max_grad_norm == 0.5
    resumed, resumed_drift = run("cut", resume=True)
    assert_close(resumed, whole, rtol=0, atol=1e-4 * ROWS.is_cuda)
    assert resumed_drift == pytest.approx(drift, abs=1e-2 * ROWS.is_cuda)


def test_a_control_run_logs_its_drift_on_time_in_fp32_and_across_a_resume(tmp_path, held_out):
    def run(resume=None):
        callback = CmrCallback({}, held_out=held_out, measure_every=2)
        changes = {"max_steps": 5, "logging_steps": 3, "save_strategy": "steps", "save_steps": 3}
        trainer = trainer_for(tmp_path, callback, bf16=True, **changes)
        trainer.train(resume_from_checkpoint=resume and str(resume))
        return trainer, {
            log["step"]: log[DRIFT] for log in trainer.state.log_history if DRIFT in log
        }

    trainer, drifts = run()
    assert list(drifts) == [2, 4, 5]
    model, plain = build({}, held_out=held_out)
    model.load_state_dict(trainer.model.state_dict())
    assert drifts[5] == pytest.approx(plain.measure()[DRIFT], abs=1e-4)
    assert drifts[5] > 0.5

    checkpoint = tmp_path / "checkpoint-3"
    assert run(checkpoint)[1] == pytest.approx(drifts, abs=0.05 * ROWS.is_cuda)
    (checkpoint / "cmr_state.safetensors").unlink()
    with pytest.warns(RuntimeWarning, match="no start for these held-out twins"):
        run(checkpoint)


@pytest.mark.parametrize("event", ["on_substep_end", "on_step_end"])
def test_a_cast_during_training_is_named(tmp_path, config, event):
    cast = type(
        "Cast", (TrainerCallback,), {event: lambda *_, model, **__: model.bfloat16() and None}
    )
    with pytest.raises(InputError, match=r"was cast to torch\.bfloat16 after CMR started"):
        trainer_for(tmp_path, CmrCallback(config), cast).train()


def test_bf16_full_eval_is_refused_only_where_it_casts_the_model(tmp_path, config):
    trainer = trainer_for(tmp_path, CmrCallback(config), max_steps=2, bf16_full_eval=True)
    trainer.eval_dataset, trainer.args.eval_on_start = DATASET, True
    trainer.train()
    trainer.evaluate()
    with pytest.raises(InputError, match=r"neither evaluate\(\) nor predict\(\) before train"):
        trainer.train()


def test_clipping_comes_back_after_an_interrupted_step(tmp_path, config):
    class Interrupt(TrainerCallback):
        def on_substep_end(self, *_, **__):
            raise KeyboardInterrupt

    trainer = trainer_for(
        tmp_path, CmrCallback(config, refinements=REFINED), Interrupt, max_steps=1
    )
    with pytest.raises(KeyboardInterrupt):
        trainer.train()
    trainer.remove_callback(Interrupt)
    trainer.train()
    assert trainer.args.max_grad_norm == 0.5


def test_the_correction_is_exact_under_mixed_precision(tmp_path, config):
    model = tiny_model()
    trainer = trainer_for(
        tmp_path, CmrCallback(config), model=model, optimizer=adamw(model), max_steps=2, bf16=True
    )
    trainer.train()
    logged = trainer.state.log_history[0]
    assert abs(logged["cmr/residual/swap"]) < 1e-5 * abs(logged["cmr/component/swap"])


@pytest.mark.parametrize(
    ("setting", "value", "message"),
    [
        ("fsdp", True, "FSDP or DeepSpeed"),
        ("deepspeed", "zero.json", "FSDP or DeepSpeed"),
        ("_n_gpu", 2, "one device, but this run has 2"),
        ("seed", 0, "needs the tokenizer"),
    ],
)
def test_launches_that_cannot_work_are_refused(tmp_path, config, setting, value, message):
    args = TrainingArguments(str(tmp_path), use_cpu=DEVICE == "cpu")
    setattr(args, setting, value)
    with pytest.raises(InputError, match=message):
        CmrCallback(config).on_train_begin(args, None, None, processing_class=None)


@pytest.mark.filterwarnings("ignore:.pin_memory. argument is set")
def test_the_manuals_examples_run(tmp_path, monkeypatch):
    examples = blocks("cmr-library.md")
    monkeypatch.chdir(tmp_path)
    save_tiny("my-model")
    write_twins("twins/swap.jsonl", 2)
    write_twins("twins/swap-held-out.jsonl", 2, start=2)
    write_twins("twins/stop.jsonl", 2, "stop")
    scope = {"batches": [{"input_ids": ROWS.cpu(), "labels": ROWS.cpu()}] * 2, "dataset": DATASET}
    exec("\n".join(examples), scope)
    for metrics in (scope["metrics"], scope["trainer"].state.log_history[0]):
        assert abs(metrics["cmr/residual/swap"]) < 1e-7 < metrics["cmr/u_norm/stop"]
