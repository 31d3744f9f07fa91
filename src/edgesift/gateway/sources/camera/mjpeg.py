"""Splitting an MJPEG stream into its pictures.

Small cameras put the boundary before or after a part, misname it, or state a wrong length, and the multipart
readers of FFmpeg and aiohttp refuse them. So a part is known by the blank line before a JPEG's first bytes.
"""

import re

from edgesift.errors import ImageError
from edgesift.gateway.api.limits import MAX_FRAME_BYTES, MIB

_START = re.compile(rb"\n\r?\n(?=\xff\xd8\xff)")
_START_BYTES = 6
_END_MARK = b"\xff\xd9"
_LENGTH = re.compile(rb"content-length: *(\d{1,9})", re.IGNORECASE)
_BOUNDARY = re.compile(rb"\r?\n--")
_HEADER_BYTES = 1000


class Splitter:
    def __init__(self) -> None:
        # The first picture may come with no headers.
        self._bytes = bytearray(b"\n\n")
        self._is_in_picture = False
        self._stated_length = self._searched = 0

    def feed(self, chunk: bytes) -> list[bytes]:
        """The pictures that this chunk completes. An empty one ends the stream."""
        self._bytes += chunk
        pictures = []
        while True:
            start = _START.search(self._bytes, self._searched)
            length = self._length(start.start() if start else None if chunk else len(self._bytes))
            if length:
                pictures.append(bytes(self._bytes[:length]))
                self._move_past(length, is_in_picture=False)
            elif start:
                stated = _LENGTH.findall(self._bytes, max(0, start.end() - _HEADER_BYTES), start.end())
                self._stated_length = int(stated[-1]) if stated else 0
                self._move_past(start.end(), is_in_picture=True)
            elif len(self._bytes) > MAX_FRAME_BYTES + _HEADER_BYTES:
                raise ImageError(f"it sent {MAX_FRAME_BYTES // MIB} MiB with no whole picture")
            else:
                self._searched = max(0, len(self._bytes) - _START_BYTES)
                return pictures

    def _length(self, part_end: int | None) -> int:
        """Of the picture in hand, or 0 while that is not known. A stated length counts only if it fits."""
        if not self._is_in_picture:
            return 0
        stated, data = self._stated_length, self._bytes
        is_inside = 0 < stated <= (len(data) if part_end is None else part_end)
        if is_inside and (data.endswith(_END_MARK, 0, stated) or _BOUNDARY.match(data, stated)):
            return stated
        if part_end is None:
            return 0
        end_mark = data.rfind(_END_MARK, 0, part_end)
        # A picture that is cut off goes on as it is, to be counted as bad.
        return part_end if end_mark < 0 else end_mark + len(_END_MARK)

    def _move_past(self, count: int, is_in_picture: bool) -> None:
        del self._bytes[:count]
        self._is_in_picture, self._searched = is_in_picture, 0
