"""The Flax modules that `training.network` can name: the built-in MLP, or a user's own."""

import sys
from collections.abc import Sequence
from dataclasses import MISSING, fields
from itertools import pairwise
from pathlib import Path
from typing import Any, get_type_hints

import flax.linen as nn
import jax
import numpy as np
from pydantic import ConfigDict, Field, create_model

from ...spec.errors import InputError
from ...spec.settings import Training, UserCode
from ..extensions import checked_settings, load_class
from ..user_code import blame

# {"Dense_0": {"kernel": [input, output], "bias": [output]}, ...}: the parameters of an Mlp.
DenseWeights = dict[str, dict[str, np.ndarray]]

_HIDDEN_GAIN = np.sqrt(2)


class Mlp(nn.Module):
    """Tanh layers, then a linear one, with orthogonal first weights (Saxe et al., 2014)."""

    outputs: int
    hidden: Sequence[int]
    gain: float = 1.0  # of the last layer's first weights

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        def dense(size: int, gain: float) -> nn.Dense:
            # Without this precision a GPU would round the inputs to 10 bits.
            return nn.Dense(size, kernel_init=nn.initializers.orthogonal(gain), precision="highest")

        for size in self.hidden:
            x = nn.tanh(dense(size, _HIDDEN_GAIN)(x))
        return dense(self.outputs, self.gain)(x)

    @nn.nowrap
    def initial_weights(self, random: np.random.Generator, inputs: int) -> DenseWeights:
        """Parameters as `init` draws them, but by NumPy, so that nothing has to be compiled."""
        shapes = pairwise((inputs, *self.hidden, self.outputs))
        gains, weights = [_HIDDEN_GAIN] * len(self.hidden) + [self.gain], {}
        for number, (shape, gain) in enumerate(zip(shapes, gains, strict=True)):
            q, r = np.linalg.qr(random.standard_normal((max(shape), min(shape))))
            q = (gain * q * np.sign(np.diag(r))).astype(np.float32)
            kernel, bias = q if q.shape == shape else q.T, np.zeros(shape[1], np.float32)
            weights[f"Dense_{number}"] = {"kernel": kernel, "bias": bias}
        return weights


def make_module(
    training: Training, base: Path, inputs: int, outputs: int, gain: float
) -> nn.Module:
    """The arm's network. A user's is given `hidden` and `gain` only if it has those fields."""
    if not isinstance(code := training.network, UserCode):
        return Mlp(outputs, training.hidden, gain)
    module = load_class(code.reference, base, nn.Module, "flax.linen.Module")
    own = {each.name: each for each in fields(module) if each.name not in ("parent", "name")}
    if own.pop("outputs", None) is None:
        raise InputError(f"{code.reference} needs the field `outputs: int`, its output's size.")
    given: dict[str, Any] = {"outputs": outputs}
    if own.pop("hidden", None):
        given["hidden"] = training.hidden
    if own.pop("gain", None):
        given["gain"] = gain
    with blame(f"Building {code.reference}"):
        types = get_type_hints(module, {**vars(nn.module), **_globals_of(module)})
        declared: dict[str, Any] = {
            name: (types[name], _default(each.default, each.default_factory))
            for name, each in own.items()
        }
        config = ConfigDict(arbitrary_types_allowed=True)
        settings = checked_settings(create_model("Settings", __config__=config, **declared), code)
        network = module(**given, **dict(settings))
        _check_shapes(network, code.reference, inputs, outputs)
    return network


def _globals_of(module: type) -> dict[str, Any]:
    return vars(sys.modules[module.__module__])


def _default(value: Any, factory: Any) -> Any:
    if factory is not MISSING:
        return Field(default_factory=factory)
    return ... if value is MISSING else value


def _check_shapes(network: nn.Module, reference: str, inputs: int, outputs: int) -> None:
    batch = jax.ShapeDtypeStruct((3, inputs), np.float32)
    result, variables = jax.eval_shape(network.init_with_output, jax.random.key(0), batch)
    if others := set(variables) - {"params"}:
        raise InputError(
            f"{reference} keeps variables in {', '.join(sorted(others))}, but a network may have "
            "only params. Use LayerNorm in place of BatchNorm."
        )
    jax.eval_shape(network.apply, variables, batch)  # with no random keys, as dropout would want
    if getattr(result, "shape", None) != (3, outputs):
        found = list(result.shape) if hasattr(result, "shape") else f"a {type(result).__name__}"
        raise InputError(
            f"{reference} must map [batch, {inputs}] to [batch, outputs]. With outputs={outputs} "
            f"and a batch of 3 it returned {found}."
        )
