"""A stream's recent packets, of which any can be decoded. Each is known by its time of arrival."""

import math
import threading
from bisect import bisect_left, bisect_right
from typing import Any, NamedTuple

import av

MAX_HELD_BYTES = 64 * 2**20
MAX_HELD_PACKETS = 50_000


class Held(NamedTuple):
    at: float
    """Seconds on the monotonic clock, which all processes share. No two packets have the same."""
    key_at: float
    """Of the keyframe that its decoding starts from."""
    previous_at: float
    packet: "av.Packet[Any]"


class PacketBuffer:
    """One thread adds to it while another reads."""

    def __init__(self) -> None:
        self._held: list[Held] = []
        self._bytes = 0
        self._has_more = threading.Condition()

    def add(self, packet: "av.Packet[Any]", at: float) -> None:
        """The first must be a keyframe."""
        with self._has_more:
            key_at = at if packet.is_keyframe else self._held[-1].key_at
            self._held.append(Held(at, key_at, self._held[-1].at if self._held else at, packet))
            self._bytes += packet.size
            while self._held[1:2] and (self._bytes > MAX_HELD_BYTES or len(self._held) > MAX_HELD_PACKETS):
                self._drop(1)
            self._has_more.notify()

    def keep_from(self, at: float) -> None:
        """Drop the packets that no frame from this time on needs."""
        with self._has_more:
            if self._held and (index := bisect_right(self._held, at, key=_time)):
                self._drop(bisect_left(self._held, self._held[index - 1].key_at, key=_time))

    def first_from(self, at: float) -> Held:
        """The packet of this time, or else the next. It waits for one if need be."""
        with self._has_more:
            self._has_more.wait_for(lambda: self._held and self._held[-1].at >= at)
            return self._held[bisect_left(self._held, at, key=_time)]

    def _drop(self, count: int) -> None:
        self._bytes -= sum(each.packet.size for each in self._held[:count])
        del self._held[:count]


class Decoder:
    """It goes on from where it stopped if it can, and otherwise starts at a keyframe."""

    def __init__(self, packets: PacketBuffer, codec: av.VideoCodecContext) -> None:
        self._packets, self._codec = packets, codec
        self._key_at = self._asked_at = self._fed_at = -1.0
        self._frame: av.VideoFrame | None = None

    def frame(self, wanted: Held) -> av.VideoFrame | None:
        """The newest frame after this packet, or None if the packets that lead to it have been dropped.

        With B-frames or after damage the decoder may have none yet, and then this is the first that it gives.
        """
        if wanted.key_at != self._key_at or wanted.at < self._asked_at:
            first = self._packets.first_from(wanted.key_at)
            if first.at != wanted.key_at:
                return None
            self._codec.flush_buffers()
            self._key_at, self._frame = first.at, None
            self._feed(first)
        self._asked_at = wanted.at
        while self._fed_at < wanted.at or self._frame is None:
            following = self._packets.first_from(math.nextafter(self._fed_at, math.inf))
            if following.previous_at != self._fed_at:
                return None
            self._feed(following)
        return self._frame

    def _feed(self, held: Held) -> None:
        self._fed_at = held.at
        try:
            self._frame = [self._frame, *self._codec.decode(held.packet)][-1]
        except av.InvalidDataError:
            self._frame = None


def _time(held: Held) -> float:
    return held.at
