"""A frame's CPU work: decoding, classifying with each model that is asked, and matching."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

from edgesift.gateway.pipeline.copies import add_copies
from edgesift.gateway.pipeline.decoding import Header, decode, read_header
from edgesift.gateway.pipeline.inputs import LazyFrame, Origin, Region
from edgesift.gateway.pipeline.matching import Decision, Matcher
from edgesift.gateway.pipeline.subject import can_be_cropped, subject_box
from edgesift.gateway.pipeline.thumbnails import detail_of, scene_of
from edgesift.gateway.pipeline.types import Clock, Frame, Subject, keyed_id
from edgesift.model import Array
from edgesift.preprocessing import Box, Preprocessing

LATEST_TIME = 2e10
"""In the year 2603. Beyond it, readers take a Unix time for milliseconds."""


class Plan:
    """The models that one source's frames go through, each with its subscriptions. It never changes."""

    def __init__(
        self, matchers: Sequence[Matcher], region: Region | None = None, model_us: float = 0
    ) -> None:
        """A source's own region takes the place of each model's."""
        own = [matcher.classifier.model.preprocessing for matcher in matchers]
        inputs = [replace(settings, region=region.box) if region else settings for settings in own]
        self.preprocessings = tuple(dict.fromkeys(inputs))
        self.steps = [
            (matcher, self.preprocessings.index(each)) for matcher, each in zip(matchers, inputs, strict=True)
        ]
        self.model_us = model_us
        self.context_seconds = max(matcher.context_seconds for matcher in matchers)


class Arrival(NamedTuple):
    image: bytes | LazyFrame
    origin: Origin
    source: str
    id: str
    """For a frame without a key."""
    received: float
    header: Header | None = None
    """If it has been read already."""


class Classified(NamedTuple):
    frame: Frame
    pixels: Array
    """The first model's input."""
    decision: Decision
    """Of all the models together, with the prediction of the first."""


def classify_frame(plan: Plan, arrival: Arrival) -> Classified:
    """It changes no argument and no shared state, so it can run on any thread."""
    image = arrival.image
    if isinstance(image, LazyFrame):
        inputs, frame = [image.inputs[each] for each in plan.preprocessings], _new_frame(arrival, b"", None)
    else:
        header = arrival.header or read_header(image)
        inputs, frame = decode(plan.preprocessings, header), _new_frame(arrival, image, header.captured)
    decision, *others = [_decide(matcher, inputs[at], plan.preprocessings[at]) for matcher, at in plan.steps]
    for other in others:
        decision.join(other)
    if frame.data:
        add_copies(frame, decision.matches)
    return Classified(frame, inputs[0], decision)


def _decide(matcher: Matcher, pixels: Array, settings: Preprocessing) -> Decision:
    decision, scene, detail = matcher.decide(pixels), b"", b""
    boxes: dict[int, Box | None] = {}
    for match in decision.matches:
        if match.subscription.rule.crop and can_be_cropped(match):
            if (index := match.prediction.exit) not in boxes:
                boxes[index] = subject_box(matcher.classifier, pixels, index, match.prediction.label)
            match.subject = Subject(box, settings) if (box := boxes[index]) else None
        if match.subscription.rule.skip_unchanged:
            match.scene = scene = scene or scene_of(pixels)
        if match.is_for_unfamiliar:
            match.detail = detail = detail or detail_of(pixels)
    return decision


def _new_frame(arrival: Arrival, data: bytes, exif_time: datetime | None) -> Frame:
    origin, (clock, captured) = arrival.origin, _capture_time(arrival, exif_time)
    frame = Frame(arrival.id, arrival.source, arrival.received, captured, data, path=origin.path, clock=clock)
    if origin.key:
        # With no time of its own, a file that is written again with the same bytes is a later frame.
        key = f"{origin.key}\0{captured}" if clock is Clock.FILE else origin.key
        frame.id, frame.is_keyed = keyed_id(frame.source, key, data), True
    return frame


def _capture_time(arrival: Arrival, exif_time: datetime | None) -> tuple[Clock, float]:
    """The best time there is. An EXIF time without a zone is read as this machine's."""
    origin = arrival.origin
    for clock, seconds in (
        (Clock.CAMERA, origin.captured),
        (Clock.CAMERA, exif_time.timestamp() if exif_time and 1970 < exif_time.year < 3000 else None),
        (Clock.FILE, origin.modified),
    ):
        if seconds is not None and 0 <= seconds < LATEST_TIME:
            return clock, seconds
    return Clock.LATE_ARRIVAL if origin.has_waited else Clock.ARRIVAL, origin.arrived or arrival.received
