"""The model that a study trains: which of its parameters move, and how they are stored."""

import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from transformers import AutoModelForCausalLM
from transformers.pytorch_utils import Conv1D

from ....spec.errors import InputError
from ....spec.files import link_or_copy
from ....spec.kinds.cmr.settings import LmTraining
from ...heartbeat import beat
from ...user_code import blame
from ..logit_model import CachingLogitModel, HiddenCache
from ..memory import checkpointable_layers

_TRAINED, _FROZEN = "model-trained.safetensors", "model-frozen.safetensors"
_ADAPTER = "adapter_model.safetensors"

Weights = Mapping[str, Tensor]


class ModelSource(NamedTuple):
    name: str  # on the Hub, or a folder's path
    revision: str | None

    def load(self, loader: Any, **options: Any) -> Any:
        """`loader.from_pretrained`, for one of transformers' Auto classes."""
        with blame(f"Loading {self.name}"):
            return loader.from_pretrained(self.name, revision=self.revision, **options)


def load_model(source: ModelSource, device: str) -> Any:
    # Many checkpoints are bf16, in which most of a correction would be rounded away.
    model = source.load(AutoModelForCausalLM, dtype=torch.float32)
    model.register_forward_pre_hook(lambda *_: beat())
    return model.to(device).eval().requires_grad_(False)


class Student:
    """The model in training: all of it, its top `layers`, or LoRA adapters on those layers."""

    def __init__(
        self, source: ModelSource, device: str, layers: int | None, lora_rank: int | None
    ) -> None:
        self.model = load_model(source, device)
        self._peft_model: Any = None
        self._cache: HiddenCache = {}
        stack = _decoder_layers(self.model) if layers or lora_rank else []
        first = len(stack) - (layers or len(stack))
        self._frozen = stack[:first]
        if lora_rank:
            self._peft_model = _with_lora(self.model, stack[first:], lora_rank, source)
        else:
            for module in stack[first:] or [self.model]:
                module.requires_grad_(True)
        self.trained = {name: p for name, p in self.model.named_parameters() if p.requires_grad}

    def logit_model(self, training: LmTraining) -> CachingLogitModel:
        if training.gradient_checkpointing and not checkpointable_layers(self.model):
            raise InputError(
                f"{type(self.model).__name__} has no layers that transformers can checkpoint. "
                "Remove training.gradient_checkpointing."
            )
        return CachingLogitModel(
            self.model,
            self._frozen,
            self._cache,
            bf16=training.bf16,
            gradient_checkpointing=training.gradient_checkpointing,
        )

    def copy(self) -> dict[str, Tensor]:
        return {name: parameter.detach().clone() for name, parameter in self.trained.items()}

    @torch.no_grad()
    def assign(self, weights: Weights) -> None:
        for name, parameter in self.trained.items():
            parameter.copy_(weights[name])

    @contextmanager
    def with_weights(self, weights: Weights) -> Iterator[None]:
        """Within this, the trained parameters are `weights`: an anchor without a second model."""
        own = {name: parameter.data for name, parameter in self.trained.items()}
        try:
            for name, parameter in self.trained.items():
                parameter.data = weights[name]
            yield
        finally:
            for name, parameter in self.trained.items():
                parameter.data = own[name]

    def load(self, folder: Path) -> None:
        """Restore the trained parameters from a folder that `save` wrote."""
        if self._peft_model:
            from peft import set_peft_model_state_dict

            set_peft_model_state_dict(self._peft_model, load_file(folder / _ADAPTER))
        else:
            self.assign(load_file(folder / _TRAINED))

    def save(self, folder: Path, *, start: Path | None = None) -> None:
        """Write a folder for `from_pretrained`, hard-linking the frozen weights from `start`."""
        if self._peft_model:
            self._peft_model.save_pretrained(str(folder), save_embedding_layers=False)
        else:
            self._save_shards(folder, start)
        # safetensors writes for the owner alone, whatever the umask.
        for file in folder.glob("*.safetensors"):
            if file.stat().st_nlink == 1:  # a link has the start's mode, and may be another user's
                shutil.copymode(next(folder.glob("*config.json")), file)

    def _save_shards(self, folder: Path, start: Path | None) -> None:
        state = self.model.state_dict(keep_vars=True)
        once = {id(tensor): name for name, tensor in reversed(state.items())}  # tied weights
        shards = {name: _TRAINED if name in self.trained else _FROZEN for name in once.values()}
        for shard in set(shards.values()):
            if shard == _FROZEN and start:
                link_or_copy(start / shard, folder / shard)
            else:
                held = {n: state[n].detach().contiguous() for n in shards if shards[n] == shard}
                save_file(held, folder / shard, metadata={"format": "pt"})
        index = json.dumps({"metadata": {}, "weight_map": shards}, indent=2, sort_keys=True)
        (folder / "model.safetensors.index.json").write_text(index)
        self.model.config.save_pretrained(folder)
        self.model.generation_config.to_json_file(folder / "generation_config.json")


def _decoder_layers(model: Any) -> list[nn.Module]:
    depth = model.config.get_text_config().num_hidden_layers
    stacks = [m for m in model.modules() if isinstance(m, nn.ModuleList) and len(m) == depth]
    if not stacks:
        raise InputError(
            f"{type(model).__name__} has no list of {depth} layers to choose from. "
            "Remove training.layers and training.lora_rank to train all of it."
        )
    return list(max(stacks, key=lambda stack: sum(p.numel() for p in stack.parameters())))


def _with_lora(model: Any, layers: list[nn.Module], rank: int, source: ModelSource) -> Any:
    from peft import LoraConfig, get_peft_model

    linear = {m for layer in layers for m in layer.modules() if isinstance(m, nn.Linear | Conv1D)}
    config = LoraConfig(
        task_type="CAUSAL_LM",
        r=rank,
        lora_alpha=rank,
        target_modules=[name for name, module in model.named_modules() if module in linear],
        fan_in_fan_out=any(isinstance(module, Conv1D) for module in linear),
    )
    torch.manual_seed(0)  # every arm and seed starts from the same adapters
    with blame("Adding LoRA adapters"):
        return get_peft_model(model, config, revision=source.revision).eval()
