"""Recipes: small TOML files of training settings, each laid over the default one."""

import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeAlias, TypeVar

from pydantic import Field, ValidationError, model_validator

from edgesift.calibrate import Goal
from edgesift.errors import EdgesiftError
from edgesift.model.ops.binarize import MAX_LEVELS
from edgesift.preprocessing import Box

MAX_SIZE = 512
_SHIPPED = Path(__file__).with_name("recipes")
_MAX_FILE_BYTES = 2**20

Auto: TypeAlias = Literal["auto"]
Share: TypeAlias = Annotated[float, Field(ge=0, le=1)]
_Settings = TypeVar("_Settings", bound=Goal)


class Recipe(Goal):
    """recipes/default.toml holds the defaults and says what each setting means."""

    size: Annotated[int, Field(ge=1, le=MAX_SIZE)] | Auto
    fit: Literal["stretch", "crop"]
    region: Annotated[Box, Field(strict=False)] | Auto  # TOML has lists, not tuples.
    student: str
    head: Literal["pooled", "cells"] | Auto
    background: str
    weights: str
    width: Annotated[int, Field(ge=16, le=1024)] | Auto
    levels: Annotated[int, Field(ge=1, le=MAX_LEVELS)] | Auto
    exits: Annotated[list[Share], Field(max_length=5)] | Auto
    exit_epochs: Annotated[float, Field(gt=0, le=10)]
    members: Annotated[list[str], Field(max_length=10)]
    keep: Annotated[float, Field(gt=0, le=1)]
    grow: bool
    accuracy: Annotated[float, Field(gt=0, le=1)] | Auto
    max_parameters: Annotated[int, Field(ge=1)] | Auto
    seed_width: Annotated[float, Field(gt=0, le=1)]
    seed_density: Annotated[float, Field(gt=0, le=1)]
    partial_area: Annotated[float, Field(ge=0, lt=1)]
    together: Annotated[float, Field(ge=0, le=10)]
    gradient: Literal["sampled", "exact"]
    teacher: bool | str
    teacher_weights: str
    temperature: Annotated[float, Field(ge=0.1, le=100)]
    alpha: Share
    epochs: Annotated[float, Field(gt=0)] | Auto
    validation_images: Annotated[int, Field(ge=1, le=100_000)]
    batch_size: Annotated[int, Field(ge=2, le=4096)]
    learning_rate: Annotated[float, Field(gt=0, le=1)]
    fine_tuning_rate: Annotated[float, Field(gt=0, le=1)] | Auto
    frozen: Share | Auto
    smoothing: Annotated[float, Field(ge=0, lt=1)] | Auto
    shift: Annotated[float, Field(ge=0, le=0.5)]
    warp: Annotated[float, Field(ge=0, le=3)] | Auto
    light: Annotated[float, Field(ge=0, le=2)] | Auto
    mirror: bool | Auto
    small_images_first: Annotated[float, Field(ge=0, le=0.9)] | Auto

    @property
    def inputs(self) -> list[str]:
        """The settings that may name a file."""
        return [self.weights, str(self.teacher), self.teacher_weights, self.profile]

    @model_validator(mode="after")
    def _growing_stands_alone(self) -> Self:
        if self.grow != (self.accuracy != "auto"):
            raise ValueError("grow=true and a target, such as accuracy=0.95, go together: set both")
        if self.grow and (self.keep < 1 or self.members):
            raise ValueError(
                "grow=true trains one network and sizes it itself, so it takes no keep or members"
            )
        return self


def load_recipe(source: str | Path = "default", changes: Iterable[str] = ()) -> Recipe:
    """A shipped recipe by name, or a TOML file, with `changes` such as "alpha=0.5" laid over it."""
    try:
        settings = tomllib.loads(recipe_text("default")) | tomllib.loads(recipe_text(source))
    except tomllib.TOMLDecodeError as error:
        raise EdgesiftError(f"the recipe {source} is not valid TOML: {error}") from None
    return _validated(Recipe, settings | dict(map(_parse_change, changes)))


def load_goal(changes: Iterable[str] = ()) -> Goal:
    """Only the keys that say when to stop early."""
    return _validated(Goal, dict(map(_parse_change, changes)))


def _validated(kind: type[_Settings], settings: dict[str, Any]) -> _Settings:
    try:
        return kind.model_validate(settings)
    except ValidationError as error:
        problem = error.errors()[0]
        if not problem["loc"]:
            raise EdgesiftError(str(problem["ctx"]["error"])) from None
        key = problem["loc"][0]
        if problem["type"] == "extra_forbidden":
            raise EdgesiftError(
                f"unknown recipe key {key!r}: the keys are {', '.join(kind.model_fields)}"
            ) from None
        raise EdgesiftError(f"recipe key {key!r}: {problem['msg']}, not {problem['input']!r}") from None


def recipe_text(source: str | Path) -> str:
    shipped = {path.stem: path for path in sorted(_SHIPPED.glob("*.toml"))}
    path = shipped.get(str(source), Path(source))
    if not path.is_file():
        raise EdgesiftError(f"the recipe {str(source)!r} is neither a file nor one of: {', '.join(shipped)}")
    if path.stat().st_size > _MAX_FILE_BYTES:
        raise EdgesiftError(f"{path} is over 1 MiB, too large for a recipe")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise EdgesiftError(f"the recipe {path} is not UTF-8 text") from None


def _parse_change(change: str) -> tuple[str, Any]:
    key, equals, value = (part.strip() for part in change.partition("="))
    if not equals:
        raise EdgesiftError(f"a setting is written key=value, not {change!r}")
    try:
        return key, tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        return key, value  # A word, whose quotes the shell would have eaten.
