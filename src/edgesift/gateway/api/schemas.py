"""What crosses the wire, and the rules for the names in it. The gateway and its client share these."""

import codecs
import os
import re
from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self, TypeAlias, TypeVar

from pydantic import AfterValidator, AwareDatetime, BaseModel, Field, ValidationError, model_validator

from edgesift.errors import first_problem, listed
from edgesift.gateway.api.errors import GatewayError
from edgesift.gateway.api.limits import (
    MAX_CONTEXT_SECONDS,
    MAX_LIST_LENGTH,
    MAX_NAME_LETTERS,
    MAX_PATH_BYTES,
    MAX_SOURCE_LETTERS,
)

Tier: TypeAlias = Literal["auto", "fast", "medium", "slow"]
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

DEFAULT_SOURCE = DEFAULT_MODEL = "default"
UNKNOWN, OTHER, UNAVAILABLE = "unknown", "other", "unavailable"
"""The states that are no class: of an unfamiliar picture, a class not asked for, and an absent source."""
DEFAULT_STATE_FRAMES = 4
"""With 1% of frames wrong at one a second, three in a row come every 12 days, and four every three years."""
_NOT_WITH_STATE = (
    *("recall", "pooled", "hold_back", "audit", "context_seconds"),
    *("quiet_seconds", "skip_unchanged", "bytes_per_hour"),
)
DEFAULT_RECALL = 0.95
"""The same as the model package's, which a client cannot import without NumPy."""


class Rule(BaseModel, extra="forbid", frozen=True, serialize_by_alias=True):
    """The frames that a subscriber wants. docs/subscriptions.md explains each field."""

    model: str | None = Field(None, min_length=1, max_length=MAX_NAME_LETTERS)
    sources: Names | None = None
    classes: Names | None = None
    excepted: Names | None = Field(None, alias="except")
    rule: Literal["recall", "top1"]
    recall: Annotated[Number, Field(lt=1)] | None = None
    pooled: bool | None = None
    speed: Tier | None = None
    budget_us: Number | None = None
    hold_back: Names | None = None
    hold_back_recall: Annotated[Number, Field(lt=1)] | None = None

    state: bool | None = None
    state_frames: Annotated[Count, Field(le=10_000)] | None = None
    away_seconds: Number | None = None

    context_seconds: Annotated[Number, Field(le=MAX_CONTEXT_SECONDS)] | None = None
    audit: Annotated[Number, Field(le=1)] | None = None
    quiet_seconds: Number | None = None
    skip_unchanged: bool = False
    bytes_per_hour: Count | None = None
    reduce_to: Annotated[Count, Field(ge=16, le=4096)] | None = None
    crop: bool | None = None
    keep_newest: Count | None = None

    @model_validator(mode="before")
    @classmethod
    def _fill_in(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        # Null is the same as absent, and so is a zero that turns a setting off.
        off = ("audit", 0), ("quiet_seconds", 0), ("context_seconds", 0), ("state", False), ("crop", False)
        given = {key: value for key, value in fields.items() if value is not None and (key, value) not in off}
        if given.get("state"):
            given = {"rule": "top1", "state_frames": DEFAULT_STATE_FRAMES, **given}
        elif "hold_back" in given:
            everything_else = {} if "classes" in given else {"except": given["hold_back"]}
            given = {"hold_back_recall": DEFAULT_RECALL, **everything_else, **given}
        rule = given.setdefault("rule", "top1" if given.keys() & {"speed", "budget_us"} else "recall")
        if rule == "recall":
            return {"recall": DEFAULT_RECALL, "pooled": "except" in given, **given}
        return given if "budget_us" in given else {"speed": "slow", **given}

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.classes and self.excepted) or not (self.classes or self.excepted or self.state):
            raise ValueError('give either "classes" or "except"')
        if self.state and (clash := next((key for key in _NOT_WITH_STATE if getattr(self, key)), None)):
            raise ValueError(f'"{clash}" does not go with "state", which sends each change of the top class')
        if not self.state and (self.state_frames or self.away_seconds):
            raise ValueError('"state_frames" and "away_seconds" need "state"')
        if self.speed and self.budget_us:
            raise ValueError('give either "speed" or "budget_us"')
        if self.hold_back_recall and not self.hold_back:
            raise ValueError('"hold_back_recall" needs the classes to "hold_back"')
        for_recall, for_top1 = self.recall or self.pooled, self.speed or self.budget_us
        if for_recall and for_top1:
            raise ValueError('"recall" and "pooled" do not go with the rule "top1", a speed or a budget')
        return self

    def watches(self, *names: str) -> bool:
        """Whether it takes the frames of a source that goes by these names."""
        return self.sources is None or any(name in self.sources for name in names)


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
    context_waiting: int | None = None
    """Frames in memory, which it gets if a wanted one is captured near them."""
    states: dict[str, str] | None = None
    """By source."""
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
    audit_rate: float | None = None
    """The share of the dropped frames that were being drawn."""
    context: bool = False
    """It comes only because it was captured near a wanted frame."""
    state: str | None = None
    """The state that its source has changed to."""
    model: str | None = None
    """The one that its subscription names."""
    reduced: bool = False
    crop: tuple[float, float, float, float] | None = None
    """The part of the upright frame that it is: left, top, right and bottom, in shares."""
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


def quoted(names: Iterable[str]) -> str:
    return listed([repr(name[:80]) for name in names])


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
