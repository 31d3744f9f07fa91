"""Drift detection: the share of a camera's recent frames that are unlike the model's training data."""

from edgesift.gateway.api.limits import SCENES_REMEMBERED
from edgesift.gateway.util.logs import log

WINDOW = 20
TURNS_AT, RETURNS_AT = 10, 2
"""Unfamiliar frames in the window. The hysteresis keeps dusk from filling the log."""


class DriftMonitor:
    """Of one source, whose frames may come from several cameras, as under an MQTT wildcard."""

    def __init__(self) -> None:
        self.unfamiliar_frames = 0
        self.turned: set[str] = set()
        self._recent: dict[str, int] = {}
        """A bit for each of a camera's last frames, set if it was unfamiliar. None is kept without one."""

    def observe(self, camera: str, is_unfamiliar: bool) -> None:
        if not (is_unfamiliar or self._recent):
            return
        self.unfamiliar_frames += is_unfamiliar
        if bits := (self._recent.pop(camera, 0) << 1 | is_unfamiliar) % 2**WINDOW:
            self._recent[camera] = bits
        if bits.bit_count() >= TURNS_AT and camera not in self.turned:
            self.turned.add(camera)
            log.warning(
                "source %s has turned unfamiliar: its frames are unlike those that the model learned from. "
                "Check its lens and its aim, or train with such frames too",
                camera,
            )
        elif bits.bit_count() <= RETURNS_AT and camera in self.turned:
            self.turned.remove(camera)
            log.info("source %s is familiar again", camera)
        if len(self._recent) > SCENES_REMEMBERED:
            oldest = next(iter(self._recent))
            del self._recent[oldest]
            self.turned.discard(oldest)
