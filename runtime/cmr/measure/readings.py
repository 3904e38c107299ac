"""A saved model's margins and samples on twins. They are raw: only reports judge them."""

import gc
import warnings
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ....spec.errors import InputError
from ....spec.phrases import one_line
from ...user_code import blame
from ..calls import count_calls
from ..logit_model import CachingLogitModel
from ..margins import read_margins
from ..training.sampling import Sampler
from ..training.student import load_model
from .checkpoints import Place
from .encoding import EncodedFile, EncodedModel

_SAMPLES_AT_ONCE = 256  # bounds the random numbers in memory, and paces the progress bar
_GREEDY = 1e-6  # a temperature at which only the likeliest token is drawn

Reading = dict[str, Any]
Advance = Callable[[int], None]  # is told how many more sides are done


@dataclass
class Sampling:
    samples: int  # of each side
    max_new_tokens: int
    temperature: float
    seed: int

    def __post_init__(self) -> None:
        if not self.temperature:  # greedy samples are all alike
            self.samples = min(self.samples, 1)


def choose_device(wanted: str | None) -> str:
    """The device named, if torch has it. By default the GPU if there is one."""
    count = torch.cuda.device_count()
    known = ["cpu", *["cuda"] * bool(count), *(f"cuda:{index}" for index in range(count))]
    if wanted is not None and wanted not in known:
        raise InputError(f"--device: torch finds no {one_line(wanted)}, only {', '.join(known)}.")
    return wanted or ("cuda" if count else "cpu")


def describe(file: EncodedFile) -> dict[str, Any]:
    """What a report needs to know of a twin file, whichever model is measured."""
    twins, sides = file.twins, (file.family.pos, file.family.neg or [])
    return {
        "file": str(file.path),
        "decision": file.family.point.to_record(),
        "reads_calls": all(each.is_readable for each in file.calls),
        "without_neg": sum(twin.neg is None for twin in twins),
        "repeated_sides": sum(len(each) - len(set(each)) for each in sides),
        # Where neither side lists tools, they may stand in a message.
        "no_tool_offered": [bool(t.pos.tools and t.neg and not t.neg.tools) for t in twins],
    }


def read_model(
    model: EncodedModel, sampling: Sampling, device: str, advance: Advance
) -> list[Reading]:
    """For each file, its `margins` and any `samples`. The weights are freed on return."""
    try:
        return _read_files(model, sampling, device, advance)
    except FloatingPointError:
        raise InputError(f"{model.name} gives logits that are not finite numbers.") from None
    except torch.OutOfMemoryError:
        raise InputError(
            f"{model.name} does not fit on {device}. Lower --samples, or give --device cpu."
        ) from None
    finally:
        gc.collect()
        torch.cuda.empty_cache()


def _read_files(
    model: EncodedModel, sampling: Sampling, device: str, advance: Advance
) -> list[Reading]:
    network = load_model(model.source, device)
    if adapter := model.checkpoint.adapter:
        network = _with_adapter(network, adapter)
    lm, readings = CachingLogitModel(network, [], {}), []
    for file in model.files:
        margins = read_margins(lm, file.family.sides, file.family.tokens)
        if not margins.isfinite().all():
            raise FloatingPointError
        advance(len(margins))
        samples = _sample(lm, model, file, sampling, advance) if sampling.samples else None
        readings.append({"margins": _by_side(margins.tolist(), file), "samples": samples})
    return readings


def _with_adapter(network: Any, adapter: Place) -> Any:
    from peft import PeftModel

    with blame(f"Loading the adapter {adapter.name}"), warnings.catch_warnings():
        # PEFT would go on with blank adapters, and the base model would be measured.
        warnings.filterwarnings("error", "Found missing adapter keys")
        try:
            adapted = PeftModel.from_pretrained(network, adapter.name, revision=adapter.revision)
        except UserWarning:
            raise InputError(
                f"The adapter {one_line(adapter.name)} lacks weights for some layers of "
                f"{type(network).__name__}. Merge it into its model, and measure that."
            ) from None
    if adapted.active_peft_config.is_prompt_learning:
        raise InputError(f"{one_line(adapter.name)} is a learned prompt, which cannot be measured.")
    return adapted.get_base_model().eval().requires_grad_(False)


def _sample(
    lm: CachingLogitModel,
    model: EncodedModel,
    file: EncodedFile,
    sampling: Sampling,
    advance: Advance,
) -> dict[str, Any]:
    """How many of each side's samples take the decision, and the totals of `count_calls`."""
    length = sampling.max_new_tokens if file.calls else 1
    sampler = Sampler(lm, model.stop_tokens, length, max(sampling.temperature, _GREEDY))
    rng = np.random.default_rng(sampling.seed)  # so that two models share their random numbers
    taken: list[int] = []
    totals: Counter[str] = Counter()
    step = max(1, _SAMPLES_AT_ONCE // sampling.samples)
    for first in range(0, len(file.starts), step):
        groups = sampler.sample(file.starts[first : first + step], sampling.samples, rng)
        for side, group in enumerate(groups, first):
            if file.calls:
                counts = count_calls(group, file.calls[side], model.text_of, model.stop_tokens)
                taken.append(counts["calls"])
                totals += counts
            else:
                taken.append(sum(sample[0] in file.family.tokens for sample in group))
        advance(len(groups))
    names = ("opened", "strays", "cut_off")
    return _by_side(taken, file) | {name: totals[name] for name in names}


def _by_side(values: list[Any], file: EncodedFile) -> dict[str, Any]:
    count = len(file.twins)
    return {"pos": values[:count], "neg": values[count:] or None}
