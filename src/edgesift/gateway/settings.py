"""The settings of `edgesift serve`, from a TOML file."""

import tomllib
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import BaseModel, Field, StrictBool, ValidationError, ValidationInfo, field_validator

from edgesift.errors import EdgesiftError
from edgesift.gateway.api.destinations import SubscriptionSpec
from edgesift.gateway.api.limits import MAX_MODELS, MAX_SUBSCRIPTIONS
from edgesift.gateway.api.schemas import DEFAULT_MODEL, Number, check_name, problem_in
from edgesift.gateway.net.addresses import DEFAULT_LISTEN
from edgesift.gateway.net.remote import ConfigPath
from edgesift.gateway.sources.settings import CommonSourceSettings, SourceSettings
from edgesift.gateway.state_dir import default_state

if TYPE_CHECKING:
    from edgesift.runtime import Classifier


class SenderSettings(CommonSourceSettings):
    """A source that posts its frames needs a table only for its region."""

    kind: Literal["http"] = "http"


class ModelSettings(BaseModel, extra="forbid", frozen=True):
    path: ConfigPath


class Settings(BaseModel, extra="forbid", frozen=True):
    listen: str = DEFAULT_LISTEN
    state: ConfigPath = Field(default_factory=default_state)
    allow_plain_http: StrictBool = False
    tls_cert: ConfigPath | None = None
    tls_key: ConfigPath | None = None
    outbox_megabytes: Annotated[Number, Field(le=10**12)] | None = None
    models: dict[str, ModelSettings] = Field(default={}, max_length=MAX_MODELS)
    sources: list[Annotated[SenderSettings | SourceSettings, Field(discriminator="kind")]] = []
    subscriptions: dict[str, SubscriptionSpec] = Field(default={}, max_length=MAX_SUBSCRIPTIONS)

    @field_validator("sources")
    @classmethod
    def _check_sources(cls, sources: list[CommonSourceSettings]) -> list[CommonSourceSettings]:
        for name, count in Counter(source.name for source in sources).items():
            if count > 1:
                raise ValueError(f"{count} sources have the name {name!r}")
        return sources

    @field_validator("models", "subscriptions", mode="before")
    @classmethod
    def _check_names(cls, tables: object, info: ValidationInfo) -> object:
        if not isinstance(tables, dict):
            raise ValueError(f"begin each one with [{info.field_name}.NAME]")
        return {
            check_name(name, str(info.field_name).removesuffix("s")): each for name, each in tables.items()
        }

    def all_models(self, default: "Classifier | Path | None") -> "dict[str, Classifier | Path]":
        """By name, with the one that was given apart from these settings first."""
        models = {name: each.path for name, each in self.models.items()}
        if not (default or models):
            raise EdgesiftError("give a model: MODEL.sift, or [models.NAME] with its path in the config file")
        return {DEFAULT_MODEL: default, **models} | {DEFAULT_MODEL: default} if default else {**models}


def read_settings(path: Path) -> Settings:
    """Relative paths start at the file's folder, so the file means the same from anywhere."""
    try:
        content = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        return Settings.model_validate(content, context={"folder": path.parent})
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise EdgesiftError(f"{path} is not TOML in UTF-8: {error}") from None
    except ValidationError as error:
        is_unknown = error.errors()[0]["loc"][0] not in Settings.model_fields
        known = f" (the settings are {', '.join(Settings.model_fields)})" if is_unknown else ""
        raise EdgesiftError(f"{path}: {problem_in(error)}{known}") from None
    except EdgesiftError as error:
        raise EdgesiftError(f"{path}: {error}") from None
