"""Token sequences as a tree, so that a model reads each shared prefix once."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

Tokens = tuple[int, ...]
ROOT = -1


class TokenTree:
    """A trie of token sequences. Nodes are numbered as they are added, parents first."""

    def __init__(self) -> None:
        self.tokens: list[int] = []
        self._depths: list[int] = []
        self._ancestors: list[int] = []  # bit masks, which include the node itself
        self._children: dict[tuple[int, int], int] = {}

    def __len__(self) -> int:
        return len(self.tokens)

    def child(self, parent: int, token: int) -> int:
        node = self._children.setdefault((parent, token), len(self))
        if node == len(self):
            self.tokens.append(token)
            self._depths.append(0 if parent == ROOT else self._depths[parent] + 1)
            self._ancestors.append(1 << node | (0 if parent == ROOT else self._ancestors[parent]))
        return node

    def add(self, sequence: Iterable[int]) -> list[int]:
        """Insert a sequence, and return the node of each of its tokens."""
        node = ROOT
        return [node := self.child(node, token) for token in sequence]

    def seal(self) -> int:
        """Stop sharing the present nodes, so that every later child is new. Returns the size."""
        self._children.clear()
        return len(self)

    def inputs(self, device: torch.device, dtype: torch.dtype, first: int = 0) -> dict[str, Tensor]:
        """Model inputs for the n nodes from `first` on, each attending only to its ancestors.

        Ids and positions are [1, n], and the additive mask is [1, 1, n, all nodes].
        """
        width = -(-len(self) // 8)
        packed = b"".join(bits.to_bytes(width, "little") for bits in self._ancestors[first:])
        rows = np.frombuffer(packed, np.uint8).reshape(-1, width)
        sees = torch.from_numpy(np.unpackbits(rows, axis=1, count=len(self), bitorder="little"))
        mask = torch.where(sees.to(device).bool(), 0.0, torch.finfo(dtype).min).to(dtype)
        return {
            "input_ids": torch.tensor([self.tokens[first:]], device=device),
            "position_ids": torch.tensor([self._depths[first:]], device=device),
            "attention_mask": mask[None, None],
        }


def tree_groups(sequences: Sequence[Tokens], *, target: int, limit: int) -> list[list[int]]:
    """The sequences' indices, in trees of about `target` nodes and, unless alone, at most `limit`.

    Attention costs the square of a tree's size, so a tree outgrows `target` only for a sequence
    that is mostly in it already.
    """
    groups: list[list[int]] = []
    size, previous = 0, ()
    for index in sorted(range(len(sequences)), key=sequences.__getitem__):
        sequence = sequences[index]
        new = len(sequence) - shared_length(previous, sequence)
        room = target + len(sequence) if 2 * new <= len(sequence) else target
        if groups and size + new <= min(room, limit):
            groups[-1].append(index)
            size += new
        else:
            groups.append([index])
            size = len(sequence)
        previous = sequence
    return groups


def padded_groups(sequences: Sequence[Tokens], *, target: int) -> list[list[int]]:
    """The sequences' indices, in batches of similar length and about `target` tokens."""
    groups: list[list[int]] = []
    for index in sorted(range(len(sequences)), key=lambda index: len(sequences[index])):
        if groups and (len(groups[-1]) + 1) * len(sequences[index]) <= target:
            groups[-1].append(index)
        else:
            groups.append([index])
    return groups


def shared_length(first: Sequence[object], second: Sequence[object]) -> int:
    differences = (at for at, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differences, min(len(first), len(second)))
