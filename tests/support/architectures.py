"""Tiny random models of many architectures, and transformers' plain forward pass."""

import numpy as np
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from .tiny_lm import DEVICE

SIZES = {"vocab_size": 40, "hidden_size": 16, "num_hidden_layers": 2, "initializer_range": 0.3}
HEADS = {"num_attention_heads": 2, "num_key_value_heads": 2, "intermediate_size": 32}
WIDE = HEADS | {"head_dim": 8}
LOCAL = {"sliding_window": 6, "layer_types": ["sliding_attention", "full_attention"]}
ATTENTION = {
    "llama": HEADS,
    "qwen3": WIDE,
    "mistral": HEADS | {"sliding_window": 18},
    "gemma2": WIDE | {"final_logit_softcapping": 2.0},
    "gemma3_text": WIDE | LOCAL,
    "gpt_oss": WIDE | LOCAL | {"num_local_experts": 4, "num_experts_per_tok": 2},
    "gpt2": {"n_head": 2, "n_positions": 64, "bos_token_id": 0, "eos_token_id": 0},
}
NO_TREES = {
    "bloom": {"n_head": 2},
    "mamba": {"state_size": 4},
    "qwen3_5_text": WIDE
    | {"layer_types": ["linear_attention", "full_attention"]}
    | {f"linear_num_{part}_heads": 2 for part in ("key", "value")}
    | {f"linear_{part}_head_dim": 8 for part in ("key", "value")},
    "lfm2": HEADS | {"layer_types": ["conv", "full_attention"]},
    "nemotron_h": WIDE
    | {"layers_block_type": ["mamba", "attention"], "chunk_size": 8, "n_groups": 1}
    | {"mamba_num_heads": 4, "mamba_head_dim": 8, "ssm_state_size": 4},
    "recurrent_gemma": HEADS | {"block_types": ["recurrent", "attention"]},
}
ARCHITECTURES = ATTENTION | NO_TREES


def model_of(architecture, **changes):
    torch.manual_seed(0)
    config = AutoConfig.for_model(architecture, **SIZES | ARCHITECTURES[architecture] | changes)
    model = AutoModelForCausalLM.from_config(config)
    for name, parameter in model.named_parameters():
        if name.endswith(".bias"):  # zeros would hide padding that leaks
            torch.nn.init.normal_(parameter, std=0.3)
    return model.to(DEVICE).eval()


def plain_logits(model, sequence):
    return model(torch.tensor([sequence], device=DEVICE), use_cache=False).logits[0]


def related_sequences(count, longest=24):
    rng = np.random.default_rng(0)
    stem = rng.integers(40, size=longest).tolist()
    cuts = rng.integers(1, longest // 2, size=(count, 2))
    return [(*stem[:shared], *rng.integers(40, size=own).tolist()) for shared, own in cuts]


def gradient(model):
    found = torch.cat([p.grad.flatten() for p in model.parameters() if p.grad is not None])
    model.zero_grad()
    return found
