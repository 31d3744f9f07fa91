"""Telling a whole image file from the start of one. A decoder cannot: it takes a tail of zeros for pixels."""

import re
from enum import Enum, auto

from edgesift.images.decode.formats import format_of

_JPEG_SEGMENT = re.compile(rb"\xff([^\x00\x01\xd0-\xd9\xff])(..)", re.DOTALL)
_START_OF_SCAN = b"\xda"
_END_OF_JPEG = b"\xff\xd9"
_END_OF_PNG = b"\0\0\0\0IEND\xaeB`\x82"
_MAX_PADDING = 4096


class Ending(Enum):
    WHOLE = auto()
    CUT_OFF = auto()
    UNKNOWN = auto()
    """The format marks no end, or more follows the mark, such as a phone's video clip."""


def ending(data: bytes) -> Ending:
    match format_of(data):
        case "JPEG":
            return _after(_END_OF_JPEG, data, _first_scan(data))
        case "PNG":
            return _after(_END_OF_PNG, data, 0)
        case _:
            return Ending.UNKNOWN


def _after(mark: bytes, data: bytes, start: int) -> Ending:
    found = data.find(mark, start)
    if found < 0:
        return Ending.CUT_OFF
    tail = data[found + len(mark) :]
    # Cameras pad a file to a whole block.
    is_padding = len(tail) < _MAX_PADDING and not tail.strip(b"\0\xff\r\n")
    return Ending.WHOLE if is_padding else Ending.UNKNOWN


def _first_scan(jpeg: bytes) -> int:
    """Where the pixels start. The segments before may hold a thumbnail, with an end mark of its own."""
    position = 0
    while segment := _JPEG_SEGMENT.search(jpeg, position):
        position = segment.start(2) + int.from_bytes(segment[2])
        if segment[1] == _START_OF_SCAN:
            return position
    return len(jpeg)
