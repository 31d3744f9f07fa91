"""Clips as a 1080p camera would encode them, with visits at known times.

A clip has a keyframe every 2 s. Its first group of pictures only settles the encoder, and the next six are
still. After those, every third holds a visit of a second, which neither keyframe shows. A clock is printed in
a corner, and the sensor adds noise.
"""

import itertools
from fractions import Fraction
from typing import NamedTuple

import av
import numpy as np
from PIL import Image, ImageDraw, ImageFont

WIDTH, HEIGHT, RATE, GROUP = 1920, 1080, 25, 50
STILL = range(1, 7)
NOISE = {"clean": 0, "day": 1.5, "wind": 1.5, "busy": 1.5, "rain": 1.5, "night": 6}
"""The standard deviation of the sensor's noise in each scene. Wind and busy use the footage as it moves."""


class Visit(NamedTuple):
    group: int
    start: int
    """The frame of its group in which it appears."""
    height: int
    speed: int
    """Pixels a frame."""


VISITS = [
    Visit(7, 6, 200, 12),
    Visit(10, 20, 100, 0),
    Visit(13, 12, 100, 5),
    Visit(16, 22, 64, 3),
    Visit(19, 9, 64, 0),
    Visit(22, 16, 40, 2),
]


def clip(folder, footage, scene, codec, rate_control):
    """The path of a clip, which is encoded if it is not in `folder` yet."""
    path = folder / f"{footage.stem}-{scene}-{codec}-{rate_control}.mp4"
    if not path.exists():
        unfinished = path.with_suffix(".part")
        with av.open(unfinished, "w", "mp4") as container:
            stream = container.add_stream(*_encoder(codec, rate_control), width=WIDTH, height=HEIGHT)
            for number, planes in enumerate(_pictures(footage, scene)):
                frame = av.VideoFrame.from_ndarray(planes, "yuv420p")
                frame.pts, frame.time_base = number, Fraction(1, RATE)
                container.mux(stream.encode(frame))
            container.mux(stream.encode(None))
        unfinished.rename(path)
    return path


def groups_of(container):
    packets = [bytes(packet) for packet in container.demux(video=0) if packet.size]
    return [packets[start : start + GROUP] for start in range(0, len(packets), GROUP)]


def _encoder(codec, rate_control):
    """No B-frames and no looking ahead. Variable rate is constant quality under a cap."""
    kilobits = 4000 if codec == "h264" else 2000
    settings = f"keyint={GROUP}:min-keyint={GROUP}:scenecut=0:open-gop=0:vbv-bufsize={2 * kilobits}"
    settings += f":vbv-maxrate={kilobits}:" + ("crf=26" if rate_control == "vbr" else f"bitrate={kilobits}")
    name, preset = ("x264", "superfast") if codec == "h264" else ("x265", "ultrafast")
    settings += ":threads=1" if codec == "h264" else ":pools=none:log-level=error:info=0"
    return f"lib{name}", RATE, {"preset": preset, "tune": "zerolatency", f"{name}-params": settings}


def _pictures(footage, scene):
    random = np.random.default_rng(list(f"{footage.stem}{scene}".encode()))
    noise = np.rint(NOISE[scene] * random.standard_normal((2 * HEIGHT, WIDTH), np.float32)).astype(np.int16)
    places = random.integers((150, 100), (HEIGHT - 250, WIDTH - 600), (len(VISITS), 2))
    groups = 3 if scene == "busy" else VISITS[-1].group + 2
    for number, background in enumerate(itertools.islice(_backgrounds(footage, scene), groups * GROUP)):
        planes = background.astype(np.int16)
        luma = planes[:HEIGHT]
        for visit, (top, left) in zip(VISITS, places, strict=True):
            if 0 <= (age := number - visit.group * GROUP - visit.start) <= RATE:
                _paste_subject(luma, visit.height, top, left + age * visit.speed, age * bool(visit.speed))
        if scene == "busy":
            _paste_subject(luma, 400, 500, 100 + 10 * number, number)
        if scene == "rain":
            for top, left in random.integers(0, (HEIGHT, WIDTH), (150, 2)):
                luma[top : top + 40, left : left + 2] += 35
        if scene == "night":
            luma[:], planes[HEIGHT:] = 16 + luma * 2 // 5, 128
        luma += noise.ravel()[random.integers(HEIGHT * WIDTH) :][: luma.size].reshape(luma.shape)
        luma[30:78, 40:440][_clock(number // RATE)] = 235
        yield planes.clip(0, 255).astype(np.uint8)


def _backgrounds(footage, scene):
    while True:
        with av.open(footage) as container:
            for frame in container.decode(video=0):
                planes = frame.reformat(WIDTH, HEIGHT, "yuv420p").to_ndarray()
                yield from [planes] if scene in ("wind", "busy") else itertools.repeat(planes)


def _paste_subject(luma, height, top, left, stride):
    """An oval in the background's own colour, 40 levels from its brightness, with a pattern that sways."""
    rows, columns = np.ogrid[-1 : 1 : height * 1j, -1 : 1 : height // 2 * 1j]
    is_inside = rows**2 + columns**2 < 1
    place = luma[top : top + height, left : left + height // 2]
    level = place.mean() + (40 if place.mean() < 128 else -40)
    pattern = level + 20 * np.sin(9 * rows + 5 * columns * np.cos(stride / 4))
    place[is_inside] = pattern[is_inside]


def _clock(second):
    picture = Image.new("1", (400, 48))
    ImageDraw.Draw(picture).text((0, 0), f"2026-05-01 06:30:{second:02}", 1, ImageFont.load_default(36))
    return np.asarray(picture)
