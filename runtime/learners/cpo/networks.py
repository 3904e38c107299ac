"""CPO's torch networks. The learner's state holds each one's parameters as a flat NumPy vector."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd import grad
from torch.nn.functional import linear
from torch.optim.adam import adam

from ...heartbeat import beat
from ...networks.modules import DenseWeights

# A network's `parameters`, with Adam's `first_moment`, `second_moment` and `count`.
AdamState = dict[str, np.ndarray]


class Network(nn.Module):
    """The torch twin of the Flax `Mlp`. Its parameters share their memory with `vector`."""

    def __init__(self, widths: Sequence[int], vector: np.ndarray) -> None:
        super().__init__()
        self.widths, self.vector = widths, torch.from_numpy(vector)
        # One flat parameter, since the trust-region step works on whole gradients.
        self.flat = nn.Parameter(self.vector)

    def forward(self, x: Tensor) -> Tensor:
        *hidden, last = _layers(self.widths, self.flat)
        for kernel, bias in hidden:
            x = linear(x, kernel, bias).tanh()
        return linear(x, *last)

    def gradient(self, scalar: Tensor, create_graph: bool = False) -> Tensor:
        """The gradient in the layout of `vector`. The graph stays, for further gradients."""
        return grad(scalar, self.flat, retain_graph=True, create_graph=create_graph)[0]

    def fit(self, loss: Callable[[], Tensor], state: AdamState, lr: float, steps: int) -> None:
        """Take Adam steps on `loss`. This changes `vector` and the moments in place."""
        names = ("first_moment", "second_moment", "count")
        first, second, count = ([torch.from_numpy(state[name])] for name in names)
        for _ in range(steps):
            beat()
            # torch.optim.Adam would import torch's compiler, which slows every worker's start.
            adam(
                [self.vector], [self.gradient(loss())], first, second, [], count, fused=True, lr=lr,
                beta1=0.9, beta2=0.999, eps=1e-8, weight_decay=0.0, amsgrad=False, maximize=False,
            )  # fmt: skip


def adam_state(parameters: np.ndarray) -> AdamState:
    moments = {name: np.zeros_like(parameters) for name in ("first_moment", "second_moment")}
    return {"parameters": parameters, **moments, "count": np.zeros((), np.float32)}


def flatten(weights: DenseWeights) -> np.ndarray:
    """Flax's weights as torch's vector: each layer's kernel as [output, input], then its bias."""
    layers = (weights[f"Dense_{number}"] for number in range(len(weights)))
    return np.concatenate([each[part].T.ravel() for each in layers for part in ("kernel", "bias")])


def unflatten(widths: Sequence[int], vector: np.ndarray) -> DenseWeights:
    """The inverse of `flatten`, as copies."""
    return {
        f"Dense_{number}": {"kernel": kernel.numpy().T.copy(), "bias": bias.numpy()}
        for number, (kernel, bias) in enumerate(_layers(widths, torch.tensor(vector)))
    }


def _layers(widths: Sequence[int], vector: Tensor) -> list[tuple[Tensor, Tensor]]:
    """Each layer's kernel [output, input] and bias, as views of the vector."""
    parts = vector.split_with_sizes([size for m, n in pairwise(widths) for size in (m * n, n)])
    layers = zip(parts[::2], parts[1::2], strict=True)
    return [(kernel.view(len(bias), -1), bias) for kernel, bias in layers]


class Distinct(NamedTuple):
    """Samples without repeats. Games revisit states, and a network need see each only once."""

    parts: list[Tensor]  # each [distinct sample, entry]
    row: Tensor  # [sample]: each sample's row in the parts

    @classmethod
    def of(cls, *parts: np.ndarray) -> Self:
        """Two samples are the same if they agree in every part, [sample, entry]."""
        rows = np.ascontiguousarray(np.hstack(parts))
        as_bytes = rows.view(np.dtype((np.void, rows[0].nbytes)))[:, 0]
        _, first, row = np.unique(as_bytes, return_index=True, return_inverse=True)
        return cls([torch.from_numpy(part[first]) for part in parts], torch.from_numpy(row))

    def apply(self, network: Network) -> Tensor:
        """The single output of a network that reads the first part, [sample]."""
        return network(self.parts[0]).view(-1).index_select(0, self.row)
