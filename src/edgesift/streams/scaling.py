"""From a decoded frame to an upright model input or picture. Scaling comes before the change to RGB."""

import io
from fractions import Fraction
from typing import TYPE_CHECKING

import av
from av.filter import Graph

from edgesift.preprocessing import Preprocessing
from edgesift.streams import JPEG_QUALITY

if TYPE_CHECKING:
    from PIL.Image import Image

# Without the last two, red and blue come out two levels too dark.
_FLAGS = "flags=bilinear+accurate_rnd+full_chroma_int"
_TURNS = {90: [("transpose", "cclock")], 180: [("hflip", ""), ("vflip", "")], 270: [("transpose", "clock")]}


class Scaler:
    """FFmpeg's filters for the steps of `images.preprocess`. It serves one thread."""

    def __init__(self, settings: Preprocessing) -> None:
        left, top, right, bottom = settings.region
        across, down = f"floor(iw*{left})", f"floor(ih*{top})"
        width, height, self._channels = settings.width, settings.height, settings.channels
        self._filters = [
            ("crop", f"ceil(iw*{right})-{across}:ceil(ih*{bottom})-{down}:{across}:{down}:exact=1")
        ]
        if settings.fit == "crop":
            middle = f"min(iw,ceil(ih*{width}/{height})):min(ih,ceil(iw*{height}/{width}))"
            self._filters.append(("crop", f"{middle}:exact=1"))
        self._filters += [("scale", f"{width}:{height}:{_FLAGS}"), ("format", "rgb24")]
        if settings.channels == 1:
            # By way of RGB, since the brightness of HD video weighs the colours otherwise than a JPEG's.
            self._filters += [("scale", f"{_FLAGS}:out_color_matrix=bt601"), ("format", "gray")]
        self._made_for: tuple[object, ...] = ()

    def __call__(self, frame: av.VideoFrame) -> bytes:
        """The input's pixels, row after row."""
        if (kind := (frame.width, frame.height, frame.format.name, frame.rotation)) != self._made_for:
            self._graph, self._made_for = _graph(frame, self._filters), kind
        self._graph.vpush(frame)
        plane = self._graph.vpull().planes[0]
        rows, length, stride = memoryview(plane), plane.width * self._channels, plane.line_size
        return b"".join(rows[start : start + length] for start in range(0, plane.height * stride, stride))


def upright_size(frame: av.VideoFrame) -> tuple[int, int]:
    return (frame.height, frame.width) if frame.rotation % 180 == 90 else (frame.width, frame.height)


def picture_of(frame: av.VideoFrame, size: tuple[int, int] | None = None) -> "Image":
    """In RGB, stretched to `size` if that is given."""
    from PIL import Image

    width, height = size or upright_size(frame)
    graph = _graph(frame, [("scale", f"{width}:{height}:{_FLAGS}"), ("format", "rgb24")])
    graph.vpush(frame)
    plane = graph.vpull().planes[0]
    return Image.frombytes("RGB", (width, height), memoryview(plane), "raw", "RGB", plane.line_size)


def jpeg_of(frame: av.VideoFrame, quality: int = JPEG_QUALITY) -> bytes:
    file = io.BytesIO()
    picture_of(frame).save(file, "JPEG", quality=quality)
    return file.getvalue()


def _graph(frame: av.VideoFrame, filters: list[tuple[str, str]]) -> Graph:
    graph = Graph()
    graph.threads = 1
    source = graph.add_buffer(
        width=frame.width, height=frame.height, format=frame.format, time_base=Fraction(1)
    )
    steps = [graph.add(name, options) for name, options in _TURNS.get(frame.rotation % 360, []) + filters]
    graph.link_nodes(source, *steps, graph.add("buffersink")).configure()
    return graph
