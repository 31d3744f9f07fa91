"""What crosses the wire, and the rules for the names in it. The gateway and its client share these."""

import codecs
import re
from typing import Annotated, Any, Literal, TypeAlias, TypeVar

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, ValidationError, model_validator

from edgesift.errors import first_problem
from edgesift.gateway.errors import GatewayError
from edgesift.gateway.limits import MAX_LIST_LENGTH, MAX_NAME_LETTERS, MAX_SOURCE_LETTERS, MAX_WAIT_SECONDS

Tier: TypeAlias = Literal["fast", "medium", "slow"]
FrameId: TypeAlias = Annotated[str, Field(pattern=r"^[0-9A-Za-z-]{1,64}$")]
Message = TypeVar("Message", bound=BaseModel)

DEFAULT_SOURCE = "default"


class Rule(BaseModel):
    """The frames that a subscriber wants: those whose top class at a speed is one of `classes`."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    classes: tuple[str, ...] = Field(min_length=1, max_length=MAX_LIST_LENGTH)
    rule: Literal["top1"] = "top1"
    speed: Tier = "slow"

    @model_validator(mode="before")
    @classmethod
    def _refuse_recall(cls, fields: Any) -> Any:
        if isinstance(fields, dict) and ("recall" in fields or fields.get("rule") == "recall"):
            raise GatewayError(
                'this gateway cannot keep a recall: leave it out and send "rule": "top1" '
                'with a "speed" of "fast", "medium" or "slow"'
            )
        return fields


class Acknowledgement(BaseModel):
    model_config = ConfigDict(extra="forbid")

    ids: list[str] = Field(max_length=MAX_LIST_LENGTH)


class Acknowledged(BaseModel):
    acknowledged: int


class SubscribeQuery(BaseModel):
    model_config = ConfigDict(extra="forbid")

    replace: bool = True


class PageQuery(BaseModel):
    model_config = ConfigDict(extra="forbid")

    limit: int = Field(100, ge=1, le=MAX_LIST_LENGTH)
    wait: float = Field(0, ge=0, le=MAX_WAIT_SECONDS, allow_inf_nan=False)


class SubscriptionStatus(BaseModel):
    name: str
    classes: tuple[str, ...]
    rule: str
    speed: Tier
    exit: int
    backlog: int


class Receipt(BaseModel):
    """The reply to a frame. The label is that of `exit`, the deepest that ran."""

    id: FrameId
    label: str
    confidence: float
    exit: int
    forwarded_to: list[str]


class Delivery(BaseModel):
    """A frame that waits for a subscriber, with the label of that subscriber's own exit."""

    id: FrameId
    label: str
    confidence: float
    exit: int
    source: str
    received: AwareDatetime
    size: int
    captured: AwareDatetime | None = None
    """When the picture was taken, if its source said."""
    matched: str | None = None
    """The wanted class that it was forwarded for. Under a recall, `label` may be another."""
    audit: bool = False
    """A frame that the rule dropped, drawn at random."""
    reduced: bool = False


class Page(BaseModel):
    frames: list[Delivery]


def parse(kind: type[Message], content: bytes | dict[str, Any]) -> Message:
    try:
        if isinstance(content, bytes):
            return kind.model_validate_json(content.removeprefix(codecs.BOM_UTF8))
        return kind.model_validate(content)
    except ValidationError as error:
        raise GatewayError(first_problem(error)) from None


def check_name(name: str) -> str:
    if len(name) > MAX_NAME_LETTERS or not re.fullmatch(r"\w[\w.-]*", name):
        raise GatewayError(
            f"a subscription's name must be 1 to {MAX_NAME_LETTERS} letters, digits, '_', '-' or '.', "
            f"and not start with '-' or '.'; got {name[:80]!r}"
        )
    return name


def check_source(source: str) -> str:
    if not (1 <= len(source) <= MAX_SOURCE_LETTERS and source.isprintable()):
        raise GatewayError(
            f"a source's name must be 1 to {MAX_SOURCE_LETTERS} printable characters; got {source[:80]!r}"
        )
    return source
