"""The settings of `edgesift serve`, from a TOML file."""

import tomllib
from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field, StrictBool, ValidationError

from edgesift.errors import EdgesiftError, first_problem
from edgesift.gateway.addresses import DEFAULT_LISTEN
from edgesift.gateway.state import default_state


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    listen: str = DEFAULT_LISTEN
    state: Path = Field(default_factory=default_state)
    allow_plain_http: StrictBool = False


def read_settings(path: Path) -> Settings:
    """A relative `state` starts at the file's folder, so the file means the same from anywhere."""
    try:
        settings = Settings.model_validate(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise EdgesiftError(f"{path} is not TOML in UTF-8: {error}") from None
    except ValidationError as error:
        known = ", ".join(Settings.model_fields)
        raise EdgesiftError(f"{path}: {first_problem(error)} (the settings are {known})") from None
    return settings.model_copy(update={"state": path.parent / settings.state.expanduser()})
