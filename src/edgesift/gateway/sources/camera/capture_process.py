"""A program that holds one camera's stream open and hands over its newest frame when asked.

It runs apart from the gateway because a call into FFmpeg cannot be cancelled, and may crash on a bad stream.
It imports nothing of edgesift, to start quickly and stay small.

Standard input: a line of JSON with the arguments of `av.open`, then an empty line for each frame wanted.
Standard output: for each frame a line of JSON and `size` bytes, or at the end a line with the `problem`.
"""

import json
import os
import sys
import threading
import time
from typing import Any, NoReturn

import av

MAX_HELD_BYTES = 64 * 2**20
MAX_PIXELS = 50_000_000


class Stream:
    """The packets that lead to the newest frame. Those before a keyframe are dropped without decoding."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._packets: list[av.Packet[Any]] = []
        self._bytes = 0
        self._has_keyframe = False
        self._has_gap = False
        self._arrived = 0.0
        self._count = 0

    def receive(self, arguments: dict[str, Any]) -> NoReturn:
        container = av.open(mode="r", **arguments)
        if not container.streams.video or not container.streams.video[0].codec_context:
            _end("it sends no video that FFmpeg can decode")
        self._decoder = container.streams.video[0].codec_context
        self._decoder.options = {"max_pixels": str(MAX_PIXELS)}
        for packet in container.demux(video=0):
            if packet.size and not packet.is_corrupt:
                self._hold(packet)
        _end("its stream ended")

    def _hold(self, packet: "av.Packet[Any]") -> None:
        with self._changed:
            self._count += 1
            if packet.is_keyframe or self._bytes + packet.size > MAX_HELD_BYTES:
                self._has_gap |= bool(self._packets) or not self._has_keyframe
                self._packets, self._bytes = [], 0
                self._has_keyframe = packet.is_keyframe and packet.size <= MAX_HELD_BYTES
            if self._has_keyframe:
                self._packets.append(packet)
                self._bytes += packet.size
                self._arrived = time.time()
                self._changed.notify()

    def answer(self, requests: threading.Semaphore) -> None:
        while requests.acquire():
            while not self._send_newest():
                pass

    def _send_newest(self) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self._packets)
            packets, has_gap = self._packets, self._has_gap
            facts = {"captured": self._arrived, "number": self._count}
            self._packets, self._bytes, self._has_gap = [], 0, False
        if self._decoder.name == "mjpeg":
            _send(facts, bytes(packets[-1]))
        elif frame := self._decode(packets, has_gap):
            plane = frame.reformat(format="rgb24").planes[0]
            _send(facts | {"shape": (plane.width, plane.height, plane.line_size)}, bytes(plane))
        else:
            return False
        return True

    def _decode(self, packets: "list[av.Packet[Any]]", has_gap: bool) -> av.VideoFrame | None:
        if has_gap:
            # Otherwise a decoder that reorders frames would first give those from before the gap.
            self._decoder.flush_buffers()
        newest = None
        for packet in packets:
            try:
                newest = (self._decoder.decode(packet) or [newest])[-1]
            except av.InvalidDataError:
                newest = None
        return newest


def _send(facts: dict[str, Any], data: bytes = b"") -> None:
    # One write, so that two threads cannot mix their messages.
    sys.stdout.buffer.write(json.dumps(facts | {"size": len(data)}).encode() + b"\n" + data)
    sys.stdout.buffer.flush()


def _end(problem: str) -> NoReturn:
    try:
        _send({"problem": problem})
    finally:
        os._exit(1)


def _report(failure: threading.ExceptHookArgs) -> None:
    # An error's whole text holds the URL, and so the password.
    _end(getattr(failure.exc_value, "strerror", None) or failure.exc_type.__name__)


def main() -> None:
    threading.excepthook = _report
    stream, requests = Stream(), threading.Semaphore(0)
    threading.Thread(target=stream.receive, args=[json.loads(sys.stdin.readline())]).start()
    threading.Thread(target=stream.answer, args=[requests]).start()
    for _ in sys.stdin:
        requests.release()
    # The gateway has gone, perhaps by kill -9.
    os._exit(0)


if __name__ == "__main__":
    main()
