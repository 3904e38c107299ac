"""Fields and models from which the kinds build their manifests."""

from collections.abc import Mapping
from copy import copy
from typing import Any

from pydantic import Field, create_model

from ..settings import Model


def learners_model(learners: Mapping[str, type[Model]], base: type[Model] = Model) -> type[Model]:
    """The model of `learners`, from each built-in learner's settings. The first is the default."""
    fields: dict[str, Any] = {
        name: (own, Field(default_factory=own)) for name, own in learners.items()
    }
    return create_model("Learners", __base__=base, __doc__="Each learner's own settings.", **fields)


def with_default(model: type[Model], name: str, default: Any) -> Any:
    """A model's field with another default, for a subclass. It keeps its limits and description."""
    field = copy(model.model_fields[name])
    field.default = default
    return field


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
