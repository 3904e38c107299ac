"""What every kind builds its manifest and its settings from."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from pydantic import Field, create_model

from ..manifest import Manifest
from ..planning.activity import Gates, Setting, Values, written
from ..settings import Model

Learners = Mapping[str, type[Model]]  # each learner's own settings; the first is the default


def learners_model(learners: Learners) -> type[Model]:
    fields: dict[str, Any] = {
        name: (own, Field(default_factory=own)) for name, own in learners.items()
    }
    return create_model(
        "Learners", __base__=Model, __doc__="Each learner's own settings.", **fields
    )


def learners_field(model: type[Model]) -> Any:
    default = next(iter(model.model_fields))
    return Field(
        default_factory=model.model_construct,
        description="The learners of blocks that name none, with their settings. "
        f"By default {default}.",
        examples=[{default: {}}],
    )


def switch_field(model: type[Model]) -> Any:
    """A variant's block that does nothing until it is enabled."""
    return Field(default_factory=model, examples=[{"enabled": True}])


def variants_field(variant: type[Model]) -> Any:
    return Field(
        default_factory=lambda: {"default": variant.model_construct()},
        min_length=1,
        description="The variants, by name. By default one, named default, that changes nothing.",
    )


def training_changes(model: type[Model]) -> Any:
    description = "Changes to the task's. List each key under varies."
    return Field(default_factory=model, description=description)


def learner_changes(model: type[Model]) -> Any:
    description = "Changes to the learner's own settings. List each key under varies."
    return Field(default_factory=model.model_construct, description=description)


def matched_keys(training: type[Model], learner: type[Model]) -> tuple[str, ...]:
    return (
        *(f"training.{key}" for key in training.model_fields),
        *(f"learner.{key}" for key in learner.model_fields),
    )


def written_for(manifest: Manifest, task: str, learner: str, gates: Gates) -> Iterator[Setting]:
    """The settings of a task and a learner that a variant may change or that may be inactive."""
    for setting in written(manifest.tasks[task], ("tasks", task)):
        if setting.key in gates or setting.key.startswith("training."):
            yield setting
    yield from written(getattr(manifest.learners, learner), ("learners", learner), "learner.")


def group(values: Values, name: str, model: type[Model]) -> dict[str, Any]:
    """An arm's written values under `name`, for the keys that the model has."""
    keys = {key: f"{name}.{key}" for key in model.model_fields}
    return {key: values[dotted] for key, dotted in keys.items() if dotted in values}


def restorer(settings: type[Model], learners: Learners) -> Callable[[dict[str, Any], str], Any]:
    """A record does not say which class its learner's settings have; the learner's name does."""

    def restore(record: dict[str, Any], learner: str) -> Model:
        own = learners[learner].model_validate(record.get("learner", {}))
        return settings.model_validate(record | {"learner": own})

    return restore


def is_import_path(text: str) -> bool:
    module, _, name = text.partition(":")
    return all(part.isidentifier() for part in (*module.split("."), *name.split(".")))
