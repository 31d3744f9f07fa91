"""A real RTSP server on loopback, MediaMTX, with cameras that publish clips to it at their own pace."""

import itertools
import json
import socket
import subprocess
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from fractions import Fraction

import av

from benchmarks.gateway.clips import GROUP, RATE, groups_of


@contextmanager
def rtsp_server():
    """Its address. `mediamtx` must be on the PATH."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = probe.getsockname()
    settings = dict.fromkeys(("rtmp", "hls", "webrtc", "srt"), False) | {
        "rtspAddress": "{}:{}".format(*address),
        "rtspTransports": ["tcp"],
        "writeQueueSize": 4096,
        "logLevel": "error",
        "paths": {"all_others": {}},
    }
    with tempfile.NamedTemporaryFile("w", suffix=".yml") as config:
        print(json.dumps(settings), file=config, flush=True)
        with subprocess.Popen(["mediamtx", config.name]) as server:
            try:
                while server.poll() is None:
                    with suppress(ConnectionRefusedError), socket.create_connection(address):
                        break
                    time.sleep(0.05)
                yield "rtsp://{}:{}".format(*address)
            finally:
                server.terminate()


class Camera:
    """It sends these groups of a clip's pictures, round and round. `sent` has the time of each frame."""

    _numbers = itertools.count()

    def __init__(self, server, clip, groups):
        self.url, self.sent = f"{server}/camera{next(self._numbers)}", []
        self._output = av.open(self.url, "w", "rtsp", container_options={"rtsp_transport": "tcp"})
        with av.open(clip) as container:
            self._stream = self._output.add_stream_from_template(container.streams.video[0])
            packets = groups_of(container)
        self._packets = [data for group in groups for data in packets[group]]
        self._stopping, self._thread = threading.Event(), threading.Thread(target=self._publish)

    def __enter__(self):
        self._output.start_encoding()
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stopping.set()
        self._thread.join()
        self._output.close()

    def _publish(self):
        started = time.monotonic()
        for number, data in enumerate(itertools.cycle(self._packets)):
            if self._stopping.wait(started + number / RATE - time.monotonic()):
                return
            packet = av.Packet(data)
            packet.stream, packet.time_base = self._stream, Fraction(1, RATE)
            packet.pts = packet.dts = number
            packet.is_keyframe = number % GROUP == 0
            self.sent.append(time.time())
            self._output.mux(packet)
