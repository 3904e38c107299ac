"""Finds the parts of a saved model from a user's name for it. Imports no torch."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ....spec.errors import InputError
from ....spec.inputs import model_folder
from ....spec.phrases import listed, one_line
from ....spec.records.paths import STUDY_FILE
from ...control.checks.inputs import fetch_config

_CONFIG, _ADAPTER, _PROFILE_WEIGHTS = "config.json", "adapter_config.json", "weights"
_TOKENIZERS = ("tokenizer_config.json", "tokenizer.json")
_WEIGHTS = ("*.safetensors", "pytorch_model*.bin", "adapter_model.bin")
_MAX_DEPTH = 6  # of a profile's weights within its study's folder


class Place(NamedTuple):
    name: str  # on the Hub, or a folder's path
    revision: str | None = None


class Checkpoint(NamedTuple):
    name: str  # as the user gave it
    model: Place
    adapter: Place | None
    tokenizer: Place


class _Saved(NamedTuple):
    model: Place
    adapter: Place | None
    tokenizer: Place | None


def find_checkpoints(
    names: Mapping[str, str], base_model: str | None, tokenizer: str | None
) -> dict[str, Checkpoint]:
    """The model that each role names: a folder, a profile or NAME[@REVISION] on the Hub.

    `base_model` replaces an adapter's own. Each gets `tokenizer`, or else its own, or another's.
    """
    found = {role: _find_saved(name, base_model) for role, name in names.items()}
    if base_model and not any(each.adapter for each in found.values()):
        raise InputError("--base-model is for adapters, and none is measured. Leave it out.")
    given = _find_tokenizer(tokenizer) if tokenizer else None
    spare = given or next((each.tokenizer for each in found.values() if each.tokenizer), None)
    if spare is None:
        name = one_line(next(iter(names.values())))
        raise InputError(f"{name} was saved without a tokenizer. Name one as --tokenizer MODEL.")
    return {
        role: Checkpoint(names[role], model, adapter, given or own or spare)
        for role, (model, adapter, own) in found.items()
    }


def _find_saved(name: str, base_model: str | None = None) -> _Saved:
    place, settings = _find(name)
    tokenizer = _tokenizer_near(place)
    if settings.name != _ADAPTER:
        return _Saved(place, None, tokenizer)
    named = base_model or _base_of(settings)
    try:
        base, settings = _find(named, _CONFIG)
    except InputError as error:
        cause = f"{one_line(name)} is an adapter of {one_line(named)}. {error}"
        raise InputError(f"{cause}\nGive the model that it adapts as --base-model.") from None
    return _Saved(base, place, tokenizer or _tokenizer_near(base))


def _find_tokenizer(name: str) -> Place:
    """A folder or a model on the Hub that holds a tokenizer."""
    is_own_folder = any(os.path.isfile(Path(name, file)) for file in _TOKENIZERS)  # noqa: PTH113
    if found := Place(name) if is_own_folder else _find_saved(name).tokenizer:
        return found
    raise InputError(f"--tokenizer: {one_line(name)} holds no tokenizer.")


def _find(name: str, *wanted: str) -> tuple[Place, Path]:
    """Where `name` is, and the first of the `wanted` files that it has."""
    wanted = wanted or (_ADAPTER, _CONFIG)
    if not name or not (folder := model_folder(name, Path())):
        return _on_hub(name, may_adapt=_ADAPTER in wanted)
    for place in (folder, folder / _PROFILE_WEIGHTS):
        for file in filter(os.path.isfile, (place / each for each in wanted)):
            if not any(any(place.glob(pattern)) for pattern in _WEIGHTS):
                raise InputError(f"{one_line(str(place))} has a {file.name}, but no weights.")
            return Place(str(place)), file
    fix = f" Name one of these within it: {inner}." if (inner := _models_within(folder)) else ""
    raise InputError(one_line(f"{name} holds no model (no {' or '.join(wanted)}).{fix}"))


def _on_hub(name: str, *, may_adapt: bool) -> tuple[Place, Path]:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.utils import validate_repo_id  # pyright: ignore[reportPrivateImportUsage]

    if os.path.isfile(name):  # noqa: PTH113 (never raises)
        raise InputError(f"{one_line(name)} is a file. Name a model's folder, then the twin files.")
    model, _, revision = name.partition("@")
    try:
        validate_repo_id(model)
    except ValueError:
        raise InputError(f"There is no folder {one_line(name)}.") from None
    file = None
    if may_adapt:
        with suppress(Exception):  # most models are no adapters, and other faults show below
            file = Path(hf_hub_download(model, _ADAPTER, revision=revision or None))
    file = file or fetch_config(model, revision or None)
    return Place(model, file.parent.name), file  # snapshots/COMMIT/


def _base_of(adapter: Path) -> str:
    try:
        settings = json.loads(adapter.read_bytes())
        base, revision = settings.get("base_model_name_or_path"), settings.get("revision")
    except (OSError, ValueError, AttributeError, RecursionError) as error:
        raise InputError(one_line(f"{adapter} does not describe an adapter: {error}.")) from None
    if not (base and isinstance(base, str)):
        raise InputError(f"{one_line(str(adapter))} names no model. Give it as --base-model.")
    return f"{base}@{revision}" if revision and not model_folder(base, Path()) else base


def _tokenizer_near(place: Place) -> Place | None:
    if place.revision:
        from huggingface_hub import hf_hub_download

        for file in _TOKENIZERS:
            with suppress(Exception):
                hf_hub_download(place.name, file, revision=place.revision)
                return place
        return None
    folder = Path(place.name)
    # A Trainer may keep the tokenizer in its output folder alone.
    for each in [folder, *[folder.parent] * folder.name.startswith("checkpoint-")]:
        if any((each / file).is_file() for file in _TOKENIZERS):
            return Place(str(each))
    return None


def _models_within(folder: Path) -> str:
    """A Trainer's checkpoints or a study's profiles."""
    depths = range(_MAX_DEPTH) if (folder / STUDY_FILE).is_file() else range(1)
    patterns = ["checkpoint-*", *("*/" * depth + _PROFILE_WEIGHTS for depth in depths)]
    return listed((path for pattern in patterns for path in sorted(folder.glob(pattern))), 4)
