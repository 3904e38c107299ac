"""Forward passes of a causal language model that compute logits only at chosen positions."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from .tree import Tokens, TokenTree, padded_groups, tree_groups

# The tokens in one pass. A CPU is busy with a few hundred; a GPU needs thousands.
_CPU_TOKENS, _GPU_TOKENS = 448, 4096
_MAX_TREE = 16_384
# These limits apply to a token's index in the input row, so a tree must be no larger than any.
_WINDOWS = ("sliding_window", "attention_chunk_size", "window_size", "max_position_embeddings")
# Sequences on which each shortcut is compared with a plain forward pass.
PROBE: list[Tokens] = [(3, 1, 4, 1, 5), (3, 1, 4, 2, 6, 5), (3, 2, 7), (9, 2, 6, 5)]
MAX_CACHE_BYTES = 2**29

Group = tuple[Tokens, ...]  # sequences that share a forward pass
HiddenCache = dict[Group, dict[Tokens, Tensor]]  # the frozen layers' output, [length, hidden]


class PackedBatch(NamedTuple):
    inputs: dict[str, Tensor]  # the keyword arguments of one forward pass
    sequences: Sequence[Tokens]
    places: list[Sequence[int]]  # [sequence][position]: the index in the flattened input_ids


class LogitModel:
    """Packs sequences into prefix trees if the model supports that, or else right-pads them."""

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
        """The most tokens in a tree, or 0 for a model that cannot read trees, such as Mamba."""
        config = self.model.config.get_text_config()
        windows = [size for key in _WINDOWS if (size := getattr(config, key, None))]
        if config._attn_implementation not in ("sdpa", "eager"):  # the others take no such mask
            return 0
        tree = self._tree(PROBE)
        works = self._agrees(lambda: self._forward(tree, [path[-1] for path in tree.places]))
        return min([_MAX_TREE, *windows]) if works else 0

    def _agrees(self, shortcut: Callable[[], Tensor]) -> bool:
        """Whether `shortcut()` equals a plain pass's logits after each sequence of PROBE."""
        with torch.no_grad():
            plain = self._padded(PROBE)
            expected = self._forward(plain, [row[-1] for row in plain.places])
            try:
                error = (shortcut() - expected).abs().max()
            except Exception:  # architectures refuse what they do not support in many ways
                return False
        return bool(error <= 1e-4 * expected.abs().max())

    def expect_reuse(self, sequences: Sequence[Tokens]) -> None:
        """A hint that these sequences will be read again, for subclasses that cache."""

    def last_logits(self, sequences: Sequence[Tokens]) -> Tensor:
        """The logits of the token after each sequence, float32[sequences, vocabulary]."""
        ends = [(index, len(sequence) - 1) for index, sequence in enumerate(sequences)]
        return self.logits_at(sequences, ends)

    def logits_at(
        self, sequences: Sequence[Tokens], positions: Sequence[tuple[int, int]]
    ) -> Tensor:
        """The logits at each (sequence index, position), float32[positions, vocabulary]."""
        rows_of = defaultdict(list)
        for row, (index, _) in enumerate(positions):
            rows_of[index].append(row)
        parts, order = [], []
        for group in self.groups(sequences):
            if rows := sorted(row for index in group for row in rows_of[index]):
                batch = self.batch([sequences[index] for index in group])
                places = dict(zip(group, batch.places, strict=True))
                parts.append(
                    self.read(batch, [places[positions[r][0]][positions[r][1]] for r in rows])
                )
                order += rows
        return parts[0] if len(parts) == 1 else torch.cat(parts)[torch.tensor(order).argsort()]

    def groups(self, sequences: Sequence[Tokens]) -> list[list[int]]:
        """The sequences' indices, split into one list for each forward pass."""
        if self.tree_limit:
            return tree_groups(sequences, target=self.batch_tokens, limit=self.tree_limit)
        return padded_groups(sequences, target=self.batch_tokens)

    def batch(self, group: Sequence[Tokens]) -> PackedBatch:
        return self._tree(group) if self.tree_limit and len(group) > 1 else self._padded(group)

    def read(self, batch: PackedBatch, places: Sequence[int]) -> Tensor:
        """The logits at these indices of the flattened input, float32[places, vocabulary]."""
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
        """Within this, the output layer runs only at these indices of the flattened input."""
        index = torch.tensor(places, device=self.device)
        with self.model.get_output_embeddings().register_forward_pre_hook(
            lambda _, inputs: (inputs[0].flatten(0, 1)[index][None],)
        ):
            yield

    def _forward(self, batch: PackedBatch, places: Sequence[int]) -> Tensor:
        with self.without_dropout(), self.head_at(places):
            return self.model(**batch.inputs, use_cache=False).logits.squeeze(0).float()

    def _tree(self, group: Sequence[Tokens]) -> PackedBatch:
        tree = TokenTree()
        places: list[Sequence[int]] = [tree.add(sequence) for sequence in group]
        return PackedBatch(tree.inputs(self.device, self.model.dtype), group, places)

    def _padded(self, group: Sequence[Tokens]) -> PackedBatch:
        """No token sees what follows it, so padding on the right needs no mask."""
        width = max(map(len, group))
        rows = [sequence + sequence[-1:] * (width - len(sequence)) for sequence in group]
        places: list[Sequence[int]] = [
            range(row * width, row * width + len(sequence)) for row, sequence in enumerate(group)
        ]
        return PackedBatch({"input_ids": torch.tensor(rows, device=self.device)}, group, places)


class CachingLogitModel(LogitModel):
    """Caches the output of the `frozen` lower layers, for sequences given to `expect_reuse`.

    Several instances on one model may share `cache`. A sequence is always computed with the group
    in which it was first announced, so its rounding does not depend on what the cache held.
    """

    def __init__(self, model: Any, frozen: Sequence[nn.Module], cache: HiddenCache) -> None:
        super().__init__(model)
        self._frozen, self._cache = frozen, cache
        self._group_of: dict[Tokens, Group] = {}
        self._tokens_left = MAX_CACHE_BYTES // (4 * model.get_input_embeddings().weight.shape[1])
        self.sampled_states: dict[Tokens, Tensor] = {}  # set by the sampler for its completions

    @cached_property
    def can_skip(self) -> bool:
        """Whether cached outputs can replace the frozen layers without changing the logits."""

        def shortcut() -> Tensor:
            batch = self.batch(PROBE)
            with self._skipping(batch, self._compute(tuple(PROBE))):
                return self._forward(batch, [places[-1] for places in batch.places])

        return bool(self._frozen) and self._agrees(shortcut)

    def expect_reuse(self, sequences: Sequence[Tokens]) -> None:
        new = [sequence for sequence in dict.fromkeys(sequences) if sequence not in self._group_of]
        for indices in self.groups(new) if self.can_skip else ():
            group = tuple(new[index] for index in indices)
            self._tokens_left -= sum(map(len, group))
            if self._tokens_left >= 0:
                self._group_of |= dict.fromkeys(group, group)

    def read(self, batch: PackedBatch, places: Sequence[int]) -> Tensor:
        if not all(
            each in self.sampled_states or each in self._group_of for each in batch.sequences
        ):
            return self._forward(batch, places)
        with self._skipping(batch, {each: self._states(each) for each in batch.sequences}):
            return self._forward(batch, places)

    @contextmanager
    def recording(self) -> Iterator[list[Tensor]]:
        """Yields a list that gains the frozen layers' output, [tokens, hidden], at each pass."""
        passes: list[Tensor] = []
        with self._frozen[-1].register_forward_hook(
            lambda _, __, states: passes.append(states.flatten(0, 1))
        ):
            yield passes

    def _states(self, sequence: Tokens) -> Tensor:
        if sequence in self.sampled_states:
            return self.sampled_states[sequence]
        group = self._group_of[sequence]
        if group not in self._cache:
            self._cache[group] = self._compute(group)
            self._evict()
        return self._cache[group][sequence]

    def _evict(self) -> None:
        kept = sum(states.nbytes for group in self._cache.values() for states in group.values())
        if kept > MAX_CACHE_BYTES:
            for group in self._cache.keys() - set(self._group_of.values()):
                del self._cache[group]

    def _compute(self, group: Group) -> dict[Tokens, Tensor]:
        batch = self.batch(group)
        with torch.no_grad(), self.recording() as passes:
            self._forward(batch, [0])
        return {each: passes[0][list(at)] for each, at in zip(group, batch.places, strict=True)}

    @contextmanager
    def _skipping(self, batch: PackedBatch, states: dict[Tokens, Tensor]) -> Iterator[None]:
        """Within this, the frozen layers return `states` and compute nothing."""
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
