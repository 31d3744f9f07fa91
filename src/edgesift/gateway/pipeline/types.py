"""Frames, subscriptions, and the matches between them."""

import hashlib
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from edgesift.gateway.api.destinations import Destination
from edgesift.gateway.api.schemas import Rule
from edgesift.preprocessing import Box, Preprocessing
from edgesift.runtime import Prediction


@dataclass(frozen=True)
class Subscription:
    key: int
    """Never used again, so a frame in flight cannot reach a later subscription of the same name."""
    name: str
    rule: Rule
    deliver: Destination | None = None
    owner: str | None = None
    """The name of the subscriber's token."""
    declared: bool = False
    """It comes, or once came, from the config file."""


class Subject(NamedTuple):
    box: Box
    """In shares of the input that `settings` made."""
    settings: Preprocessing


class Copy(NamedTuple):
    name: str
    """It follows the frame's id."""
    data: bytes
    crop: Box | None = None


@dataclass(slots=True)
class Match:
    subscription: Subscription
    prediction: Prediction
    matched: str | None
    """The wanted class, or None for a frame that the rule dropped: an audit, or context."""
    is_context: bool = False
    state: str | None = None
    scene: bytes = b""
    """A thumbnail of its model's input, for those who skip unchanged scenes."""
    detail: bytes = b""
    """A finer one, of an unfamiliar frame."""
    subject: Subject | None = None

    @property
    def cut(self) -> tuple[int | None, Subject | None]:
        """The longer side and the part that it takes, in place of the frame."""
        return self.subscription.rule.reduce_to, self.subject

    @property
    def reason(self) -> str:
        if self.matched is None:
            return "context" if self.is_context else "audit"
        return "state" if self.state else "unfamiliar" if self.is_for_unfamiliar else "matched"

    @property
    def is_for_unfamiliar(self) -> bool:
        """A recall takes an unfamiliar frame whatever its class, and so needs a guard against a flood."""
        return self.prediction.unfamiliar and self.matched is not None and bool(self.subscription.rule.recall)


class Clock(Enum):
    """Where a frame's capture time is from."""

    CAMERA = auto()
    FILE = auto()
    ARRIVAL = auto()
    LATE_ARRIVAL = auto()


@dataclass(slots=True)
class Frame:
    id: str
    source: str
    received: float
    captured: float
    data: bytes = b""
    """Empty for a picture that nobody wants."""
    is_keyed: bool = False
    path: str | None = None
    clock: Clock = Clock.ARRIVAL
    steady_since: float = -math.inf
    """Its capture time can be compared with those of its source's frames that were received since then."""
    wanted_since: Mapping[int, float] = field(default_factory=dict)
    """Since when a subscription has wanted every frame of its source, by the subscription's key."""
    copies: dict[tuple[int | None, Subject | None], Copy | None] = field(default_factory=dict)
    """By a match's `cut`. None where the frame is as small already."""
    queued: dict[str, int] = field(default_factory=dict)
    """The sizes of it and its copies, by id, as far as they have been queued."""

    def as_wanted_by(self, match: Match) -> tuple[str, bytes, Box | None]:
        """The id, the bytes and the part."""
        copy = self.copies.get(match.cut) if self.copies else None
        return (f"{self.id}-{copy.name}", copy.data, copy.crop) if copy else (self.id, self.data, None)


def keyed_id(source: str, key: str, data: bytes) -> str:
    """The bytes count too, so that a camera whose counter starts again loses no frame."""
    digest = hashlib.sha256(f"{source}\0{key}\0".encode())
    digest.update(data)
    return digest.hexdigest()[:32]


def frame_name(frame_id: str, path: str | None) -> str:
    """For messages."""
    return f"{frame_id} ({path!r})" if path else frame_id
