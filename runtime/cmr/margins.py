"""The margin of a decision token d: its log-odds, m = log p(d) − log(1 − p(d))."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from .logit_model import LogitModel

TOKENS_PER_READ = 8192
SEQUENCES_PER_READ = 128


def margins(logits: Tensor, token: int) -> Tensor:
    """The margins [...] of logits [..., vocabulary]. They stay finite where p(d) rounds to 1."""
    others = logits.index_fill(-1, torch.tensor([token], device=logits.device), -torch.inf)
    return logits[..., token] - others.logsumexp(-1)


@torch.no_grad()
def read_margins(lm: LogitModel, sequences: Sequence[tuple[int, ...]], token: int) -> Tensor:
    """The margin after each sequence, [sequences] on the CPU, computed in bounded memory."""
    found = torch.empty(len(sequences))
    for batch in _batches(sequences):
        logits = lm.last_logits([sequences[index] for index in batch])
        found[batch] = margins(logits, token).cpu()
    return found


def _batches(sequences: Sequence[tuple[int, ...]]) -> Iterator[list[int]]:
    """Indices in lexical order, which brings shared prefixes together."""
    batch: list[int] = []
    longest = 0
    for index in sorted(range(len(sequences)), key=sequences.__getitem__):
        length = len(sequences[index])
        is_full = (len(batch) + 1) * max(longest, length) > TOKENS_PER_READ
        if batch and (is_full or len(batch) == SEQUENCES_PER_READ):
            yield batch
            batch, longest = [], 0
        batch.append(index)
        longest = max(longest, length)
    if batch:
        yield batch
