"""Forward passes of a causal language model that compute logits only at chosen positions."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from .memory import allowance, checkpointing, replaced_forward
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
    """Packs sequences into prefix trees if the model supports that, or else right-pads them.

    Args:
        model: A transformers causal LM. Its own autocast and gradient checkpointing are followed.
        bf16: Compute under bfloat16 autocast.
        gradient_checkpointing: Whether to recompute every layer in the backward pass, or none. By
            default a pass recomputes as many as it must to stay within the memory's allowance.
    """

    def __init__(
        self, model: Any, *, bf16: bool = False, gradient_checkpointing: bool | None = None
    ) -> None:
        self.model = model
        self._bf16, self._gradient_checkpointing = bf16, gradient_checkpointing
        self._is_exact = False
        self.was_autocast = False  # whether the latest pass ran under autocast

    @property
    def device(self) -> torch.device:
        return self.model.get_input_embeddings().weight.device

    @property
    def batch_tokens(self) -> int:
        return _CPU_TOKENS if self.device.type == "cpu" else _GPU_TOKENS

    @property
    def vocabulary(self) -> int:
        return self.model.get_output_embeddings().weight.shape[0]

    @cached_property
    def tree_limit(self) -> int:
        """The most tokens in a tree, or 0 for a model that cannot read trees, such as Mamba."""
        config = self.model.config.get_text_config()
        windows = [size for key in _WINDOWS if (size := getattr(config, key, None))]
        if config._attn_implementation not in ("sdpa", "eager"):  # the others take no such mask
            return 0
        tree = self._tree(PROBE)
        works = self.agrees(lambda: self._forward(tree, [path[-1] for path in tree.places]))
        return min([_MAX_TREE, *windows]) if works else 0

    def agrees(self, shortcut: Callable[[], Tensor], sequences: Sequence[Tokens] = PROBE) -> bool:
        """Whether `shortcut()` equals a plain pass's logits after each of the sequences."""
        with torch.no_grad(), self.without_dropout(), self.full_precision():
            plain = self._padded(sequences)
            expected = self._forward(plain, [row[-1] for row in plain.places])
            try:
                error = (shortcut() - expected).abs().max()
            except torch.OutOfMemoryError:
                raise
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

    def autocast(self) -> AbstractContextManager[Any]:
        """bfloat16 autocast, if it was asked for. Weights must not change within it."""
        is_on = self._bf16 and not self._is_exact
        return torch.autocast(self.device.type, torch.bfloat16) if is_on else nullcontext()

    @contextmanager
    def full_precision(self) -> Iterator[None]:
        """Within this, a model with fp32 weights computes in fp32: no autocast, and no TF32."""
        kind = self.device.type
        with ExitStack() as stack:
            stack.callback(setattr, self, "_is_exact", self._is_exact)
            self._is_exact = True
            # torch.set_float32_matmul_precision also reaches CPUs that have TF32 or bf16 units.
            for matmul in torch.backends.cuda.matmul, torch.backends.mkldnn.matmul:  # pyright: ignore
                stack.callback(setattr, matmul, "fp32_precision", matmul.fp32_precision)
                matmul.fp32_precision = "ieee"
            # A cast that was cached without grad would cut the gradient of a later pass.
            stack.callback(torch.clear_autocast_cache)
            # Weights of mixed types may not run at all without autocast.
            if all(each.dtype == torch.float32 for each in self.model.parameters()):
                stack.enter_context(torch.autocast(kind, enabled=False))
                # accelerate turns it on again inside the model's forward, before the first layer.
                stack.enter_context(
                    self.model.get_input_embeddings().register_forward_pre_hook(
                        lambda *_: torch.set_autocast_enabled(kind, False)
                    )
                )
            yield

    @contextmanager
    def head_at(self, places: Sequence[int]) -> Iterator[None]:
        """Within this, the output layer runs only at these indices of the flattened input."""
        index = torch.tensor(places, device=self.device)

        def select(_: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor]:
            self.was_autocast = torch.is_autocast_enabled(index.device.type)
            return (inputs[0].flatten(0, 1)[index][None],)

        with self.model.get_output_embeddings().register_forward_pre_hook(select):
            yield

    def _forward(self, batch: PackedBatch, places: Sequence[int]) -> Tensor:
        with self.without_dropout(), self.head_at(places), self.autocast(), self._checkpointing():
            return self.model(**batch.inputs, use_cache=False).logits.squeeze(0).float()

    def _checkpointing(self) -> AbstractContextManager[None]:
        if not torch.is_grad_enabled():
            return nullcontext()
        if self._gradient_checkpointing is None:
            return checkpointing(self.model, keep=allowance(self.model) / 2)
        return checkpointing(self.model, keep=0 if self._gradient_checkpointing else math.inf)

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
    in which it was first announced, in full precision, so its rounding does not depend on what the
    cache held.
    """

    def __init__(
        self, model: Any, frozen: Sequence[nn.Module], cache: HiddenCache, **options: Any
    ) -> None:
        super().__init__(model, **options)
        self._frozen, self._cache = frozen, cache
        self._group_of: dict[Tokens, Group] = {}
        self._tokens_left = MAX_CACHE_BYTES // (4 * model.get_input_embeddings().weight.shape[1])
        self.sampled_states: dict[Tokens, Tensor] = {}  # of the sampler's latest completions
        self._sampled_bytes = 0

    @cached_property
    def can_skip(self) -> bool:
        """Whether cached outputs can replace the frozen layers without changing the logits."""

        def shortcut() -> Tensor:
            batch = self.batch(PROBE)
            with self._skipping(batch, self._compute(tuple(PROBE))):
                return self._forward(batch, [places[-1] for places in batch.places])

        return bool(self._frozen) and self.agrees(shortcut)

    def expect_reuse(self, sequences: Sequence[Tokens]) -> None:
        new = [sequence for sequence in dict.fromkeys(sequences) if sequence not in self._group_of]
        for indices in self.groups(new) if self.can_skip else ():
            group = tuple(new[index] for index in indices)
            self._tokens_left -= sum(map(len, group))
            if self._tokens_left >= 0:
                self._group_of |= dict.fromkeys(group, group)

    def keep_sampled(self, sequence: Tokens, states: Tensor) -> None:
        """Keep the frozen layers' output for a sampled sequence, if there is room for it."""
        self._sampled_bytes += states.nbytes
        if self._sampled_bytes <= MAX_CACHE_BYTES:
            self.sampled_states[sequence] = states

    def forget_sampled(self) -> None:
        self.sampled_states, self._sampled_bytes = {}, 0

    def read(self, batch: PackedBatch, places: Sequence[int]) -> Tensor:
        sampled = {} if self._is_exact else self.sampled_states  # they may be of bf16 passes
        if not all(each in sampled or each in self._group_of for each in batch.sequences):
            return self._forward(batch, places)
        states = {it: sampled[it] if it in sampled else self._states(it) for it in batch.sequences}
        with self._skipping(batch, states):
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
        with torch.no_grad(), self.full_precision(), self.recording() as passes:
            self._forward(batch, [0])
        return {each: passes[0][list(at)] for each, at in zip(group, batch.places, strict=True)}

    @contextmanager
    def _skipping(self, batch: PackedBatch, states: dict[Tokens, Tensor]) -> Iterator[None]:
        """Within this, the frozen layers return `states` and compute nothing."""
        shape, example = batch.inputs["input_ids"].shape, states[batch.sequences[0]]
        hidden = example.new_zeros(shape.numel(), example.shape[1])
        for sequence, places in zip(batch.sequences, batch.places, strict=True):
            hidden[list(places)] = states[sequence]
        with ExitStack() as stack:
            for layer in self._frozen:
                stack.enter_context(
                    replaced_forward(layer, lambda *_, **__: hidden.unflatten(0, shape))
                )
            yield
