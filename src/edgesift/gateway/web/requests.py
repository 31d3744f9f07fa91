"""What the routes take, in queries and in JSON bodies."""

import re
from functools import lru_cache
from urllib.parse import parse_qsl

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, field_validator

from edgesift.gateway.api.limits import MAX_LIST_LENGTH, MAX_WAIT_SECONDS
from edgesift.gateway.api.schemas import DEFAULT_SOURCE, Role, check_source, parse, path_as_text
from edgesift.gateway.pipeline.inputs import Origin


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Acknowledgement(_Strict):
    ids: list[str] = Field(max_length=MAX_LIST_LENGTH)


class TokenRequest(_Strict):
    role: Role


class SubscribeQuery(_Strict):
    replace: bool = True


class PageQuery(_Strict):
    limit: int = Field(100, ge=1, le=MAX_LIST_LENGTH)
    wait: float = Field(0, ge=0, le=MAX_WAIT_SECONDS, allow_inf_nan=False)


class FrameQuery(BaseModel):
    """Other keys pass, since cameras add their own."""

    source: str = DEFAULT_SOURCE
    key: str | None = None
    path: str | None = None
    captured: AwareDatetime | None = None
    modified: AwareDatetime | None = None

    @field_validator("captured", "modified", mode="before")
    @classmethod
    def _restore_plus(cls, text: str) -> str:
        """In a query, the + of a time zone reads as a space."""
        return re.sub(r"(?<=\d) (?=\d\d:?\d\d$)", "+", text)


@lru_cache(256)
def frame_query(text: str) -> tuple[str, Origin]:
    """The source's name, and the rest. A camera's query is often the same for every frame."""
    query = parse(FrameQuery, dict(parse_qsl(text, keep_blank_values=True)))
    return check_source(query.source), Origin(
        key=None if query.key is None else check_source(query.key, "a frame's key"),
        path=path_as_text(query.path) if query.path else None,
        captured=query.captured.timestamp() if query.captured else None,
        modified=query.modified.timestamp() if query.modified else None,
    )
