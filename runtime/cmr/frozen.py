"""Reads a model whose lower layers never change, and runs those once for each sequence."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from .reader import PROBE, Batch, LogitModel
from .tree import Tokens

MAX_KEPT_BYTES = 2**29

Group = tuple[Tokens, ...]
Store = dict[Group, dict[Tokens, Tensor]]


class FrozenReader(LogitModel):
    """`store` may outlive it, and serve the next reader of the same model.

    A sequence's states are always computed in the group in which it was first remembered. So their
    rounding, and with it a result, does not depend on what the store held.
    """

    def __init__(self, model: Any, frozen: Sequence[nn.Module], store: Store) -> None:
        super().__init__(model)
        self._frozen, self._store = frozen, store
        self._homes: dict[Tokens, Group] = {}
        self._room = MAX_KEPT_BYTES // (4 * model.get_input_embeddings().weight.shape[1])
        self.sampled: dict[Tokens, Tensor] = {}  # the states of the latest completions

    @cached_property
    def skips(self) -> bool:
        """Whether the frozen layers hand on their hidden states and nothing else."""

        def shortcut() -> Tensor:
            batch = self.batch(PROBE)
            with self._skipping(batch, self._compute(tuple(PROBE))):
                return self._forward(batch, [places[-1] for places in batch.places])

        return bool(self._frozen) and self.agrees(shortcut)

    def remember(self, sequences: Sequence[Tokens]) -> None:
        new = [sequence for sequence in dict.fromkeys(sequences) if sequence not in self._homes]
        for indices in self.groups(new) if self.skips else ():
            group = tuple(new[index] for index in indices)
            self._room -= sum(map(len, group))
            if self._room >= 0:
                self._homes |= dict.fromkeys(group, group)

    def read(self, batch: Batch, places: Sequence[int]) -> Tensor:
        if not all(each in self.sampled or each in self._homes for each in batch.sequences):
            return self._forward(batch, places)
        with self._skipping(batch, {each: self._states(each) for each in batch.sequences}):
            return self._forward(batch, places)

    @contextmanager
    def recording(self) -> Iterator[list[Tensor]]:
        """Collects, for each pass, a row for each token: what left the frozen layers."""
        passes: list[Tensor] = []
        with self._frozen[-1].register_forward_hook(
            lambda _, __, states: passes.append(states.flatten(0, 1))
        ):
            yield passes

    def _states(self, sequence: Tokens) -> Tensor:
        if sequence in self.sampled:
            return self.sampled[sequence]
        home = self._homes[sequence]
        if home not in self._store:
            self._store[home] = self._compute(home)
            self._evict()
        return self._store[home][sequence]

    def _evict(self) -> None:
        kept = sum(states.nbytes for group in self._store.values() for states in group.values())
        if kept > MAX_KEPT_BYTES:
            for group in self._store.keys() - set(self._homes.values()):
                del self._store[group]

    def _compute(self, group: Group) -> dict[Tokens, Tensor]:
        batch = self.batch(group)
        with torch.no_grad(), self.recording() as passes:
            self._forward(batch, [0])
        return {each: passes[0][list(at)] for each, at in zip(group, batch.places, strict=True)}

    @contextmanager
    def _skipping(self, batch: Batch, states: dict[Tokens, Tensor]) -> Iterator[None]:
        shape, example = batch.inputs["input_ids"].shape, states[batch.sequences[0]]
        hidden = example.new_zeros(shape.numel(), example.shape[1])
        for sequence, places in zip(batch.sequences, batch.places, strict=True):
            hidden[list(places)] = states[sequence]
        for layer in self._frozen:
            layer.forward = lambda *_, **__: hidden.unflatten(0, shape)
        try:
            yield
        finally:
            for layer in self._frozen:
                del layer.forward
