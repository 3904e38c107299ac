"""From `training.network` to its Flax module, which is built in or a user's own."""

import sys
from dataclasses import MISSING, fields
from pathlib import Path
from typing import Any, get_type_hints

import flax.linen as nn
import jax
import numpy as np
from pydantic import ConfigDict, Field, create_model

from ...spec.errors import InputError
from ...spec.settings import Training, UserCode
from ..envs.boxes import Image
from ..extensions import checked_settings, load_class
from ..trees import first_difference
from ..user_code import blame
from .modules import Activation, Cnn, Gru, Mlp, is_recurrent

_BUILT_IN = {"mlp": Mlp, "gru": Gru, "cnn": Cnn}


def activation_of(training: Training) -> Activation:
    return getattr(nn, training.activation)


def module_class(training: Training, base: Path) -> type[nn.Module]:
    if isinstance(code := training.network, UserCode):
        return load_class(code.reference, base, nn.Module, "flax.linen.Module")
    return _BUILT_IN[code]


def takes_image(module: type[nn.Module]) -> bool:
    return any(each.name == "image" for each in fields(module))


def make_module(
    training: Training, base: Path, inputs: int, outputs: int, gain: float, image: Image | None
) -> nn.Module:
    """The arm's network. It is given `hidden`, `gain`, `activation` and `image` if it has those."""
    code, module = training.network, module_class(training, base)
    name = code.reference if isinstance(code, UserCode) else code
    own = {each.name: each for each in fields(module) if each.name not in ("parent", "name")}
    if "outputs" not in own:
        raise InputError(f"{name} needs the field `outputs: int`, its output's size.")
    if "image" in own and image is None:
        raise InputError(
            f"{name} needs an image, but no part of the observation is an array with two or three "
            "axes. Use mlp, or give the observation its shape."
        )
    offered = {  # on demand, since a setting that is never read counts as inactive
        "outputs": lambda: outputs,
        "gain": lambda: gain,
        "image": lambda: image,
        "hidden": lambda: training.hidden,
        "activation": lambda: activation_of(training),
    }
    given: dict[str, Any] = {key: value() for key, value in offered.items() if own.pop(key, None)}
    if not isinstance(code, UserCode):
        return module(**given)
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
    leading = (2, 3) if is_recurrent(network) else (3,)
    given = example_arguments(network, leading, inputs)
    result, variables = jax.eval_shape(network.init_with_output, jax.random.key(0), *given)
    if others := set(variables) - {"params"}:
        raise InputError(
            f"{reference} keeps variables in {', '.join(sorted(others))}, but a network may have "
            "only params. Use LayerNorm in place of BatchNorm."
        )
    jax.eval_shape(network.apply, variables, *given)  # with no random keys, as dropout would want
    wanted: Any = np.zeros((*leading, outputs), np.float32)
    duty = f"map [batch, {inputs}] to [batch, outputs]"
    if is_recurrent(network):
        wanted = wanted, jax.tree.map(lambda leaf: np.stack([leaf] * leading[0]), given[0])
        duty = "return its outputs and its memory after each step, both as [step, batch, ...]"
    if difference := first_difference(result, wanted):
        raise InputError(
            f"{reference} must {duty}. With outputs={outputs} and an input of "
            f"{[*leading, inputs]}, {difference}."
        )


def example_arguments(network: nn.Module, leading: tuple[int, ...], inputs: int) -> tuple[Any, ...]:
    """Zeros to call it with. `leading` is [step, batch] if it is recurrent, and else [batch]."""
    x = np.zeros((*leading, inputs), np.float32)
    if not is_recurrent(network):
        return (x,)
    memory = jax.tree.map(lambda leaf: np.stack([leaf] * leading[1]), network.initial_memory())
    return memory, x, np.zeros(leading, bool)
