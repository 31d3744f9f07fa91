"""A frame's CPU work: decoding, classifying, matching, and making what is to be stored."""

from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

from edgesift.gateway.pipeline.decoding import Header, decode, read_header, reduced_copy
from edgesift.gateway.pipeline.inputs import Origin, Picture, Region
from edgesift.gateway.pipeline.matching import Decision, Matcher
from edgesift.gateway.pipeline.thumbnails import detail_of, scene_of
from edgesift.gateway.pipeline.types import Clock, Frame, keyed_id
from edgesift.images import preprocess
from edgesift.model import Array

LATEST_TIME = 2e10
"""In the year 2603. Beyond it, readers take a Unix time for milliseconds."""


class Arrival(NamedTuple):
    image: bytes | Picture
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
    """The model's input."""
    decision: Decision


def classify_frame(matcher: Matcher, arrival: Arrival, region: Region | None) -> Classified:
    """It changes no argument and no shared state, so it can run on any thread."""
    image, settings = arrival.image, matcher.classifier.model.preprocessing
    if region:  # A source's own takes the place of the model's.
        settings = replace(settings, region=(region.left, region.top, region.right, region.bottom))
    if isinstance(image, Picture):
        pixels = preprocess(image.image, settings)
        decision = matcher.decide(pixels)
        frame = _new_frame(arrival, image.encode() if decision.matches else b"", None)
    else:
        header = arrival.header or read_header(image)
        pixels = decode(settings, header)
        decision = matcher.decide(pixels)
        frame = _new_frame(arrival, image, header.captured)
    rules = [match.subscription.rule for match in decision.matches]
    for side in {rule.reduce_to for rule in rules if rule.reduce_to}:
        if copy := reduced_copy(frame.data, side):
            frame.copies[side] = copy
    if any(rule.skip_unchanged for rule in rules):
        frame.scene = scene_of(pixels)
    if any(match.is_for_unfamiliar for match in decision.matches):
        frame.detail = detail_of(pixels)
    return Classified(frame, pixels, decision)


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
