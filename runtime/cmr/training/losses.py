"""The losses on completions. Each is a mean over the completions' tokens."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..reader import LogitModel
from ..tree import Tokens, TokenTree

Wanted = Sequence[tuple[int, int]]
# Another model's logits, as `LogitModel.logits_at` gives them.
Reference = Callable[[Sequence[Tokens], Wanted], Tensor]


class Example(NamedTuple):
    prompt: Tokens
    completion: Tokens
    weight: float  # of its log-probability: an advantage, or 1 for a demonstration

    @property
    def context(self) -> Tokens:
        """All that the model reads to predict the completion."""
        return self.prompt + self.completion[:-1]


class Divergence(NamedTuple):
    """The KL divergence from the model to a reference, over the whole vocabulary."""

    name: str
    weight: float
    reference: Reference


class _Chunk(NamedTuple):
    contexts: list[Tokens]
    wanted: Wanted  # each distinct prefix that a token follows
    rows: list[int]  # for each token: its prefix, itself and its example's weight
    tokens: list[int]
    weights: list[float]


def other_model(reader: LogitModel, width: int) -> Reference:
    """A model with the same tokenizer, whose vocabulary may be padded to another width."""
    last = reader.model.get_input_embeddings().weight.shape[0] - 1

    def logits(sequences: Sequence[Tokens], wanted: Wanted) -> Tensor:
        known = [tuple(min(token, last) for token in sequence) for sequence in sequences]
        found = reader.logits_at(known, wanted)[:, :width]
        unused = found.amin(-1, keepdim=True).expand(-1, width - found.shape[1])
        return torch.cat([found, unused], -1)

    return logits


def group_advantages(rewards: np.ndarray) -> np.ndarray:
    """GRPO's (Shao et al., 2024): standardised within each prompt's row, and 0 if all agree."""
    centred = rewards - rewards.mean(axis=1, keepdims=True)
    spread = rewards.std(axis=1, ddof=1, keepdims=True)
    differ = np.ptp(rewards, axis=1, keepdims=True) > 0
    return np.divide(centred, spread, out=np.zeros_like(centred), where=differ)


def backward(
    reader: LogitModel,
    examples: Sequence[Example],
    divergences: Sequence[Divergence] = (),
    temperature: float = 1.0,
) -> dict[str, float]:
    """Add the loss's gradient to `.grad`, a batch at a time. Gives the loss and the divergences."""
    total = sum(len(example.completion) for example in examples)
    figures = dict.fromkeys(["loss", *(divergence.name for divergence in divergences)], 0.0)
    for chunk in _chunks(reader, [each for each in examples if each.weight or divergences]):
        with torch.no_grad():
            references = [
                _log_softmax(each.reference(chunk.contexts, chunk.wanted), temperature)
                for each in divergences
            ]
        own = _log_softmax(reader.logits_at(chunk.contexts, chunk.wanted), temperature)
        loss = own.new_zeros(())
        if any(chunk.weights):
            loss = -own[chunk.rows, chunk.tokens] @ own.new_tensor(chunk.weights) / total
        visits = own.new_tensor(np.bincount(chunk.rows))
        for divergence, reference in zip(divergences, references, strict=True):
            mean = (own.exp() * (own - reference)).sum(-1) @ visits / total
            figures[divergence.name] += mean.item()
            loss = loss + divergence.weight * mean
        loss.backward()
        figures["loss"] += loss.item()
    return figures


def _log_softmax(logits: Tensor, temperature: float) -> Tensor:
    return (logits if temperature == 1 else logits / temperature).log_softmax(-1)


def _chunks(reader: LogitModel, examples: Sequence[Example]) -> Iterator[_Chunk]:
    contexts = [example.context for example in examples]
    for group in reader.groups(contexts):
        tree, row_of, wanted, rows, tokens, weights = TokenTree(), {}, [], [], [], []
        for member, index in enumerate(group):
            prompt, completion, weight = examples[index]
            path = tree.add(contexts[index])
            for position, token in enumerate(completion, start=len(prompt) - 1):
                if path[position] not in row_of:
                    row_of[path[position]] = len(wanted)
                    wanted.append((member, position))
                rows.append(row_of[path[position]])
                tokens.append(token)
                weights.append(weight)
        yield _Chunk([contexts[index] for index in group], wanted, rows, tokens, weights)
