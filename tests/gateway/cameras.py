"""Cameras on loopback: H.264 over RTSP (RFC 2326 and 6184) and MJPEG over HTTP. Frames show their number."""

import base64
import functools
import hashlib
import http.client
import io
import itertools
import re
import socket
import socketserver
import struct
import threading
import time
from contextlib import suppress

import numpy as np
import pytest
from PIL import Image

av = pytest.importorskip("av", reason="PyAV is not installed")

FPS, KEYFRAME_EVERY, FRAMES = 50, 20, 240
WIDTH, HEIGHT = 136, 64
COLOUR = (0, 70, 0)


def scene(number):
    """The number in eight black or white stripes, over a field of colour."""
    pixels = np.full((HEIGHT, WIDTH, 3), COLOUR, np.uint8)
    pixels[:16] = 255 * np.unpackbits(np.uint8(number)).repeat(WIDTH // 8)[:, None]
    return pixels


def number_of(image):
    pixels = np.asarray(Image.open(io.BytesIO(image)))
    assert pixels.shape == (HEIGHT, WIDTH, 3)
    assert np.abs(pixels[24:].astype(int) - COLOUR).max() < 6
    return int(np.packbits(pixels[8, 8 :: WIDTH // 8, 0] > 128)[0])


@functools.cache
def jpeg(number):
    file = io.BytesIO()
    Image.fromarray(scene(number)).save(file, "JPEG", quality=95, comment="kept")
    return file.getvalue()


@functools.cache
def h264(b_frames=0, scale=1):
    """Each frame's number and NAL units, in the order of sending. Colours follow BT.709, as in HD cameras."""
    encoder = av.CodecContext.create("libx264", "w")
    encoder.width, encoder.height, encoder.pix_fmt, encoder.framerate = (
        WIDTH // scale,
        HEIGHT // scale,
        "yuv420p",
        FPS,
    )
    settings = f"keyint={KEYFRAME_EVERY}:scenecut=0:bframes={b_frames}:b-adapt=0:qp=10:colormatrix=bt709"
    encoder.options = {"preset": "ultrafast", "x264-params": settings}
    packets = []
    for number in range(FRAMES):
        frame = av.VideoFrame.from_ndarray(scene(number), "rgb24")
        frame = frame.reformat(
            encoder.width,
            encoder.height,
            "yuv420p",
            dst_colorspace="ITU709",
            dst_color_range="MPEG",
            threads=1,
        )
        frame.pts = number
        packets += encoder.encode(frame)
    return [(p.pts, re.split(b"\0?\0\0\1", bytes(p))[1:]) for p in packets + encoder.encode(None)]


class Camera(socketserver.ThreadingTCPServer):
    """Serves both protocols on one port. A path with "still" is one picture.

    Set `mode` to "silent" or "gone" to make it fail. Each of `schemes` is Basic or an algorithm of Digest.
    """

    address_family = socket.AF_INET6

    def __init__(self, login=None, certificate=None, b_frames=0, scale=1, schemes=("MD5",)):
        super().__init__(("::1", 0), _Session)
        self.login, self.certificate, self.video = login, certificate, h264(b_frames, scale)
        self.schemes, self.authorizations = schemes, []
        self.mode, self.viewers, self.sent, self.paths = "live", 0, {}, set()

    def url(self, scheme, login="", path="live"):
        return f"{scheme}://{login}[::1]:{self.server_address[1]}/{path}?key=hush"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01]).start()
        return self

    def __exit__(self, *_):
        self.mode = "gone"
        self.shutdown()
        self.server_close()


class _Session(socketserver.BaseRequestHandler):
    def handle(self):
        self.camera = self.server
        self.request.settimeout(10)
        with suppress(OSError):
            if self.camera.certificate:
                self.request = self.camera.certificate.server_context().wrap_socket(self.request, True)
            with self.request, self.request.makefile("rb") as lines:
                while self.camera.mode != "gone" and (line := lines.readline()):
                    self._answer(*line.decode().split(), http.client.parse_headers(lines))

    def _answer(self, method, url, version, headers):
        def reply(status, *lines, body=""):
            length = [f"Content-Length: {len(body)}"] if method != "GET" or status != "200 OK" else []
            head = [f"{version} {status}", f"CSeq: {headers['CSeq']}", "Session: 1", *length, *lines]
            self.request.sendall(("\r\n".join(head) + f"\r\n\r\n{body}").encode("latin-1"))

        if not self._is_allowed(method, headers.get("Authorization", "")):
            challenges = (
                'Basic realm="camera"'
                if each == "Basic"
                else f'Digest realm="camera", nonce="n", algorithm={each}'
                for each in self.camera.schemes
            )
            reply("401 Unauthorized", *(f"WWW-Authenticate: {each}" for each in challenges))
        elif method == "GET" and "still" in url:
            image = jpeg(len(self.camera.sent))
            self.camera.sent[len(self.camera.sent)] = time.time()
            reply("200 OK", f"Content-Length: {len(image)}", body=image.decode("latin-1"))
        elif method == "GET":
            self.camera.paths.add(url)
            reply("200 OK", "Content-Type: multipart/x-mixed-replace; boundary=frame")
            self._play(self._send_jpeg, lambda: None)
        elif method == "DESCRIBE":
            self.camera.paths.add("/" + url.split("/", 3)[3])
            sets = ",".join(base64.b64encode(unit).decode() for unit in self.camera.video[0][1][:2])
            # The title becomes the stream's metadata, and is not UTF-8.
            sdp = "v=0\r\ns=caméra\r\nt=0 0\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\n"
            sdp += f"a=control:video\r\na=fmtp:96 packetization-mode=1;sprop-parameter-sets={sets}\r\n"
            reply("200 OK", "Content-Type: application/sdp", body=sdp)
        else:
            reply("200 OK", "Transport: RTP/AVP/TCP;unicast;interleaved=0-1")
            if method == "PLAY":
                self.sequence = itertools.count()
                self._play(self._send_h264, self._send_report)

    def _is_allowed(self, method, authorization):
        if not self.camera.login:
            return True
        self.camera.authorizations.append(authorization)
        if authorization.startswith("Basic"):
            sent = base64.b64decode(authorization.split()[1]).decode()
            return "Basic" in self.camera.schemes and sent == ":".join(self.camera.login)
        fields = dict(re.findall(r'(\w+)="([^"]*)"', authorization))
        for algorithm in set(self.camera.schemes) - {"Basic"}:
            secret = _hash(algorithm, ":camera:".join(self.camera.login))
            request = _hash(algorithm, f"{method}:{fields.get('uri')}")
            if fields.get("response") == _hash(algorithm, f"{secret}:n:{request}"):
                return True
        return False

    def _play(self, send, idle):
        self.camera.viewers += 1
        try:
            started = time.monotonic()
            # A viewer joins between two keyframes.
            for tick in itertools.count(KEYFRAME_EVERY - 3):
                if self.camera.mode == "gone":
                    return
                send(tick) if self.camera.mode == "live" else idle()
                started += 1 / FPS
                time.sleep(max(0, started - time.monotonic()))
        finally:
            self.camera.viewers -= 1

    def _send_jpeg(self, tick):
        image = jpeg(tick % FRAMES)
        self.camera.sent[tick % FRAMES] = time.time()
        head = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % len(image)
        self.request.sendall(head + image + b"\r\n")

    def _send_h264(self, tick):
        number, units = self.camera.video[tick % FRAMES]
        self.camera.sent[number] = time.time()
        stamp = (tick - tick % FRAMES + number) * 90_000 // FPS
        for unit in units:
            marker_and_type = 96 | (unit is units[-1]) << 7
            header = struct.pack("!BBHII", 0x80, marker_and_type, next(self.sequence) % 2**16, stamp, 1)
            self._send_interleaved(0, header + unit)

    def _send_report(self):
        """An RTCP sender report, so that the connection is busy although no picture comes."""
        self._send_interleaved(1, struct.pack("!BBHI20x", 0x80, 200, 6, 1))

    def _send_interleaved(self, channel, packet):
        self.request.sendall(struct.pack("!cBH", b"$", channel, len(packet)) + packet)


def _hash(algorithm, text):
    return hashlib.new(algorithm.replace("-", ""), text.encode()).hexdigest()
