"""Samples completions from the model's own distribution: no top-k, top-p or penalty."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from ..logit_model import CachingLogitModel
from ..memory import allowance
from ..tree import Tokens, tree_groups
from .decoders import Decoder, RereadingDecoder, RowDecoder, TreeDecoder

_BLOCK = 256  # tokens of the vocabulary
_LOGIT_BYTES = 16  # for each logit, with its copies on the way to a token
_PROMPT_WIDTHS = 48  # about the fp32 vectors that a layer holds for each token while it runs
_CPU_TREE = 2688  # nodes, if completions shared none. They usually share most.
# Not cuDNN's, which makes a plan for each new shape, and so at every step.
_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
# Prompts on which a decoder is compared with plain passes, without and with much padding.
_EVEN_PROBE = [(3, 1, 4, 1, 5), (9, 2, 6, 5, 3)]
_UNEVEN_PROBE = [(3, 1), (9, 2, 6, 5, 3) * 4]


class _Rows(NamedTuple):
    """How a model decodes outside a tree, and what its cache takes."""

    decoder: type[RowDecoder] | type[RereadingDecoder]
    may_pad: bool
    row_bytes: int  # recurrent states
    token_bytes: int  # keys and values


class _Batch(NamedTuple):
    decoder: type[TreeDecoder] | type[RowDecoder] | type[RereadingDecoder]
    prompts: list[int]
    samples: slice


@dataclass(frozen=True)
class Sampler:
    """Each token has a random number of its own, so the batches change only the rounding."""

    lm: CachingLogitModel
    stop_tokens: Collection[int]
    max_new_tokens: int
    temperature: float

    @torch.no_grad()
    def sample(
        self, prompts: Sequence[Tokens], count: int, rng: np.random.Generator
    ) -> list[list[Tokens]]:
        """`count` completions of each prompt. One that stopped ends with its stop token."""
        draws = rng.random((len(prompts), count, self.max_new_tokens))
        self.lm.forget_sampled()
        room = allowance(self.lm.model)
        completions: list[list[Tokens]] = [[] for _ in prompts]
        while waiting := [at for at, done in enumerate(completions) if len(done) < count]:
            for batch in self._batches({at: prompts[at] for at in waiting}, count, room):
                asked = [prompts[at] for at in batch.prompts]
                try:
                    found = self._complete(batch, asked, draws[batch.prompts, batch.samples])
                except torch.OutOfMemoryError:  # the sizes are estimates
                    if draws[batch.prompts, batch.samples, 0].size == 1:
                        raise
                    room //= 2
                    break
                for at, group in zip(batch.prompts, found, strict=True):
                    completions[at][batch.samples] = group
        return completions

    def _batches(self, prompts: dict[int, Tokens], count: int, room: int) -> Iterator[_Batch]:
        """Batches of about `room` bytes: trees where they fit, and rows for the other prompts."""
        lm, new = self.lm, self.max_new_tokens
        logit_bytes = _LOGIT_BYTES * lm.vocabulary
        prompt_bytes = 4 * _PROMPT_WIDTHS * lm.model.get_input_embeddings().weight.shape[1]

        # Negative ids stand for completions that share no token, which make the largest tree.
        grown = [prompt + (-1 - at,) * (count * new) for at, prompt in prompts.items()]
        # A narrow attention window allows only small trees, which would leave the device idle.
        limit = 0
        if lm.tree_limit >= min(lm.batch_tokens, sum(map(len, grown))):
            node_bytes = self._token_bytes + prompt_bytes + logit_bytes // new
            limit = min(lm.tree_limit, room // node_bytes)
        target = _CPU_TREE if lm.device.type == "cpu" else limit
        indices, left = list(prompts), []
        for group in tree_groups(grown, target=target, limit=limit):
            if len(grown[group[0]]) <= limit:
                yield _Batch(TreeDecoder, [indices[at] for at in group], slice(0, count))
            else:
                left.append(indices[group[0]])

        if not left:
            return
        rows = self._rows
        left.sort(key=lambda at: -len(prompts[at]))
        for _, run in groupby(left, key=lambda at: rows.may_pad or len(prompts[at])):
            alike = list(run)
            while alike:
                width = len(prompts[alike[0]])
                row_bytes = rows.row_bytes + (width + new) * rows.token_bytes + logit_bytes
                size = max(1, room // (width * prompt_bytes + count * row_bytes))
                samples = min(count, max(1, room // row_bytes))
                for first in range(0, count, samples):
                    yield _Batch(rows.decoder, alike[:size], slice(first, first + samples))
                del alike[:size]

    @cached_property
    def _rows(self) -> _Rows:
        """Found by trial, since padding leaks into the states of some recurrent layers."""

        def cache_bytes(prompts: list[Tokens]) -> int | None:
            """What a row's cache takes, or None if these prompts decode wrongly in rows."""
            decoder = RowDecoder(self.lm)

            def decode() -> Tensor:
                decoder.start(prompts)
                decoder.extend([(1, 7), (0, 8), (0, 2)])
                return decoder.extend([(2, 4), (0, 6)])

            is_right = self.lm.agrees(decode, [(*prompts[0], 2, 4), (*prompts[1], 7, 6)])
            return decoder.cache_bytes // 2 if is_right else None

        if (row_bytes := cache_bytes(_EVEN_PROBE)) is None:
            return _Rows(RereadingDecoder, True, 0, 0)
        may_pad = cache_bytes(_UNEVEN_PROBE) is not None
        return _Rows(RowDecoder, may_pad, row_bytes, self._token_bytes)

    @cached_property
    def _token_bytes(self) -> int:
        """What each token adds to the model's cache."""
        short, long = RowDecoder(self.lm), RowDecoder(self.lm)
        with torch.no_grad(), self.lm.without_dropout():
            short.start([(1, 2)])
            long.start([(1, 2, 3)])
        return long.cache_bytes - short.cache_bytes

    def _complete(
        self, batch: _Batch, prompts: Sequence[Tokens], draws: np.ndarray
    ) -> list[list[Tokens]]:
        lm, decoder = self.lm, batch.decoder(self.lm)
        keeps_states = isinstance(decoder, TreeDecoder) and lm.can_skip
        with (
            lm.without_dropout(),
            lm.autocast(),
            sdpa_kernel(_KERNELS),
            lm.recording() if keeps_states else nullcontext([]) as passes,
        ):
            found = self._decode(decoder, prompts, draws)
        if passes and isinstance(decoder, TreeDecoder):
            states = torch.cat(passes)
            for prompt, group in zip(prompts, found, strict=True):
                for read in {completion[:-1] for completion in group}:
                    lm.keep_sampled(prompt + read, states[decoder.path(prompt, read)])
        return found

    def _decode(
        self, decoder: Decoder, prompts: Sequence[Tokens], draws: np.ndarray
    ) -> list[list[Tokens]]:
        """Complete the prompts from `draws`, which is [prompts, samples, steps]."""
        count = draws.shape[1]
        uniform = torch.from_numpy(draws.reshape(-1, self.max_new_tokens)).to(self.lm.device)
        written: list[list[int]] = [[] for _ in range(len(uniform))]
        tips = {index: index // count for index in range(len(written))}  # of those still running
        logits = decoder.start(prompts)
        for step in range(self.max_new_tokens):
            tokens = self._draw(logits, list(tips.values()), uniform[list(tips), step])
            branches: dict[tuple[int, int], int] = {}
            for index, token in zip(list(tips), tokens, strict=True):
                written[index].append(token)
                tip = tips.pop(index)
                if token not in self.stop_tokens:
                    tips[index] = branches.setdefault((tip, token), len(branches))
            if not tips or step + 1 == self.max_new_tokens:
                break
            logits = decoder.extend(list(branches))
        return [list(map(tuple, written[at : at + count])) for at in range(0, len(written), count)]

    def _draw(self, logits: Tensor, rows: list[int], uniform: Tensor) -> list[int]:
        """A token from each of `logits[rows]`, by inverse CDF so that arms share random numbers.

        It finds a block of the vocabulary and then a token in it, to spare a long cumulative sum.
        """
        chances = (logits.float() / self.temperature).softmax(-1)
        if spare := -chances.shape[1] % _BLOCK:
            chances = torch.nn.functional.pad(chances, (0, spare))
        blocks, index = chances.unflatten(1, (-1, _BLOCK)), torch.tensor(rows, device=logits.device)
        sums = blocks.sum(-1)
        if not sums.isfinite().all():
            raise FloatingPointError("The model's probabilities are not finite.")
        block, within = _inverse_cdf(sums[index], uniform)
        return (block * _BLOCK + _inverse_cdf(blocks[index, block], within)[0]).tolist()


def _inverse_cdf(weights: Tensor, uniform: Tensor) -> tuple[Tensor, Tensor]:
    """The entry of each row in which its uniform number falls, and how far into it, from 0 to 1."""
    cumulative = weights.cumsum(-1, dtype=torch.float64)
    target = uniform.clamp(0, 1 - 1e-12)[:, None] * cumulative[:, -1:]
    entry = torch.searchsorted(cumulative, target, right=True)
    within = 1 - (cumulative.gather(1, entry) - target) / weights.gather(1, entry)
    return entry[:, 0], within[:, 0]


def until_stop(tokens: Sequence[int], stop_tokens: Collection[int]) -> Tokens:
    stops = (at + 1 for at, token in enumerate(tokens) if token in stop_tokens)
    return tuple(tokens[: next(stops, len(tokens))])
