"""A frame's whole share of the CPU: decoding it, routing it, and preparing what is to be stored."""

from datetime import datetime

from edgesift.gateway.pipeline.decoding import crop, decode, header_of, reduced_copy
from edgesift.gateway.pipeline.matching import Decision, Router
from edgesift.gateway.pipeline.rules import Planner
from edgesift.gateway.pipeline.thumbnails import detail_of, scene_of
from edgesift.gateway.pipeline.types import Clock, Frame, Picture, keyed_id
from edgesift.gateway.sources.base import Origin, Region
from edgesift.model import Array

QUICK_BYTES, QUICK_PIXELS, QUICK_MODEL_US = 16_384, 96 * 96, 500
LATEST_TIME = 2e10
"""In the year 2603. Beyond it, readers take a Unix time for milliseconds."""


def is_quick(image: bytes | Picture, planner: Planner) -> bool:
    """Whether judging it costs less than threads would lose by passing Python's lock back and forth."""
    if isinstance(image, Picture) or len(image) > QUICK_BYTES or planner.exit_us[-1] > QUICK_MODEL_US:
        return False
    header = header_of(image)
    return header.width * header.height <= QUICK_PIXELS


def judge(
    router: Router, frame: Frame, image: bytes | Picture, region: Region | None, origin: Origin
) -> tuple[Array, Decision]:
    """The model's input and the decision. It fills in the frame."""
    if isinstance(image, Picture):
        pixels = router.classifier.preprocess(crop(image.image, region) if region else image.image)
        _date(frame, origin, None)
    else:
        header = header_of(image)
        pixels, frame.data = decode(router.classifier, image, region, header), image
        _date(frame, origin, header.captured)
    if origin.key:
        # With no time of its own, a file that is written again with the same bytes is a later frame.
        key = f"{origin.key}\0{frame.captured}" if frame.clock is Clock.FILE else origin.key
        frame.id, frame.is_keyed = keyed_id(frame.source, key, frame.data), True
    decision = router.decide(pixels)
    if not decision.matches:
        return pixels, decision
    if isinstance(image, Picture):
        frame.data = image.encode()
    rules = [match.subscription.rule for match in decision.matches]
    for side in {rule.reduce_to for rule in rules if rule.reduce_to}:
        if copy := reduced_copy(frame.data, side):
            frame.copies[side] = copy
    if any(rule.skip_unchanged for rule in rules):
        frame.scene = scene_of(pixels)
    if any(match.is_for_unfamiliar for match in decision.matches):
        frame.detail = detail_of(pixels)
    return pixels, decision


def _date(frame: Frame, origin: Origin, in_exif: datetime | None) -> None:
    """Take the best time there is. An EXIF time without a zone is read as this machine's."""
    for clock, seconds in (
        (Clock.CAMERA, origin.captured),
        (Clock.CAMERA, in_exif.timestamp() if in_exif and 1970 < in_exif.year < 3000 else None),
        (Clock.FILE, origin.modified),
        (Clock.LATE_ARRIVAL if origin.has_waited else Clock.ARRIVAL, origin.arrived or frame.received),
    ):
        if seconds is not None and 0 <= seconds < LATEST_TIME:
            frame.clock, frame.captured = clock, seconds
            return
