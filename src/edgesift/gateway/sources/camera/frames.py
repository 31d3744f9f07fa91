"""What the two kinds of camera share."""

from typing import NamedTuple

from edgesift.errors import EdgesiftError
from edgesift.gateway.net.remote import Endpoint


class FullFrame(NamedTuple):
    image: bytes
    """An image file: the camera's own if it sends those, and otherwise a JPEG."""
    captured: float
    """Unix time."""
    skipped: int = 0
    """The turns before it that were missed, because the caller was busy."""


class CameraError(EdgesiftError):
    def __init__(self, camera: Endpoint, problem: str) -> None:
        super().__init__(f"the camera at {camera.origin} {problem}")


def silence(camera: Endpoint) -> CameraError:
    return CameraError(camera, f"sent no picture for {camera.timeout:g} s")


def refusal(camera: Endpoint) -> CameraError:
    advice = (
        "it refused the `username` and `password`" if camera.login else "give a `username` and `password`"
    )
    return CameraError(camera, f"failed: 401 Unauthorized; {advice}")
