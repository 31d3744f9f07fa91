"""A program that holds one camera's stream open, and decodes the frames that its parent asks for.

It runs apart from the gateway because a call into FFmpeg cannot be cancelled, and may crash on a bad stream.

Standard input: a line of JSON with the arguments of `Capture`, then one for each call of its methods.
Standard output: for each call a line of JSON and `size` bytes, or at the end a line with the `problem`.
"""

import json
import math
import os
import queue
import sys
import threading
import time
from functools import lru_cache
from typing import Any, NoReturn

import av
from av.codec.hwaccel import HWAccel, HWDevice, hwdevices_available

from edgesift.preprocessing import Preprocessing
from edgesift.streams import DECODER_OPTIONS, SILENT
from edgesift.streams.packets import Decoder, Held, PacketBuffer
from edgesift.streams.scaling import Scaler, jpeg_of
from edgesift.streams.schedule import MAX_LAG_SECONDS, Schedule

Reply = tuple[dict[str, Any], bytes]
MAX_SCALERS = 32
MAX_SKEW_SECONDS = 2
"""Between two streams of one camera."""
_GONE: Reply = {}, b""


class Capture:
    def __init__(
        self, opening: dict[str, Any], hardware: str | None, period: float | None, timeout: float
    ) -> None:
        """Without a `period` it has no turns, and holds the frames that another stream may ask for."""
        self._opening, self._hardware, self._timeout = opening, hardware, timeout
        self._schedule = Schedule(period) if period else None
        self._packets = PacketBuffer()
        self._changed = threading.Condition()
        self._newest_at = time.monotonic()
        self._in_use_from = self._held_from = math.inf
        self._started = threading.Event()

    def receive(self) -> NoReturn:
        container = av.open(mode="r", hwaccel=self._accelerator(), **self._opening)
        if not container.streams.video or not container.streams.video[0].codec_context:
            _end("it sends no video that FFmpeg can decode")
        self._codec = container.streams.video[0].codec_context
        # More threads would each hold frames, and delay them.
        self._codec.options, self._codec.thread_count = dict(DECODER_OPTIONS), 1
        self._decoder = Decoder(self._packets, self._codec)
        for packet in container.demux(video=0):
            if packet.size and not packet.is_corrupt and (packet.is_keyframe or self._started.is_set()):
                self._add(packet)
                self._started.set()
        _end("its stream ended")

    def _accelerator(self) -> HWAccel | None:
        if not self._hardware:
            return None
        if self._hardware not in (known := hwdevices_available()):
            _end(f"`hardware` must be one of PyAV's ({', '.join(known) or 'none'}), not {self._hardware}")
        try:
            # Later, this failure would read as the camera's.
            HWDevice(self._hardware)
        except av.FFmpegError as error:
            _end(f"the `hardware` {self._hardware} cannot be used on this machine ({error.strerror})")
        return HWAccel(self._hardware)

    def _add(self, packet: "av.Packet[Any]") -> None:
        with self._changed:
            at = self._newest_at = max(time.monotonic(), math.nextafter(self._newest_at, math.inf))
            self._packets.add(packet, at)
            if self._schedule:
                self._schedule.add(
                    at, packet.size, packet.is_keyframe, self._codec.width * self._codec.height
                )
            if packet.is_keyframe:
                needed = self._schedule.oldest_waiting if self._schedule else at - 2 * MAX_LAG_SECONDS
                self._packets.keep_from(min(needed, self._in_use_from, self._held_from))
            self._changed.notify()

    def next_turn(self, is_still: bool, is_behind: bool) -> Reply:
        assert self._schedule
        with self._changed:
            self._in_use_from = math.inf
            while not (choice := self._schedule.choose(time.monotonic(), is_still, is_behind)):
                if not self._changed.wait(self._timeout):
                    _end(SILENT)
            self._in_use_from = (choice.passed or [choice.turn])[0].at
        return {"choice": choice}, b""

    def inputs(self, at: float, settings: list[list[Any]]) -> Reply:
        frame = (held := self._find(at)) and self._decoder.frame(held)
        if not frame:
            return _GONE
        return {}, b"".join(_scaler(*sizes, tuple(region))(frame) for *sizes, region in settings)

    def jpeg(self, at: float) -> Reply:
        held = self._find(at)
        if held and self._codec.name == "mjpeg":
            return {}, bytes(held.packet)
        frame = held and self._decoder.frame(held)
        return ({}, jpeg_of(frame)) if frame else _GONE

    def codec(self) -> Reply:
        self._started.wait()
        if time.monotonic() - self._newest_at > self._timeout:
            _end(SILENT)
        return {"codec": self._codec.name}, b""

    def hold_from(self, at: float | None) -> None:
        self._held_from = math.inf if at is None else at

    def _find(self, at: float) -> Held | None:
        """The packet of this time, or the next if the time is another stream's."""
        with self._changed:
            wait = at + MAX_SKEW_SECONDS - time.monotonic()
            if not self._changed.wait_for(lambda: self._newest_at >= at, wait):
                return None
        held = self._packets.first_from(at)
        return held if held.at == at or held.previous_at < at > held.at - MAX_SKEW_SECONDS else None


@lru_cache(MAX_SCALERS)
def _scaler(*settings: Any) -> Scaler:
    return Scaler(Preprocessing(*settings))


def _answer(capture: Capture, calls: "queue.SimpleQueue[str]") -> NoReturn:
    while True:
        method, arguments = json.loads(calls.get())
        if reply := getattr(capture, method)(*arguments):
            _send(*reply)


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
    capture = Capture(*json.loads(sys.stdin.readline()))
    calls: queue.SimpleQueue[str] = queue.SimpleQueue()
    threading.Thread(target=capture.receive).start()
    threading.Thread(target=_answer, args=[capture, calls]).start()
    for line in sys.stdin:
        calls.put(line)
    # The gateway has gone, perhaps by kill -9.
    os._exit(0)


if __name__ == "__main__":
    main()
