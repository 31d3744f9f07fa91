"""Small video files. Each frame is as bright as four times its number, under a red top left corner."""

import numpy as np
import pytest

av = pytest.importorskip("av", reason="PyAV is not installed")

RATE = 10


def write_video(path, frames=40, rotation=0, metadata=None, codec="libx264", **container_options):
    with av.open(str(path), "w", container_options=container_options) as container:
        container.metadata.update(metadata or {})
        stream = container.add_stream(codec, RATE, {"g": "10", "qmax": "12"}, width=96, height=64)
        if codec == "mpeg4":  # Its changes of brightness would pass for new scenes, and add keyframes.
            stream.codec_context.options["sc_threshold"] = str(10**9)
        stream.codec_context.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        if rotation:
            stream.set_display_rotation(rotation)
        for number in range(frames):
            pixels = np.full((64, 96, 3), 4 * number, np.uint8)
            pixels[:16, :16] = 255, 0, 0
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode(None))
    return path


def number_in(picture):
    return round(np.median(np.asarray(picture)) / 4)
