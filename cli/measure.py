"""`studyctl measure`."""

import json
import math
import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..spec.errors import InputError
from ..spec.phrases import one_line

if TYPE_CHECKING:
    from ..runtime.cmr.measure.encoding import EncodedModel
    from ..runtime.cmr.measure.readings import Sampling


def measure(
    model: Annotated[
        str,
        typer.Argument(
            help="A name on the Hub, or the folder of a model, an adapter, a Trainer's checkpoint "
            "or a profile."
        ),
    ],
    twins: Annotated[list[Path], typer.Argument(help="Twin files, one for each family.")],
    against: Annotated[
        str | None, typer.Option(metavar="MODEL", help="Give the drift from this model.")
    ] = None,
    chat_template: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A Jinja template in place of the tokenizer's."),
    ] = None,
    chat_template_kwargs: Annotated[
        str,
        typer.Option(metavar="JSON", help="The template's arguments. Thinking is off by default."),
    ] = "{}",
    decision_token: Annotated[
        list[str] | None,
        typer.Option(metavar="TOKEN", help="By default the template's. Repeat it for a set."),
    ] = None,
    prefill: Annotated[
        str | None,
        typer.Option(metavar="TEXT", help="The start of the reply, which the decision follows."),
    ] = None,
    pos_only: Annotated[
        bool, typer.Option("--pos-only", help="The common margin is the pos side's alone.")
    ] = False,
    samples: Annotated[
        int, typer.Option(min=0, max=256, metavar="N", help="Of each side; 0 for margins only.")
    ] = 4,
    max_new_tokens: Annotated[
        int, typer.Option(min=1, max=8192, metavar="N", help="The longest sample.")
    ] = 64,
    temperature: Annotated[
        float, typer.Option(metavar="T", help="Of the samples; 0 for one greedy sample.")
    ] = 1.0,
    seed: Annotated[int, typer.Option(min=0, metavar="N", help="Seeds the samples.")] = 0,
    device: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="cpu, cuda or cuda:N. By default a GPU if there is one."),
    ] = None,
    tokenizer: Annotated[
        str | None, typer.Option(metavar="MODEL", help="For a model that was saved without one.")
    ] = None,
    base_model: Annotated[
        str | None, typer.Option(metavar="MODEL", help="The model of an adapter, if it has moved.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, with every margin.")] = False,
) -> None:
    """Measure a language model's margins, AUC and call rates on twins, and its drift."""
    from ..runtime.cmr.measure.checkpoints import find_checkpoints
    from ..runtime.control.checks.inputs import require_extra
    from ..spec.chats import read_twins
    from ..spec.kinds.cmr.files import read_template
    from ..spec.kinds.cmr.method import Decision

    if not 0 <= temperature < math.inf:
        raise InputError(f"--temperature is a number from 0 up, not {temperature:g}.")
    if "" in (decision_token or ()):
        raise InputError("--decision-token is empty. Quote it, as in '<tool_call>'.")
    require_extra("cmr")
    template = read_template(chat_template) if chat_template else None
    kwargs = _template_kwargs(chat_template_kwargs)
    files = {path: read_twins(_regular(path)) for path in twins}
    names = {"model": model} | ({} if against is None else {"against": against})
    found = find_checkpoints(names, base_model, tokenizer)

    # These load torch, which takes seconds.
    from ..reporting.kinds.cmr.measurement import render, summarise
    from ..runtime.cmr.measure.encoding import Rendering, encode_models
    from ..runtime.cmr.measure.readings import Sampling, choose_device, describe

    device = choose_device(device)
    rendering = Rendering(template, kwargs, Decision.of(tuple(decision_token or ()), prefill))
    sampling = Sampling(samples, max_new_tokens, temperature, seed)
    try:
        models = encode_models(found, files, rendering, max_new_tokens if samples else 0)
    except InputError as error:
        raise InputError(_with_options(str(error))) from None
    settings = {
        "model": model,
        "against": against,
        "revisions": {role: (it.adapter or it.model).revision for role, it in found.items()},
        "chat_template": chat_template and str(chat_template),
        "chat_template_kwargs": kwargs,
        "pos_only": pos_only,
        "device": device,
        **vars(sampling),
    }
    described = [describe(file) for file in models["model"].files]
    summary = summarise(settings, described, _read(models, sampling, device))
    typer.echo(json.dumps(summary) if as_json else render(summary))


def _regular(path: Path) -> Path:
    """Twins are read once for each model, which a pipe does not allow."""
    if path.is_fifo():
        raise InputError(f"{one_line(str(path))} is a pipe. Write the twins to a file.")
    return path


def _template_kwargs(text: str) -> dict[str, Any]:
    from ..spec.chats.lines import RowError
    from ..spec.chats.parts import parse_embedded
    from ..spec.kinds.cmr.method import Cmr

    try:
        return Cmr().chat_template_kwargs | parse_embedded(text, "--chat-template-kwargs")
    except RowError as error:
        raise InputError(f"""{error} An example: '{{"reasoning_effort": "low"}}'""") from None


def _with_options(message: str) -> str:
    """The checks name a manifest's keys, for which this command has options."""
    keys = r"(?<= )chat_template(_kwargs)?(?=[ ,]|\.\s|\.$)"
    return re.sub(keys, lambda key: "--" + key[0].replace("_", "-"), message)


def _read(
    models: Mapping[str, "EncodedModel"], sampling: "Sampling", device: str
) -> dict[str, Any]:
    """Each model's readings, one model at a time, with progress bars on a terminal."""
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress
    from transformers.utils.logging import disable_progress_bar

    from ..runtime.cmr.measure.readings import read_model

    disable_progress_bar()
    console, readings = Console(stderr=True), {}
    with Progress(console=console, transient=True, disable=not console.is_interactive) as bars:
        for role, model in models.items():
            sides = sum(len(file.starts) for file in model.files)
            bar = bars.add_task(escape(model.name), total=sides * (2 if sampling.samples else 1))
            readings[role] = read_model(model, sampling, device, partial(bars.advance, bar))
    return readings
