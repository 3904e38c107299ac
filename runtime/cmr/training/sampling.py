"""Samples completions from the model's own distribution: no top-k, top-p or penalty."""

from collections.abc import Collection, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import Cache, GenerationConfig

from ..logit_model import CachingLogitModel
from ..tree import Tokens, TokenTree, tree_groups


@dataclass(frozen=True)
class Sampler:
    lm: CachingLogitModel
    stop_tokens: Collection[int]
    max_new_tokens: int
    temperature: float

    @torch.no_grad()
    def sample(
        self, prompts: Sequence[Tokens], count: int, rng: np.random.Generator
    ) -> list[list[Tokens]]:
        """`count` completions of each prompt. One that stopped ends with its stop token."""
        lm, growth = self.lm, count * self.max_new_tokens
        draws = rng.random((len(prompts), count, self.max_new_tokens))
        # Negative ids stand for completions that share no token, which make the largest tree.
        # They usually share most, so the target is several times that of other passes.
        target = min(6 * lm.batch_tokens, lm.tree_limit)
        grown = [prompt + (-1 - index,) * growth for index, prompt in enumerate(prompts)]
        completions: dict[int, list[Tokens]] = {}
        lm.sampled_states = {}
        for group in tree_groups(grown, target=target, limit=lm.tree_limit):
            if len(grown[group[0]]) <= lm.tree_limit:
                found = self._grow_tree([prompts[index] for index in group], draws[group])
            else:
                found = [self._generate(prompts[group[0]], count, int(rng.integers(2**63)))]
            completions |= zip(group, found, strict=True)
        return [completions[index] for index in range(len(prompts))]

    def _grow_tree(self, prompts: Sequence[Tokens], draws: np.ndarray) -> list[list[Tokens]]:
        """Decode all completions in one prefix tree, from `draws`: [prompts, count, steps]."""
        lm, tree, count = self.lm, TokenTree(), draws.shape[1]
        paths = [list(path) for path in map(tree.add, prompts) for _ in range(count)]
        written: list[list[int]] = [[] for _ in paths]
        uniform = torch.from_numpy(draws.reshape(len(paths), -1)).to(lm.device)
        running, cached, past = list(range(len(paths))), 0, {}
        with lm.recording() if lm.can_skip else nullcontext([]) as passes:
            for step in range(self.max_new_tokens):
                # Completions that agree so far end in the same node, and share a row of logits.
                tips = {node: row for row, node in enumerate({paths[i][-1]: 0 for i in running})}
                inputs = tree.inputs(lm.device, lm.model.dtype, cached)
                with lm.head_at([node - cached for node in tips]):
                    output = lm.model(**inputs, **past, use_cache=True)
                past = {key: value for key, value in output.items() if isinstance(value, Cache)}
                rows = [tips[paths[index][-1]] for index in running]
                tokens = self._draw(output.logits[0], rows, uniform[running, step])
                for index, token in zip(running, tokens, strict=True):
                    written[index].append(token)
                running = [i for i in running if written[i][-1] not in self.stop_tokens]
                if not running or step + 1 == self.max_new_tokens:
                    break
                cached = tree.seal()  # the nodes that the key-value cache holds
                for index in running:
                    paths[index].append(tree.child(paths[index][-1], written[index][-1]))
        if passes:
            states = torch.cat(passes)
            unique = {tuple(tree.tokens[node] for node in path): path for path in paths}
            lm.sampled_states |= {sequence: states[path] for sequence, path in unique.items()}
        return [list(map(tuple, written[at : at + count])) for at in range(0, len(paths), count)]

    def _draw(self, logits: Tensor, rows: list[int], uniform: Tensor) -> list[int]:
        """A token from each of `logits[rows]`, by inverse CDF so that arms share random numbers."""
        cumulative = (logits.float() / self.temperature).softmax(-1).cumsum(-1, dtype=torch.float64)
        if not cumulative[:, -1].isfinite().all():
            raise FloatingPointError("The model's probabilities are not finite.")
        targets = (uniform * cumulative[rows, -1]).expand(len(cumulative), -1).contiguous()
        return torch.searchsorted(cumulative, targets, right=True)[rows, range(len(rows))].tolist()

    def _generate(self, prompt: Tokens, count: int, seed: int) -> list[Tokens]:
        """Sample with `model.generate`, for a model or a prompt that does not fit a tree."""
        model: Any = self.lm.model
        stops = sorted(self.stop_tokens)
        plain = GenerationConfig(
            do_sample=True,
            temperature=self.temperature,
            top_k=0,
            max_new_tokens=self.max_new_tokens,
            eos_token_id=stops,
            pad_token_id=stops[0],
        )
        rows = torch.tensor([prompt] * count, device=self.lm.device)
        # The model's own generation config would fill in what `plain` leaves unset.
        shipped, model.generation_config = model.generation_config, plain
        try:
            torch.manual_seed(seed)
            output = model.generate(rows, attention_mask=torch.ones_like(rows))
        finally:
            model.generation_config = shipped
        return [until_stop(row, self.stop_tokens) for row in output[:, len(prompt) :].tolist()]


def until_stop(tokens: Sequence[int], stop_tokens: Collection[int]) -> Tokens:
    stops = (at + 1 for at, token in enumerate(tokens) if token in stop_tokens)
    return tuple(tokens[: next(stops, len(tokens))])
