"""What the routes take, in queries and in JSON bodies."""

import re
from functools import lru_cache
from typing import Annotated
from urllib.parse import parse_qsl

from pydantic import AwareDatetime, BaseModel, BeforeValidator, Field

from edgesift.gateway.api.limits import MAX_LIST_LENGTH, MAX_WAIT_SECONDS
from edgesift.gateway.api.schemas import DEFAULT_SOURCE, Role, check_source, parse, path_as_text
from edgesift.gateway.pipeline.inputs import Origin

_Time = Annotated[AwareDatetime, BeforeValidator(lambda text: re.sub(r"(?<=\d) (?=\d\d:?\d\d$)", "+", text))]
"""In a query, the + of a time zone reads as a space."""


class Acknowledgement(BaseModel, extra="forbid"):
    ids: list[str] = Field(max_length=MAX_LIST_LENGTH)


class TokenRequest(BaseModel, extra="forbid"):
    role: Role


class SubscribeQuery(BaseModel, extra="forbid"):
    replace: bool = True


class ReloadQuery(BaseModel, extra="forbid"):
    model: str | None = None


class PageQuery(BaseModel, extra="forbid"):
    limit: int = Field(100, ge=1, le=MAX_LIST_LENGTH)
    wait: float = Field(0, ge=0, le=MAX_WAIT_SECONDS, allow_inf_nan=False)


class FrameQuery(BaseModel):
    """Other keys pass, since cameras add their own."""

    source: str = DEFAULT_SOURCE
    key: str | None = None
    path: str | None = None
    captured: _Time | None = None
    modified: _Time | None = None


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
