"""What crosses the wire, and the rules for the names in it. The gateway and its client share these."""

import codecs
import os
import re
from typing import Annotated, Any, Literal, Self, TypeAlias, TypeVar

from pydantic import AfterValidator, AwareDatetime, BaseModel, Field, ValidationError, model_validator

from edgesift.errors import first_problem
from edgesift.gateway.api.errors import GatewayError
from edgesift.gateway.api.limits import MAX_LIST_LENGTH, MAX_NAME_LETTERS, MAX_PATH_BYTES, MAX_SOURCE_LETTERS

Tier: TypeAlias = Literal["fast", "medium", "slow"]
Role: TypeAlias = Literal["admin", "sender", "subscriber"]
FrameId: TypeAlias = Annotated[str, Field(pattern=r"^[0-9A-Za-z-]{1,64}$")]
Names: TypeAlias = Annotated[
    tuple[str, ...],
    Field(min_length=1, max_length=MAX_LIST_LENGTH),
    AfterValidator(lambda names: tuple(sorted(set(names)))),
]
Number: TypeAlias = Annotated[float, Field(strict=True, gt=0, allow_inf_nan=False)]
Count: TypeAlias = Annotated[int, Field(strict=True, gt=0, lt=2**53)]
Message = TypeVar("Message", bound=BaseModel)

DEFAULT_SOURCE = "default"
DEFAULT_RECALL = 0.95
"""The same as the model package's, which a client cannot import without NumPy."""


class Rule(BaseModel, extra="forbid", frozen=True, serialize_by_alias=True):
    """The frames that a subscriber wants. docs/subscriptions.md explains each field."""

    classes: Names | None = None
    excepted: Names | None = Field(None, alias="except")
    rule: Literal["recall", "top1"]
    recall: Annotated[Number, Field(lt=1)] | None = None
    pooled: bool | None = None
    speed: Tier | None = None
    budget_us: Number | None = None
    hold_back: Names | None = None
    hold_back_recall: Annotated[Number, Field(lt=1)] | None = None

    audit: Annotated[Number, Field(le=1)] | None = None
    quiet_seconds: Number | None = None
    skip_unchanged: bool = False
    bytes_per_hour: Count | None = None
    reduce_to: Annotated[Count, Field(ge=16, le=4096)] | None = None
    keep_newest: Count | None = None

    @model_validator(mode="before")
    @classmethod
    def _fill_in(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        # Null is the same as absent, and so is a zero that turns a setting off.
        off = ("audit", 0), ("quiet_seconds", 0)
        given = {key: value for key, value in fields.items() if value is not None and (key, value) not in off}
        if "hold_back" in given:
            everything_else = {} if "classes" in given else {"except": given["hold_back"]}
            given = {"hold_back_recall": DEFAULT_RECALL, **everything_else, **given}
        rule = given.setdefault("rule", "top1" if given.keys() & {"speed", "budget_us"} else "recall")
        if rule == "recall":
            return {"recall": DEFAULT_RECALL, "pooled": "except" in given, **given}
        return given if "budget_us" in given else {"speed": "slow", **given}

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.classes is None) == (self.excepted is None):
            raise ValueError('give either "classes" or "except"')
        if self.speed and self.budget_us:
            raise ValueError('give either "speed" or "budget_us"')
        if self.hold_back_recall and not self.hold_back:
            raise ValueError('"hold_back_recall" needs the classes to "hold_back"')
        for_recall, for_top1 = self.recall or self.pooled, self.speed or self.budget_us
        if for_recall and for_top1:
            raise ValueError('"recall" and "pooled" do not go with the rule "top1", a speed or a budget')
        return self


class SubscriptionStatus(Rule, extra="ignore", frozen=True):
    name: str
    exit: int | None = None
    """The deepest exit that it reads."""
    promise: str | None = None
    """What its rule does and does not promise with this model, in words."""
    unwanted_forwarded: float | None = None
    """The share of the model's calibration images of other classes that its rule forwards."""
    owner: str | None = None
    deliver: dict[str, Any] | None = None
    backlog: int
    backlog_bytes: int = 0
    set_aside: int = 0
    """Frames of the backlog that its far end has refused."""
    forwarded: int
    """This and `skipped` count from the gateway's start."""
    skipped: dict[str, int]
    problem: str | None = None


class Receipt(BaseModel):
    """The reply to a frame. The label is that of `exit`, the deepest that ran."""

    id: FrameId
    label: str
    confidence: float
    exit: int
    unfamiliar: bool = False
    forwarded_to: list[str]
    missed_by: list[str] = []
    """The subscriptions that wanted it and had no room for it."""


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
    """When the picture was taken, by its source, its EXIF data or its file; else the same as `received`."""
    original_path: str | None = None
    """Of the file that it was at its sender. It is the sender's text, and no safe place to write."""
    matched: str | None = None
    """The wanted class that it was forwarded for. Under a recall, `label` may be another."""
    audit: bool = False
    """A frame that the rule dropped, drawn at random."""
    reduced: bool = False
    unfamiliar: bool = False
    """It is unlike the frames that the model learned from, so its label says little."""


class Page(BaseModel):
    frames: list[Delivery]


class Acknowledged(BaseModel):
    acknowledged: int


class Principal(BaseModel, frozen=True):
    """The identity and role that a token authenticates."""

    name: str
    role: Role


class Principals(BaseModel):
    tokens: list[Principal]


class NewToken(Principal, frozen=True):
    token: str = Field(repr=False)


def parse(kind: type[Message], content: bytes | dict[str, Any]) -> Message:
    try:
        if isinstance(content, bytes):
            return kind.model_validate_json(content.removeprefix(codecs.BOM_UTF8))
        return kind.model_validate(content)
    except ValidationError as error:
        raise GatewayError(problem_in(error)) from None


def problem_in(error: ValidationError) -> str:
    return first_problem(error).replace("Value error, ", "", 1)


def check_name(name: str, of: str = "subscription") -> str:
    if len(name) > MAX_NAME_LETTERS or not re.fullmatch(r"\w[\w.-]*", name):
        raise GatewayError(
            f"a {of}'s name must be 1 to {MAX_NAME_LETTERS} letters, digits, '_', '-' or '.', "
            f"and not start with '-' or '.'; got {name[:80]!r}"
        )
    return name


def check_source(source: str, what: str = "a source's name") -> str:
    if not (1 <= len(source) <= MAX_SOURCE_LETTERS and source.isprintable()):
        raise GatewayError(
            f"{what} must be 1 to {MAX_SOURCE_LETTERS} printable characters; got {source[:80]!r}"
        )
    return source


def path_as_text(path: str) -> str:
    """With bytes that are not UTF-8 as escapes, and cut to its end if it is too long for a header."""
    return (
        os.fsencode(path).decode(errors="backslashreplace").encode()[-MAX_PATH_BYTES:].decode(errors="ignore")
    )
