"""How much memory a pass may take, and gradient checkpointing that keeps it within that."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from transformers.modeling_layers import GradientCheckpointingLayer

from ...spec.kinds.cmr.costs import CPU_ALLOWANCE

_GPU_SHARE = 0.4  # of what is free. The rest is for activations and the backward pass.


def allowance(model: Any) -> int:
    """The bytes that a batch of samples or a pass's logits may take. Its activations get half.

    Workers share the host's memory, so on a CPU this does not depend on how much of it is free.
    """
    device = model.get_input_embeddings().weight.device
    if device.type != "cuda":
        return max(CPU_ALLOWANCE, sum(parameter.nbytes for parameter in model.parameters()))
    free, total = torch.cuda.mem_get_info(device)
    permitted = total * torch.cuda.get_per_process_memory_fraction(device)
    ours = min(permitted, free + torch.cuda.memory_reserved(device))
    return max(1, int(_GPU_SHARE * (ours - torch.cuda.memory_allocated(device))))


@contextmanager
def checkpointing(model: nn.Module, keep: float) -> Iterator[None]:
    """Within this, once a forward pass has kept `keep` bytes, its later layers are recomputed.

    So are those that the model itself checkpoints, which transformers does only in training mode,
    with dropout. The gradient is the same either way.
    """
    kept: dict[int, int] = {}  # bytes by address, since several operations may save one tensor

    def save(tensor: Tensor) -> Tensor:
        if not isinstance(tensor if tensor._base is None else tensor._base, nn.Parameter):
            kept[tensor.data_ptr()] = tensor.nbytes
        return tensor.detach()

    def run(layer: Any, forward: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if layer.gradient_checkpointing or sum(kept.values()) >= keep:
            return checkpoint(partial(forward, **kwargs), *args, use_reentrant=False)
        return forward(*args, **kwargs)

    with ExitStack() as stack:
        stack.enter_context(torch.autograd.graph.saved_tensors_hooks(save, lambda tensor: tensor))
        for layer in checkpointable_layers(model):
            stack.enter_context(replaced_forward(layer, partial(run, layer, layer.forward)))
        yield


def checkpointable_layers(model: nn.Module) -> list[nn.Module]:
    return [each for each in model.modules() if isinstance(each, GradientCheckpointingLayer)]


@contextmanager
def replaced_forward(module: nn.Module, forward: Callable[..., Any]) -> Iterator[None]:
    own = vars(module).get("forward")  # accelerate, for one, sets it on the instance
    module.forward = forward
    try:
        yield
    finally:
        del module.forward
        if own:
            module.forward = own
