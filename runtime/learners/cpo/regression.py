"""Networks with one output that learn by full-batch Adam: the critics and the failure predictor."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.optim.adam import adam

from ...heartbeat import beat
from ...networks.folded.weights import DenseWeights
from .mlp import Linearisation, Mlp


class Regressor(Mlp):
    """Half the squared error of an output, and the cross-entropy of its sigmoid, have the same
    gradient: the prediction minus the target. So `link` alone chooses the loss.
    """

    def __init__(
        self,
        weights: DenseWeights,
        lr: float,
        steps: int,
        link: Callable[[Tensor], Tensor] = torch.positive,
    ) -> None:
        super().__init__(weights)
        self.lr, self.steps, self.link = lr, steps, link
        self.first_moment = torch.zeros_like(self.parameters)
        self.second_moment = torch.zeros_like(self.parameters)
        self.count = torch.zeros(())

    def fit(self, inputs: Tensor, share: Tensor, weighted_target: Tensor) -> None:
        """Each input has its share of the loss, and its mean target multiplied by that share."""
        for _ in range(self.steps):
            beat()
            local = Linearisation(self, inputs)
            gradient = local.pull(share * self.link(local.outputs) - weighted_target)
            # The functional form spares workers the import of torch's compiler, which is slow.
            adam(
                [self.parameters],
                [gradient],
                [self.first_moment],
                [self.second_moment],
                [],
                [self.count],
                fused=True,
                amsgrad=False,
                beta1=0.9,
                beta2=0.999,
                lr=self.lr,
                weight_decay=0.0,
                eps=1e-8,
                maximize=False,
            )

    def tensors(self) -> dict[str, Tensor]:
        """All that training changes."""
        names = ("parameters", "first_moment", "second_moment", "count")
        return {name: getattr(self, name) for name in names}
