"""The gradient of one step: supervised, GRPO or distillation. Losses are means over tokens."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ....spec.kinds.cmr.costs import logit_copies
from ....spec.kinds.cmr.settings import LmTraining, Warmup
from ..logit_model import LogitModel
from ..memory import allowance
from ..tree import Tokens, TokenTree
from .data import TokenizedData, WeightedCompletion
from .measuring import rewards_of
from .sampling import Sampler

Positions = Sequence[tuple[int, int]]  # pairs of a sequence's index and a position in it
# A teacher's or an anchor's `LogitModel.logits_at`.
ReferenceLogits = Callable[[Sequence[Tokens], Positions], Tensor]


class RandomStream(IntEnum):
    ORDER = 0
    SAMPLES = 1
    EVALUATION = 2


def random_numbers(seed: int, stream: RandomStream, counter: int = 0) -> np.random.Generator:
    return np.random.default_rng([seed, stream, counter])


def batch_indices(step: int, *, batch: int, total: int, seed: int) -> list[int]:
    """The indices of a step's batch, among `total` rows that are reshuffled every epoch."""
    epoch, first = divmod(step * batch, total)
    epochs = range(epoch, epoch + -(-(first + batch) // total))
    order = [random_numbers(seed, RandomStream.ORDER, each).permutation(total) for each in epochs]
    return np.concatenate(order)[first : first + batch].tolist()


@dataclass(frozen=True)
class Supervised:
    lm: LogitModel
    demonstrations: Sequence[WeightedCompletion]
    warmup: Warmup

    def backward(self, step: int) -> dict[str, float]:
        total = len(self.demonstrations)
        rows = batch_indices(step, batch=self.warmup.batch, total=total, seed=self.warmup.seed)
        return backward(self.lm, [self.demonstrations[row] for row in rows])


@dataclass(frozen=True)
class OnPolicy:
    """On-policy distillation if there is a teacher, and otherwise GRPO.

    Each batch of samples serves one update, so GRPO's ratio is 1 and its clipping never acts.
    """

    sampler: Sampler
    data: TokenizedData
    training: LmTraining
    seed: int
    teacher: ReferenceLogits | None
    anchor: ReferenceLogits | None  # the starting model, for the KL penalty

    def backward(self, step: int) -> dict[str, float]:
        training, prompts = self.training, self.data.prompts
        rows = batch_indices(
            step, batch=training.prompts_per_step, total=len(prompts), seed=self.seed
        )
        asked = [prompts[row] for row in rows]
        completions = self.sampler.sample(
            [prompt.tokens for prompt in asked],
            training.samples_per_prompt,
            random_numbers(self.seed, RandomStream.SAMPLES, step),
        )
        rewards = rewards_of(self.data, asked, completions)
        advantages = np.zeros_like(rewards) if self.teacher else group_advantages(rewards)
        examples = [
            WeightedCompletion(prompt.tokens, completion, float(advantage))
            for prompt, group, row in zip(asked, completions, advantages, strict=True)
            for completion, advantage in zip(group, row, strict=True)
        ]
        divergences = [Divergence("teacher_kl", 1.0, self.teacher)] if self.teacher else []
        if self.anchor:
            divergences.append(Divergence("kl", training.kl, self.anchor))
        metrics = backward(self.sampler.lm, examples, divergences, training.temperature)
        length = float(np.mean([len(example.completion) for example in examples]))
        return metrics | {"reward": float(rewards.mean()), "completion_tokens": length}


class Divergence(NamedTuple):
    """The KL divergence from the model to a reference, over the whole vocabulary."""

    name: str
    weight: float
    reference: ReferenceLogits


def resized_logits(lm: LogitModel, width: int) -> ReferenceLogits:
    """`lm.logits_at`, cut or padded to `width`: models pad the same vocabulary differently."""
    last = lm.model.get_input_embeddings().weight.shape[0] - 1

    def logits(sequences: Sequence[Tokens], positions: Positions) -> Tensor:
        known = [tuple(min(token, last) for token in sequence) for sequence in sequences]
        found = lm.logits_at(known, positions)[:, :width]
        if found.shape[1] == width:
            return found
        unused = found.amin(-1, keepdim=True).expand(-1, width - found.shape[1])
        return torch.cat([found, unused], -1)

    return logits


def group_advantages(rewards: np.ndarray) -> np.ndarray:
    """GRPO's advantages (Shao et al., 2024): rewards [prompts, samples], standardised by row."""
    centred = rewards - rewards.mean(axis=1, keepdims=True)
    spread = rewards.std(axis=1, ddof=1, keepdims=True)
    differ = np.ptp(rewards, axis=1, keepdims=True) > 0
    return np.divide(centred, spread, out=np.zeros_like(centred), where=differ)


def backward(
    lm: LogitModel,
    examples: Sequence[WeightedCompletion],
    divergences: Sequence[Divergence] = (),
    temperature: float = 1.0,
) -> dict[str, float]:
    """Add the loss's gradient to `.grad`, and return the loss and each divergence by name.

    The loss is the weighted negative log-likelihood of `examples`, plus the weighted divergences.
    """
    total = sum(len(example.completion) for example in examples)
    metrics = dict.fromkeys(["loss", *(divergence.name for divergence in divergences)], 0.0)

    def loss_of(chunk: _Chunk) -> Tensor:
        with torch.no_grad():
            references = [
                _log_softmax(each.reference(chunk.contexts, chunk.positions), temperature)
                for each in divergences
            ]
        own = _log_softmax(lm.logits_at(chunk.contexts, chunk.positions), temperature)
        loss = own.new_zeros(())
        if any(chunk.weights):
            loss = -own[chunk.rows, chunk.tokens] @ own.new_tensor(chunk.weights) / total
        visits = own.new_tensor(np.bincount(chunk.rows))
        for divergence, reference in zip(divergences, references, strict=True):
            mean = (own.exp() * (own - reference)).sum(-1) @ visits / total
            metrics[divergence.name] += mean.item()
            loss = loss + divergence.weight * mean
        return loss

    most = max(1, allowance(lm.model) // (4 * logit_copies(len(divergences)) * lm.vocabulary))
    for whole in _chunks(lm, [each for each in examples if each.weight or divergences]):
        for chunk in whole.split(most):
            loss = loss_of(chunk)
            loss.backward()
            metrics["loss"] += loss.item()
    return metrics


def _log_softmax(logits: Tensor, temperature: float) -> Tensor:
    return (logits if temperature == 1 else logits / temperature).log_softmax(-1)


class _Chunk(NamedTuple):
    contexts: list[Tokens]
    positions: Positions  # one for each distinct prefix that a completion's token follows
    rows: list[int]  # [tokens]: the index of each token's prefix in `positions`
    tokens: list[int]  # of all completions
    weights: list[float]  # [tokens]

    def split(self, most: int) -> Iterator["_Chunk"]:
        """Parts of at most `most` positions, each with the contexts that it needs."""
        for start in range(0, len(self.positions), most):
            positions = self.positions[start : start + most]
            first, last = positions[0][0], positions[-1][0]
            chosen = [at for at, row in enumerate(self.rows) if start <= row < start + most]
            yield _Chunk(
                self.contexts[first : last + 1],
                [(member - first, position) for member, position in positions],
                [self.rows[at] - start for at in chosen],
                [self.tokens[at] for at in chosen],
                [self.weights[at] for at in chosen],
            )


def _chunks(lm: LogitModel, examples: Sequence[WeightedCompletion]) -> Iterator[_Chunk]:
    alike: dict[Tokens, list[WeightedCompletion]] = {}  # samples often repeat
    for example in examples:
        alike.setdefault(example.context, []).append(example)
    contexts = list(alike)
    for group in lm.groups(contexts):
        tree, row_of, positions, rows, tokens, weights = TokenTree(), {}, [], [], [], []
        for member, index in enumerate(group):
            path = tree.add(contexts[index])
            for prompt, completion, weight in alike[contexts[index]]:
                for position, token in enumerate(completion, start=len(prompt) - 1):
                    if path[position] not in row_of:
                        row_of[path[position]] = len(positions)
                        positions.append((member, position))
                    rows.append(row_of[path[position]])
                    tokens.append(token)
                    weights.append(weight)
        yield _Chunk([contexts[index] for index in group], positions, rows, tokens, weights)
