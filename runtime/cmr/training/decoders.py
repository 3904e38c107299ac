"""Ways to feed a model its own tokens. Each gives the logits of a plain pass, up to rounding.

A decoder has tips: the sequences so far. They are first the prompts, and at each step every new
tip is an old one and a token. So completions that agree are computed once, and those that have
ended not at all.
"""

from collections.abc import Iterator, Sequence
from typing import Any, Protocol

import torch
from torch import Tensor
from transformers import Cache

from ..logit_model import LogitModel
from ..tree import Tokens, TokenTree

Branch = tuple[int, int]  # a tip's index, and the token that follows it


class Decoder(Protocol):
    """Both methods return the logits after each tip, [tips, vocabulary]."""

    def start(self, prompts: Sequence[Tokens]) -> Tensor: ...

    def extend(self, branches: Sequence[Branch]) -> Tensor: ...


class _CachingDecoder:
    def __init__(self, lm: LogitModel) -> None:
        self._lm = lm
        self._caches: dict[str, Cache] = {}  # under the model's own name for its cache

    @property
    def cache_bytes(self) -> int:
        layers = [vars(layer) for cache in self._caches.values() for layer in cache.layers]
        return sum(tensor.nbytes for tensor in _tensors(layers))

    def _forward(self, inputs: dict[str, Tensor], places: Sequence[int]) -> Tensor:
        with self._lm.head_at(places):
            output = self._lm.model(**inputs, **self._caches, use_cache=True)
        self._caches = {key: value for key, value in output.items() if isinstance(value, Cache)}
        return output.logits[0]


class TreeDecoder(_CachingDecoder):
    """All sequences in one prefix tree, so that no token is computed or cached twice."""

    def start(self, prompts: Sequence[Tokens]) -> Tensor:
        self._tree = TokenTree()
        self._prompts = {prompt: self._tree.add(prompt) for prompt in prompts}
        self._grown: dict[tuple[int, int], int] = {}  # the node after a node and a sampled token
        return self._read([self._prompts[prompt][-1] for prompt in prompts], cached=0)

    def extend(self, branches: Sequence[Branch]) -> Tensor:
        cached = self._tree.seal()
        edges = [(self._tips[tip], token) for tip, token in branches]
        self._grown |= {edge: self._tree.child(*edge) for edge in edges}
        return self._read([self._grown[edge] for edge in edges], cached)

    def path(self, prompt: Tokens, sampled: Tokens) -> list[int]:
        """Where each token came among all that the model has read."""
        nodes = list(self._prompts[prompt])
        for token in sampled:
            nodes.append(self._grown[nodes[-1], token])
        return nodes

    def _read(self, tips: list[int], cached: int) -> Tensor:
        self._tips = tips
        inputs = self._tree.inputs(self._lm.device, self._lm.model.dtype, cached)
        return self._forward(inputs, [node - cached for node in tips])


class RowDecoder(_CachingDecoder):
    """A row of the batch for each tip. Prompts of unequal lengths are padded on the left."""

    def start(self, prompts: Sequence[Tokens]) -> Tensor:
        width, device = max(map(len, prompts)), self._lm.device
        gaps = [width - len(prompt) for prompt in prompts]
        rows = [prompt[:1] * gap + prompt for prompt, gap in zip(prompts, gaps, strict=True)]
        self._padded, self._width = any(gaps), 0
        self._gaps = torch.tensor(gaps, device=device)
        return self._read(torch.tensor(rows, device=device))

    def extend(self, branches: Sequence[Branch]) -> Tensor:
        tips, tokens = torch.tensor(branches, device=self._lm.device).T
        if [tip for tip, _ in branches] != list(range(len(self._gaps))):
            self._gaps = self._gaps[tips]
            for cache in self._caches.values():
                cache.reorder_cache(tips)  # pyright: ignore[reportArgumentType]
        return self._read(tokens[:, None])

    def _read(self, tokens: Tensor) -> Tensor:
        inputs, new = {"input_ids": tokens}, tokens.shape[1]
        self._width += new
        positions = torch.arange(self._width, device=tokens.device) - self._gaps[:, None]
        inputs["position_ids"] = positions[:, -new:].clamp(min=0)
        if self._padded:
            inputs["attention_mask"] = (positions >= 0).long()
        return self._forward(inputs, range(new - 1, tokens.numel(), new))


class RereadingDecoder:
    """Reads every sequence from its start at each step. It is slow, and suits any model."""

    cache_bytes = 0

    def __init__(self, lm: LogitModel) -> None:
        self._lm = lm

    def start(self, prompts: Sequence[Tokens]) -> Tensor:
        self._tips = prompts
        return self._lm.last_logits(prompts)

    def extend(self, branches: Sequence[Branch]) -> Tensor:
        return self.start([(*self._tips[tip], token) for tip, token in branches])


def _tensors(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, dict | list | tuple):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _tensors(each)
