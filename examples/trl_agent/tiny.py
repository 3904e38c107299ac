"""Makes a tiny model for train.py, with Qwen3's chat template. Nothing is downloaded.

    python tiny.py FOLDER [SEED]

A short SFT teaches it the format. Like a real model before RL, it often decides wrongly, and it
chooses its unit at random.
"""

import random
import re
import sys
from pathlib import Path

import torch
import weather
from datasets import Dataset
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast, Qwen3Config, Qwen3ForCausalLM, set_seed
from trl import SFTConfig, SFTTrainer
from trl.chat_template_utils import qwen3_chat_template

STEPS, BATCH = 120, 16
RIGHT = 0.7  # the share of decisions that are right
PHRASES = (
    *("<think>", "</think>", "<tool_call>", "</tool_call>", "<tool_response>", "</tool_response>"),
    *('\n{"name": "temperature", "arguments": {"city": "', '", "unit": "', '"}}\n'),
    *("How warm is it in ", "How do you spell ", " and ", "celsius", "fahrenheit", "Done."),
    *("user\n", "assistant\n", "\n\n", *weather.CITIES),
)


def make_tokenizer() -> PreTrainedTokenizerFast:
    """Bytes, and one token for each phrase and for the whole system message: chats are short."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    backend = Tokenizer(models.BPE({byte: index for index, byte in enumerate(alphabet)}, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    backend.add_special_tokens(["<|endoftext|>", "<|im_start|>", "<|im_end|>"])
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=backend,
        eos_token="<|im_end|>",
        pad_token="<|endoftext|>",
        chat_template=qwen3_chat_template,
    )
    text = tokenizer.apply_chat_template([weather.question()], tools=weather.TOOLS, tokenize=False)
    tokenizer.add_tokens([*re.findall(r"(?s)system\n.*?(?=<\|im_end\|>)", text), *PHRASES])
    return tokenizer


def chat(rng: random.Random) -> list[dict]:
    cities = rng.sample(weather.CITIES, rng.choice([1, 2]))
    ask, needed = rng.choice([(weather.question, len(cities))] * 3 + [(weather.spelling, 0)])
    messages = [ask(*cities)]
    for made, city in enumerate((cities[0], cities[-1])):
        if (made < needed) != (rng.random() < RIGHT):
            break
        messages += weather.lookup(city, rng.choice(["celsius", "fahrenheit"]))
    return [*messages, {"role": "assistant", "content": "Done."}]


def main(folder: str | Path, seed: int = 0) -> None:
    set_seed(seed)
    tokenizer, rng = make_tokenizer(), random.Random(seed)
    config = Qwen3Config(
        vocab_size=len(tokenizer),
        hidden_size=64,
        intermediate_size=128,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=4,
        head_dim=16,
        initializer_range=0.1,
        tie_word_embeddings=True,
        eos_token_id=tokenizer.eos_token_id,
        pad_token_id=tokenizer.pad_token_id,
    )
    row = {"tools": weather.TOOLS, "chat_template_kwargs": {"enable_thinking": False}}
    trainer = SFTTrainer(
        Qwen3ForCausalLM(config),
        processing_class=tokenizer,
        train_dataset=Dataset.from_list([row | {"messages": chat(rng)} for _ in range(640)]),
        args=SFTConfig(
            str(folder),
            assistant_only_loss=True,
            max_steps=STEPS,
            per_device_train_batch_size=BATCH,
            learning_rate=5e-3,
            warmup_steps=10,
            seed=seed,
            pad_to_multiple_of=None,
            logging_steps=50,
            save_strategy="no",
            use_cpu=not torch.cuda.is_available(),
            bf16=False,
        ),
    )
    trainer.train()
    trainer.save_model()


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
