"""What the gateway has done since it started, for the metrics and the status page."""

from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field
from typing import Any

from prometheus_client import Histogram

from edgesift.gateway.api.limits import SENDERS_SHOWN
from edgesift.gateway.api.schemas import Receipt
from edgesift.gateway.pipeline.drift import DriftMonitor
from edgesift.gateway.pipeline.types import Frame, Subscription
from edgesift.gateway.store.damage import Damage
from edgesift.gateway.store.outbox import Stored
from edgesift.gateway.util.logs import ProblemState, log
from edgesift.model import Array

TOTALS = {
    "frames_accepted": "Frames classified.",
    "frames_forwarded": "Frames queued for some subscription.",
    "bytes_accepted": "Bytes of the frames classified.",
    "bytes_forwarded": "Bytes queued, each frame or copy once.",
    "bytes_saved": "Bytes that were not forwarded.",
}
RECENT_FRAMES = 12
SECONDS = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3)


@dataclass
class SourceStats(ProblemState):
    name: str
    kind: str
    connected: bool | None = None
    """None for a sender, which connects as it likes."""
    frames: int = 0
    skipped: int = 0
    bad: int = 0
    last_frame: float | None = None
    last_size: int = 0
    drift: DriftMonitor = field(default_factory=DriftMonitor)

    def shown(self) -> dict[str, Any]:
        own = {name: value for name, value in vars(self).items() if name != "drift"}
        return own | {
            "unfamiliar": bool(self.drift.turned),
            "unfamiliar_frames": self.drift.unfamiliar_frames,
        }


@dataclass
class SubscriptionStats(ProblemState):
    forwarded: int = 0
    skipped: Counter[str] = field(default_factory=Counter)


class Stats:
    def __init__(self) -> None:
        self.totals = dict.fromkeys(TOTALS, 0)
        self.refusals: Counter[int] = Counter()
        self.seconds = Histogram(
            "edgesift_frame_seconds", "From a frame's last byte to its reply.", buckets=SECONDS, registry=None
        )
        self.subscriptions: dict[int, SubscriptionStats] = defaultdict(SubscriptionStats)
        self.recent: deque[tuple[str, float, Receipt, Array]] = deque(maxlen=RECENT_FRAMES)
        """The source, the capture time, the receipt and the model's input."""
        self.damage: str | None = None
        """The last that was found in the outbox."""
        self._configured: dict[str, SourceStats] = {}
        self._senders: dict[str, SourceStats] = {}

    @property
    def sources(self) -> list[SourceStats]:
        return sorted((self._senders | self._configured).values(), key=lambda source: source.name)

    def add_source(self, name: str, kind: str) -> SourceStats:
        return self._configured.setdefault(name, SourceStats(name, kind))

    def sender(self, name: str) -> SourceStats:
        """Senders can name sources without end, so only the latest are kept."""
        if name in self._configured:
            return self._configured[name]
        source = self._senders.pop(name) if name in self._senders else SourceStats(name, "http")
        self._senders[name] = source
        if len(self._senders) > SENDERS_SHOWN:
            del self._senders[next(iter(self._senders))]
        return source

    def count(self, source: SourceStats, frame: Frame, stored: Stored, held_back: list[Subscription]) -> None:
        source.frames += 1
        source.last_frame = frame.received
        # A camera's unwanted frame is never encoded, so its last wanted one stands in for it.
        source.last_size = len(frame.data) or source.last_size
        totals = self.totals
        totals["frames_accepted"] += 1
        totals["frames_forwarded"] += bool(stored.queued)
        totals["bytes_accepted"] += len(frame.data)
        totals["bytes_forwarded"] += stored.size
        totals["bytes_saved"] += max(0, source.last_size - stored.size)
        for subscription in stored.queued:
            self.subscriptions[subscription.key].forwarded += 1
        for key, reason in stored.skipped:
            self.subscriptions[key].skipped[reason] += 1
        for subscription in held_back:
            self.subscriptions[subscription.key].skipped["held_back"] += 1

    def count_damage(self, damage: Damage) -> None:
        log.warning("%s", damage.description)
        self.damage = damage.description
        for key, count in damage.lost.items():
            self.subscriptions[key].skipped["damaged"] += count
