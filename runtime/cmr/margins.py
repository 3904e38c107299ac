"""The margin of a decision d, a set of tokens: its log-odds, m = log p(d) − log(1 − p(d))."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from .logit_model import LogitModel
from .tree import Tokens

TOKENS_PER_READ = 8192
SEQUENCES_PER_READ = 128


def margins(logits: Tensor, tokens: Tokens) -> Tensor:
    """The margins [...] of logits [..., vocabulary]. They stay finite where p(d) rounds to 1."""
    index = torch.tensor(tokens, device=logits.device)
    return logits[..., index].logsumexp(-1) - logits.index_fill(-1, index, -torch.inf).logsumexp(-1)


def accumulate_gradient(
    lm: LogitModel,
    twins: Sequence[Sequence[Tokens]],
    tokens: Tokens,
    parameters: Sequence[Tensor],
    *,
    micro_pairs: int,
) -> Tensor:
    """Add the gradient of the twins' mean common margin to `.grad`. Each twin is its sides.

    Returns the common margins, float64[twins], with the rounding of any autocast.
    """
    common = torch.zeros(len(twins), dtype=torch.float64)
    # In lexical order, the twins that share a prefix meet in one pass.
    order = sorted(range(len(twins)), key=lambda twin: twins[twin][0])
    # A layer that is recomputed in the backward pass must be without dropout there too.
    with lm.without_dropout():
        for start in range(0, len(order), micro_pairs):
            chosen = order[start : start + micro_pairs]
            owners = torch.tensor([twin for twin in chosen for _ in twins[twin]])
            sides = [side for twin in chosen for side in twins[twin]]
            # A backward pass after each forward pass, so that only one's activations are kept.
            for group in lm.groups(sides):
                found = margins(lm.last_logits([sides[index] for index in group]), tokens)
                if found.requires_grad:
                    (found.sum() / len(twins)).backward(inputs=parameters)
                common.index_add_(0, owners[group], found.detach().cpu().double())
    return common


@torch.no_grad()
def read_margins(lm: LogitModel, sequences: Sequence[Tokens], tokens: Tokens) -> Tensor:
    """The margin after each sequence, [sequences] on the CPU, in fp32 and in bounded memory."""
    found = torch.empty(len(sequences))
    with lm.full_precision():
        for batch in _batches(sequences):
            logits = lm.last_logits([sequences[index] for index in batch])
            found[batch] = margins(logits, tokens).cpu()
    return found


def _batches(sequences: Sequence[Tokens]) -> Iterator[list[int]]:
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
