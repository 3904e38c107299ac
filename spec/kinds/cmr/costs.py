"""Rough time and memory of a CMR profile, from its settings and its model's config.json."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ...execution import Resources
from ..kind import ConfigOf
from .settings import CmrSettings, LmTraining

_LIBRARIES_MIB = 900  # torch, transformers and a tokenizer
_FP32 = 4
# On a CPU, the bytes for a pass's logits or a batch of samples, unless the model is larger.
CPU_ALLOWANCE = 768 * 2**20
_PROMPT_TOKENS = 1024  # a guess, since the tokenizer is not loaded
_POSITIONS = 448  # about the most completion tokens in a pass on a CPU, unless one is longer
_KEPT_WIDTHS = 20  # the vectors that a layer keeps of each token for the backward pass


class ModelSize(NamedTuple):
    """Parameter counts of a transformer."""

    width: int
    layers: int
    vocabulary: int
    per_layer: int
    embeddings: int

    @classmethod
    def of(cls, config: Mapping[str, Any]) -> "ModelSize":
        """The size that a config.json gives. Keys that it lacks are taken as in a small model."""
        if isinstance(nested := config.get("text_config"), dict):
            config = {**config, **nested}

        def number(*names: str, default: int) -> int:
            values = (config.get(name) for name in names)
            return next((value for value in values if type(value) is int and value > 0), default)

        width = number("hidden_size", "n_embd", "d_model", default=1024)
        heads = number("num_attention_heads", "n_head", default=1)
        projected = number("head_dim", default=width // heads) * (
            heads + number("num_key_value_heads", default=heads)
        )
        mixer = 2 * width * projected
        if isinstance(kinds := config.get("layer_types"), list) and "linear_attention" in kinds:
            keys, values = (
                number(f"linear_num_{part}_heads", default=1)
                * number(f"linear_{part}_head_dim", default=width)
                for part in ("key", "value")
            )
            share = kinds.count("linear_attention") / len(kinds)
            mixer += round(share * (width * (2 * keys + 3 * values) - mixer))
        inner = number("moe_intermediate_size", "intermediate_size", "ffn_dim", default=3 * width)
        experts = number("num_local_experts", "num_experts", "n_routed_experts", default=1)
        vocabulary = number("vocab_size", default=50_000)
        return cls(
            width=width,
            layers=number("num_hidden_layers", "n_layer", "num_layers", default=24),
            vocabulary=vocabulary,
            per_layer=mixer + 3 * width * inner * experts,
            embeddings=vocabulary * width * (1 if config.get("tie_word_embeddings", True) else 2),
        )

    @property
    def total(self) -> int:
        return self.layers * self.per_layer + self.embeddings

    def trained_layers(self, training: LmTraining) -> int:
        return min(training.layers or self.layers, self.layers)

    def trained(self, training: LmTraining) -> int:
        if training.lora_rank:  # about ten widths go in and ten out of a layer's linear maps
            return self.trained_layers(training) * training.lora_rank * 20 * self.width
        return self.trained_layers(training) * self.per_layer if training.layers else self.total


def resources(settings: CmrSettings, config_of: ConfigOf) -> Resources:
    size, training = ModelSize.of(config_of("model")), settings.training
    loaded = 1.5 * size.total  # with the file that it is read from
    checkpoint = 2 * (3 + len(settings.cmr.families)) * size.trained(training)  # held twice
    on_gpu = settings.device == "cuda"
    numbers = loaded + checkpoint + (0 if on_gpu else _working_numbers(settings, size, config_of))
    return Resources(
        memory_mib=_LIBRARIES_MIB + round(numbers * _FP32 / 2**20), gpus=int(on_gpu), threaded=True
    )


def _working_numbers(settings: CmrSettings, size: ModelSize, config_of: ConfigOf) -> int:
    """What training keeps on the device beside the model."""
    training = settings.training
    # Gradients, Adam's two moments, the start's weights, and a direction for each family.
    vectors = (4 + len(settings.cmr.families)) * size.trained(training)
    teacher = size.total if settings.teacher_arm else 0
    if isinstance(settings.teacher, str):
        teacher = ModelSize.of(config_of("learner.teacher")).total
    halved = (size.total + teacher) // 2 if training.bf16 else 0  # autocast's copies of weights
    allowance = max(CPU_ALLOWANCE // _FP32, size.total)
    of_a_layer = (_PROMPT_TOKENS + training.max_new_tokens) * _KEPT_WIDTHS * size.width
    activations = of_a_layer * size.trained_layers(training)
    if training.gradient_checkpointing is not False:  # the layer being recomputed, and those kept
        kept = activations // _KEPT_WIDTHS if training.gradient_checkpointing else allowance // 2
        activations = min(activations, of_a_layer + kept)
    copies = logit_copies(bool(settings.teacher) + bool(training.kl))
    logits = min(allowance, max(_POSITIONS, training.max_new_tokens) * copies * size.vocabulary)
    return vectors + teacher + halved + activations + logits


def logit_copies(divergences: int) -> int:
    """How many times a loss holds each position's logits at its peak."""
    return 3 + 3 * divergences


def rough_seconds(settings: CmrSettings, steps: int) -> float:
    """A profile's rough duration, for a model of some 100 million parameters."""
    training = settings.training
    sampled = training.prompts_per_step * training.samples_per_prompt * training.max_new_tokens
    return 30 + steps * sampled / (5_000 if settings.device == "cuda" else 100)
