"""The settings of `edgesift serve`, from a TOML file."""

import tomllib
from collections import Counter
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, Field, StrictBool, ValidationError, field_validator

from edgesift.errors import EdgesiftError
from edgesift.gateway.api.destinations import SubscriptionSpec
from edgesift.gateway.api.limits import MAX_SUBSCRIPTIONS
from edgesift.gateway.api.schemas import Number, check_name, problem_in
from edgesift.gateway.net.addresses import DEFAULT_LISTEN
from edgesift.gateway.net.remote import ConfigPath
from edgesift.gateway.sources.settings import CommonSourceSettings, SourceSettings
from edgesift.gateway.state_dir import default_state


class SenderSettings(CommonSourceSettings):
    """A source that posts its frames needs a table only for its region."""

    kind: Literal["http"] = "http"


class Settings(BaseModel, extra="forbid", frozen=True):
    listen: str = DEFAULT_LISTEN
    state: ConfigPath = Field(default_factory=default_state)
    allow_plain_http: StrictBool = False
    tls_cert: ConfigPath | None = None
    tls_key: ConfigPath | None = None
    outbox_megabytes: Annotated[Number, Field(le=10**12)] | None = None
    sources: list[Annotated[SenderSettings | SourceSettings, Field(discriminator="kind")]] = []
    subscriptions: dict[str, SubscriptionSpec] = Field(default={}, max_length=MAX_SUBSCRIPTIONS)

    @field_validator("sources")
    @classmethod
    def _check_sources(cls, sources: list[CommonSourceSettings]) -> list[CommonSourceSettings]:
        for name, count in Counter(source.name for source in sources).items():
            if count > 1:
                raise ValueError(f"{count} sources have the name {name!r}")
        return sources

    @field_validator("subscriptions", mode="before")
    @classmethod
    def _check_subscriptions(cls, subscriptions: object) -> object:
        if not isinstance(subscriptions, dict):
            raise ValueError("begin each one with [subscriptions.NAME]")
        return {check_name(name): spec for name, spec in subscriptions.items()}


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
