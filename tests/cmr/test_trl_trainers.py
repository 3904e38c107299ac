"""The callback in TRL's trainers, with real chat templates."""

import pytest
import torch
from datasets import Dataset
from peft import LoraConfig
from studyctl.runtime.cmr import CmrCallback
from studyctl.spec.errors import InputError
from support.templates import FOLDER, template_tokenizer
from support.tiny_lm import DEVICE, tiny_model, tiny_tokenizer, tool, twin, write_twins
from support.tool_calls import write_rows
from transformers import TrainerCallback
from trl import (
    DPOConfig,
    DPOTrainer,
    GRPOConfig,
    GRPOTrainer,
    RLOOConfig,
    RLOOTrainer,
    SFTConfig,
    SFTTrainer,
)

pytestmark = pytest.mark.slow

OFF = {"enable_thinking": False}
SETTINGS = {"use_cpu": DEVICE == "cpu", "bf16": False, "max_steps": 1, "save_strategy": "no"}
PROMPTS = [{"prompt": [{"role": "user", "content": f"Get news {day}"}]} for day in range(4)]
CHATS = [{"messages": [*row["prompt"], {"role": "assistant", "content": "No"}]} for row in PROMPTS]


def weather(city: str) -> str:
    """Get the weather.

    Args:
        city: The city.
    """
    return "fine"


class Started(Exception):
    pass


class StopAtFirstStep(TrainerCallback):
    def on_epoch_begin(self, *_, **__):
        raise Started


def parts(template):
    tokenizer = template_tokenizer(template) if template else tiny_tokenizer()
    model = tiny_model(vocab_size=len(tokenizer), max_position_embeddings=4096)
    return {"model": model, "processing_class": tokenizer}


def sampler(folder, template, *, rloo=False, rows=PROMPTS, keywords=None, **changes):
    trainer, config = (RLOOTrainer, RLOOConfig) if rloo else (GRPOTrainer, GRPOConfig)
    sizes = {"per_device_train_batch_size": 2, "num_generations": 2, "max_completion_length": 3}
    return trainer(
        **parts(template),
        reward_funcs=lambda completions, **_: [float(at % 2) for at in range(len(completions))],
        args=config(str(folder), **SETTINGS | sizes | {"beta": 0.0} | changes),
        train_dataset=Dataset.from_list(rows),
        **keywords or {},
    )


def sft(folder, template, rows=CHATS, lora=None, **changes):
    return SFTTrainer(
        **parts(template),
        args=SFTConfig(str(folder), **SETTINGS | {"pad_to_multiple_of": None} | changes),
        train_dataset=Dataset.from_list(rows),
        peft_config=lora,
    )


def start(trainer, config, **keywords):
    """Train up to the first step. Returns the text of a twin, as CMR reads it."""
    callback = CmrCallback(config, **keywords)
    callback.add_to(trainer)
    trainer.add_callback(StopAtFirstStep)
    with pytest.raises(Started):
        trainer.train()
    return trainer.processing_class.decode(callback.cmr.families["swap"].pos[0])


@pytest.fixture
def config(tmp_path):
    return {"enabled": True, "families": {"swap": str(write_twins(tmp_path / "swap", 2))}}


@pytest.mark.parametrize(
    ("template", "arguments", "rloo"),
    [
        ("qwen3", None, False),
        ("qwen3", {"enable_thinking": True}, True),
        ("qwen3_5_think", None, False),
        ("glm4moe", None, False),
    ],
)
def test_sampling_with_thinking_on_is_refused(tmp_path, config, template, arguments, rloo):
    fix = rf"Set chat_template_kwargs={OFF} in {'RLOO' if rloo else 'GRPO'}Config"
    callback, keywords = CmrCallback(config), {"chat_template_kwargs": arguments, "rloo": rloo}
    listed = sampler(tmp_path, template, keywords={"callbacks": [callback]}, **keywords)
    callback.add_to(added := sampler(tmp_path, template, **keywords))
    for trainer in (listed, added):
        with pytest.raises(InputError, match=f"with thinking on.*{fix}"):
            trainer.train()
        assert trainer.state.global_step == 0


def test_a_control_run_with_thinking_on_is_refused_too(tmp_path, config):
    with pytest.raises(InputError, match="with thinking on"):
        start(sampler(tmp_path, "qwen3"), {}, held_out=config["families"])


@pytest.mark.parametrize(
    ("template", "arguments"), [("qwen3", OFF), ("qwen3_5_nothink", None), ("qwen2_5", None)]
)
def test_a_trainer_that_does_not_think_trains(tmp_path, config, template, arguments):
    trainer = sampler(
        tmp_path,
        template,
        keywords={"callbacks": [CmrCallback(config)]},
        chat_template_kwargs=arguments,
        logging_steps=1,
        learning_rate=1e-3,
    )
    trainer.train()
    logged = trainer.state.log_history[0]
    assert abs(logged["cmr/residual/swap"]) < 1e-6 < logged["grad_norm"]


def test_the_trainers_arguments_are_taken_unless_the_block_contradicts_them(tmp_path, config):
    def trainer():
        return sampler(tmp_path, "llama3_1", chat_template_kwargs={"date_string": "1 May 2030"})

    assert "Today Date: 1 May 2030" in start(trainer(), config)
    with pytest.raises(InputError, match=r"1 May 2030.*but CMR its twins with.*2 May"):
        start(trainer(), config | {"chat_template_kwargs": {"date_string": "2 May"}})


def test_twins_take_the_template_that_grpo_swaps_in_for_tools(tmp_path):
    call = {"type": "function", "function": {"name": "weather", "arguments": {"city": "Oslo"}}}
    after = [
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "name": "weather", "content": "fine"},
    ]
    row = {name: side | {"messages": side["messages"] + after} for name, side in twin(0).items()}
    config = {"enabled": True, "families": {"swap": str(write_rows(tmp_path / "again", [row]))}}
    trainer = sampler(tmp_path, "qwen3", keywords={"tools": [weather]}, chat_template_kwargs=OFF)
    original = trainer.processing_class.chat_template
    # The sampled first turn stays in the context, with the empty thought that Qwen3's own drops.
    assert start(trainer, config).count("<think>\n\n</think>\n\n") == 2
    assert trainer.processing_class.chat_template == original


def test_prompts_that_are_already_text_are_left_to_the_user(tmp_path, config):
    assert start(sampler(tmp_path, "qwen3", rows=[{"prompt": "Get news"}] * 2), config)


def test_twins_take_the_template_of_chat_template_path(tmp_path, config):
    trainer = sft(tmp_path, "qwen2_5", chat_template_path=str(FOLDER / "qwen3.jinja"))
    text = start(trainer, config, tokenizer=template_tokenizer("qwen2_5"))
    assert text.endswith("<think>\n\n</think>\n\n")


def test_rows_must_render_as_the_twins_do(tmp_path, config):
    def rows(*switches):
        return [CHATS[0] | {"chat_template_kwargs": {"enable_thinking": it}} for it in switches]

    assert start(sft(tmp_path, "qwen3"), config)  # its finished chats have no thinking switch
    assert start(sft(tmp_path, "glm4moe", rows(False, False)), config)
    preferred = {"chosen": CHATS[0]["messages"][1:], "rejected": CHATS[0]["messages"][1:]}
    dpo = DPOTrainer(
        **parts("qwen3"),
        ref_model=parts("qwen3")["model"],
        args=DPOConfig(str(tmp_path), **SETTINGS),
        train_dataset=Dataset.from_list(
            [PROMPTS[0] | preferred | {"chat_template_kwargs": {"enable_thinking": True}}]
        ),
    )
    for trainer in (sft(tmp_path, "qwen3", rows(False, True)), sft(tmp_path, "glm4moe"), dpo):
        with pytest.raises(InputError, match=r"thinking on.*Give each row"):
            start(trainer, config)


def test_held_out_twins_in_the_trainers_data_are_refused(tmp_path, config):
    held_out = {"swap": write_twins(tmp_path / "held-out", 2, start=6)}
    side = twin(7)["pos"]  # it offers the tool `weather`
    asked = [*PROMPTS, {"prompt": side["messages"]}]
    chat = {"messages": [*side["messages"], CHATS[0]["messages"][1]], "tools": side["tools"]}
    for trainer in (
        sampler(tmp_path, "qwen2_5", rows=asked, keywords={"tools": [weather]}),
        sft(tmp_path, "qwen2_5", [chat | {"tools": [tool("map")]}] * 4 + [chat]),
    ):
        with pytest.raises(InputError, match=r"held-out:2 is held out.*train_dataset\[4\]"):
            start(trainer, config, held_out=held_out)


def test_trls_casts_are_refused_before_the_first_step(tmp_path, config):
    batching = sampler(tmp_path, None, use_transformers_continuous_batching=True, bf16=True)
    with pytest.raises(InputError, match="use_transformers_continuous_batching, TRL casts"):
        start(batching, config)
    qlora = sft(tmp_path, None, lora=LoraConfig(target_modules=["q_proj"]))
    qlora.model.to(torch.bfloat16).base_model.model.is_quantized = True
    with pytest.raises(InputError, match=r"lora_A.*TRL casts a quantised model's adapters"):
        start(qlora, config)


@pytest.mark.parametrize(("lora", "rate"), [(False, 1e-3), (True, 5e-3)])
def test_sft_on_calls_alone_drifts_unless_it_is_held(tmp_path, lora, rate):
    twins = {"swap": str(write_twins(tmp_path / "swap", 16))}
    held_out = {"swap": write_twins(tmp_path / "held-out", 8, start=16)}
    calling = {"role": "assistant", "content": "<tool_call>news</tool_call>"}
    rows = [row | {"completion": [calling]} for row in PROMPTS]

    def run(enabled):
        torch.manual_seed(0)
        adapters = LoraConfig(r=4, lora_alpha=16, target_modules="all-linear") if lora else None
        trainer = sft(
            tmp_path, None, rows, adapters, max_steps=12, learning_rate=rate, logging_steps=1
        )
        config = {"enabled": enabled, "families": twins, "pairs_per_refresh": 8}
        CmrCallback(config, refinements={"feedback": 0.5}, held_out=held_out).add_to(trainer)
        trainer.train()
        first, *_, last, summary = trainer.state.log_history
        assert last["loss"] < first["loss"] - 0.5
        return summary["cmr/held_out/drift/swap"]

    control = run(False)
    assert control > 1
    assert abs(run(True)) < 0.25 * control
