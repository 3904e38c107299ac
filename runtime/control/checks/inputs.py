"""Pinning a study to what its files hold, and to a commit of each model on the Hub."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ....spec.errors import InputError
from ....spec.inputs import COMMIT, Input, contents_digest
from ....spec.kinds import KINDS
from ....spec.phrases import listed, one_line
from ....spec.profile import Profile
from ....spec.study import Arm, Study

_CONFIG = "config.json"


def require_extra(kind: str) -> None:
    if missing := [module for module in KINDS[kind].modules if find_spec(module) is None]:
        raise InputError(
            f"A {kind} study needs {listed(missing)}. Install studyctl with its `{kind}` extra; "
            f"in a checkout: pip install '.[{kind}]'"
        )


def pin_inputs(study: Study, stored: Study | None, same: Mapping[str, str]) -> Study:
    """The study with a digest of each input file, and a commit of each model on the Hub.

    The Hub is asked only about models that the `stored` study has not pinned yet. `same` maps the
    digests of edited inputs that were shown not to matter to the stored ones.
    """
    inputs = KINDS[study.kind].inputs
    if not any(any(inputs(arm.settings)) for arm in study.arms):
        return study
    commits = _commits(study) | (_commits(stored) if stored else {})

    @cache
    def pin(source: Input) -> str:
        if not source.is_on_hub(study.base):
            return same.get(digest := contents_digest(source, study.base), digest)
        model = (source.location, source.revision)
        if model not in commits:
            require_extra(study.kind)
            commits[model] = COMMIT + fetch_config(*model).parent.name  # snapshots/COMMIT/
        return commits[model]

    arms = (
        replace(arm, pins={source.key: pin(source) for source in inputs(arm.settings)})
        for arm in study.arms
    )
    return replace(study, arms=tuple(arms))


def commit_of(profile: Profile, model: str) -> str | None:
    pinned = _on_hub(profile.kind, profile)
    return next((pin.removeprefix(COMMIT) for each, pin in pinned if each.location == model), None)


def changed_input(profile: Profile, base: Path, same: Mapping[str, str]) -> str | None:
    """The first input file or folder that no longer holds what was pinned, if there is one."""
    for source in KINDS[profile.kind].inputs(profile.settings):
        if (pin := profile.pins.get(source.key)) is None or pin.startswith(COMMIT):
            continue
        try:
            digest = contents_digest(source, base)
        except InputError:
            return source.location
        if same.get(digest, digest) != pin:
            return source.location
    return None


def model_config(study: Study, arm: Arm, key: str) -> Mapping[str, Any]:
    """The config.json of the model that the setting `key` names."""
    inputs = KINDS[study.kind].inputs(arm.settings)
    model, pin = next(source.location for source in inputs if source.key == key), arm.pins[key]
    on_hub = pin.startswith(COMMIT)
    path = fetch_config(model, pin.removeprefix(COMMIT)) if on_hub else study.base / model / _CONFIG
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError, RecursionError) as error:
        raise InputError(one_line(f"{path} is not a model's configuration: {error}.")) from None


def _on_hub(kind: str, work: Arm | Profile) -> Iterator[tuple[Input, str]]:
    for source in KINDS[kind].inputs(work.settings):
        if (pin := work.pins.get(source.key, "")).startswith(COMMIT):
            yield source, pin


def _commits(study: Study) -> dict[tuple[str, str | None], str]:
    pinned = (entry for arm in study.arms for entry in _on_hub(study.kind, arm))
    return {(source.location, source.revision): pin for source, pin in pinned}


@cache
def fetch_config(model: str, revision: str | None) -> Path:
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(model, _CONFIG, revision=revision))
    except Exception as error:  # the Hub's client and its transport share no base class
        why = next(iter(str(error).splitlines()), type(error).__name__)
        at = f" at {revision}" if revision else ""
        raise InputError(
            one_line(f"{model}{at} is no folder, and the Hugging Face Hub did not give it: {why}")
            + "\nCheck the name, the revision and the network. A gated model needs `hf auth login`."
        ) from None
