"""What the gateway has done since it started, for the metrics and the status page."""

import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from paho.mqtt.client import topic_matches_sub
from prometheus_client import Histogram

from edgesift.gateway.api.limits import SENDERS_SHOWN
from edgesift.gateway.api.schemas import Rule, quoted
from edgesift.gateway.pipeline.drift import DriftMonitor
from edgesift.gateway.pipeline.types import Frame
from edgesift.gateway.recent import Recent
from edgesift.gateway.store.damage import Damage
from edgesift.gateway.store.outbox import Stored
from edgesift.gateway.util.logs import ProblemState, log

TOTALS = {
    "frames_accepted": "Frames classified.",
    "frames_forwarded": "Frames queued for some subscription.",
    "bytes_accepted": "Bytes of the frames classified.",
    "bytes_forwarded": "Bytes queued, each frame or copy once.",
    "bytes_saved": "Bytes that were not forwarded.",
}
DAMAGE_SHOWN_SECONDS = 24 * 3600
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
    def __init__(self, wildcards: Sequence[str] = ()) -> None:
        """`wildcards` are the MQTT topics under which each topic is a source of its own."""
        self._wildcards = wildcards
        self.totals = dict.fromkeys(TOTALS, 0)
        self.refusals: Counter[int] = Counter()
        self.seconds = Histogram(
            "edgesift_frame_seconds", "From a frame's last byte to its reply.", buckets=SECONDS, registry=None
        )
        self.subscriptions: dict[int, SubscriptionStats] = defaultdict(SubscriptionStats)
        self.recent = Recent()
        self.started = time.time()
        self._damage, self._damage_shown_until = "", 0.0
        self._configured: dict[str, SourceStats] = {}
        self._senders: dict[str, SourceStats] = {}

    @property
    def sources(self) -> list[SourceStats]:
        return sorted((self._senders | self._configured).values(), key=lambda source: source.name)

    @property
    def recent_damage(self) -> str | None:
        """The last that was found in the outbox. It is mended by then, so it is shown only for a while."""
        return self._damage if time.time() < self._damage_shown_until else None

    def add_source(self, name: str, kind: str) -> SourceStats:
        return self._configured.setdefault(name, SourceStats(name, kind))

    def unknown_source(self, rule: Rule) -> str | None:
        """In words, the first source of a rule that is not set up, under a wildcard, or a recent sender."""
        for name in rule.sources or ():
            is_topic = any(topic_matches_sub(topic, name) for topic in self._wildcards)
            if not (is_topic or name in self._configured or name in self._senders):
                known = quoted(each.name for each in self.sources) or "none"
                return (
                    f"there is no source {name[:80]!r}; the gateway has {known}. "
                    'To name one that posts its frames, add a source with kind = "http"'
                )
        return None

    def sender(self, name: str) -> SourceStats:
        """Senders can name sources without end, so only the latest are kept."""
        if name in self._configured:
            return self._configured[name]
        source = self._senders.pop(name) if name in self._senders else SourceStats(name, "http")
        self._senders[name] = source
        if len(self._senders) > SENDERS_SHOWN:
            del self._senders[next(iter(self._senders))]
        return source

    def count(self, source: SourceStats, frame: Frame, stored: Stored) -> None:
        source.frames += 1
        source.last_frame = frame.received
        self.totals["frames_accepted"] += 1
        self.totals["bytes_accepted"] += len(frame.data)
        self.count_stored(frame, stored)

    def count_stored(self, frame: Frame, stored: Stored) -> None:
        if stored.queued:
            self.totals["frames_forwarded"] += not frame.queued
            self.totals["bytes_forwarded"] += sum(
                size for name, size in stored.sizes.items() if name not in frame.queued
            )
            frame.queued |= stored.sizes
        for match in stored.queued:
            self.subscriptions[match.subscription.key].forwarded += 1
        for key, reason in stored.skipped:
            self.subscriptions[key].skipped[reason] += 1

    def count_saved(self, source: SourceStats, frame: Frame) -> None:
        """Once the frame can no longer go as context."""
        # A camera's unwanted frame is never encoded, so its last wanted one stands in for it.
        source.last_size = len(frame.data) or source.last_size
        self.totals["bytes_saved"] += max(0, source.last_size - sum(frame.queued.values()))

    def count_damage(self, damage: Damage) -> None:
        log.warning("%s", damage.description)
        self._damage, self._damage_shown_until = damage.description, time.time() + DAMAGE_SHOWN_SECONDS
        for key, count in damage.lost.items():
            self.subscriptions[key].skipped["damaged"] += count
