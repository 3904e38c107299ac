"""Reads a causal language model's logits at chosen positions, and computes no others."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .tree import Tokens, TokenTree, padded_groups, tree_groups

# The tokens in one pass. A CPU is busy with a few hundred; a GPU needs thousands.
_CPU_TOKENS, _GPU_TOKENS = 448, 4096
_MAX_TREE = 16_384
# A model applies these to a token's place in the row, which in a tree is not its position.
_WINDOWS = ("sliding_window", "attention_chunk_size", "window_size", "max_position_embeddings")
PROBE: list[Tokens] = [(3, 1, 4, 1, 5), (3, 1, 4, 2, 6, 5), (3, 2, 7), (9, 2, 6, 5)]


class Batch(NamedTuple):
    inputs: dict[str, Tensor]
    sequences: Sequence[Tokens]
    places: list[Sequence[int]]  # of each sequence's tokens, in the flattened input


class LogitModel:
    """Sequences share their prefixes in a tree if the model allows it, or are right-padded."""

    def __init__(self, model: Any) -> None:
        self.model = model

    @property
    def device(self) -> torch.device:
        return self.model.get_input_embeddings().weight.device

    @property
    def batch_tokens(self) -> int:
        return _CPU_TOKENS if self.device.type == "cpu" else _GPU_TOKENS

    @cached_property
    def tree_limit(self) -> int:
        """The most nodes that the model reads as a tree: 0 for a recurrent one, for example."""
        config = self.model.config.get_text_config()
        windows = [size for key in _WINDOWS if (size := getattr(config, key, None))]
        if config._attn_implementation not in ("sdpa", "eager"):  # the others take no such mask
            return 0
        tree = self._tree(PROBE)
        works = self.agrees(lambda: self._forward(tree, [path[-1] for path in tree.places]))
        return min([_MAX_TREE, *windows]) if works else 0

    def agrees(self, shortcut: Callable[[], Tensor]) -> bool:
        """Whether a shortcut gives the last logits of PROBE that the model plainly does."""
        with torch.no_grad():
            plain = self._padded(PROBE)
            expected = self._forward(plain, [row[-1] for row in plain.places])
            try:
                error = (shortcut() - expected).abs().max()
            except Exception:  # architectures refuse what they do not support in many ways
                return False
        return bool(error <= 1e-4 * expected.abs().max())

    def remember(self, sequences: Sequence[Tokens]) -> None:
        """Note that these sequences will be read again."""

    def last_logits(self, sequences: Sequence[Tokens]) -> Tensor:
        ends = [(index, len(sequence) - 1) for index, sequence in enumerate(sequences)]
        return self.logits_at(sequences, ends)

    def logits_at(self, sequences: Sequence[Tokens], wanted: Sequence[tuple[int, int]]) -> Tensor:
        """A row of fp32 logits for each pair of a sequence's index and a position in it."""
        rows_of = defaultdict(list)
        for row, (index, _) in enumerate(wanted):
            rows_of[index].append(row)
        parts, order = [], []
        for group in self.groups(sequences):
            if rows := sorted(row for index in group for row in rows_of[index]):
                batch = self.batch([sequences[index] for index in group])
                places = dict(zip(group, batch.places, strict=True))
                parts.append(self.read(batch, [places[wanted[r][0]][wanted[r][1]] for r in rows]))
                order += rows
        return parts[0] if len(parts) == 1 else torch.cat(parts)[torch.tensor(order).argsort()]

    def groups(self, sequences: Sequence[Tokens]) -> list[list[int]]:
        """The indices of the sequences that go through the model together."""
        if self.tree_limit:
            return tree_groups(sequences, aim=self.batch_tokens, limit=self.tree_limit)
        return padded_groups(sequences, aim=self.batch_tokens)

    def batch(self, group: Sequence[Tokens]) -> Batch:
        return self._tree(group) if self.tree_limit and len(group) > 1 else self._padded(group)

    def read(self, batch: Batch, places: Sequence[int]) -> Tensor:
        return self._forward(batch, places)

    @contextmanager
    def without_dropout(self) -> Iterator[None]:
        training = [module for module in self.model.modules() if module.training]
        try:
            for module in training:
                module.training = False
            yield
        finally:
            for module in training:
                module.training = True

    @contextmanager
    def head_at(self, places: Sequence[int]) -> Iterator[None]:
        """Within this, the model's logits are those of these places."""
        index = torch.tensor(places, device=self.device)
        with self.model.get_output_embeddings().register_forward_pre_hook(
            lambda _, inputs: (inputs[0].flatten(0, 1)[index][None],)
        ):
            yield

    def _forward(self, batch: Batch, places: Sequence[int]) -> Tensor:
        with self.without_dropout(), self.head_at(places):
            return self.model(**batch.inputs, use_cache=False).logits.squeeze(0).float()

    def _tree(self, group: Sequence[Tokens]) -> Batch:
        tree = TokenTree()
        places: list[Sequence[int]] = [tree.add(sequence) for sequence in group]
        return Batch(tree.inputs(self.device, self.model.dtype), group, places)

    def _padded(self, group: Sequence[Tokens]) -> Batch:
        """No token sees what follows it, so padding on the right needs no mask."""
        width = max(map(len, group))
        rows = [sequence + sequence[-1:] * (width - len(sequence)) for sequence in group]
        places: list[Sequence[int]] = [
            range(row * width, row * width + len(sequence)) for row, sequence in enumerate(group)
        ]
        return Batch({"input_ids": torch.tensor(rows, device=self.device)}, group, places)
