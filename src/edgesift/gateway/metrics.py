"""The gateway's counts, for Prometheus. None is by source, since senders can name sources without end."""

from collections.abc import Iterable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest

from edgesift.gateway.messages import SubscriptionStatus

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
SECONDS = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3)


class Metrics:
    def __init__(self) -> None:
        registry = self._registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"edgesift_{name}", meaning, labels, registry=registry)

        self._frames = counter("frames_accepted", "Frames classified.")
        self._bytes = counter("bytes_accepted", "Bytes of the frames classified.")
        self._frames_forwarded = counter("frames_forwarded", "Frames that some subscription wanted.")
        self._bytes_forwarded = counter(
            "bytes_forwarded", "Bytes of the frames that some subscription wanted."
        )
        self.refusals = counter("requests_refused", "Requests answered with an error.", "status")
        self._seconds = Histogram(
            "edgesift_frame_seconds",
            "From a frame's last byte to its reply.",
            buckets=SECONDS,
            registry=registry,
        )
        self._backlog = Gauge(
            "edgesift_backlog_frames", "Frames not yet acknowledged.", ["subscription"], registry=registry
        )

    def count(self, size: int, forwarded: bool, seconds: float) -> None:
        self._frames.inc()
        self._bytes.inc(size)
        self._seconds.observe(seconds)
        if forwarded:
            self._frames_forwarded.inc()
            self._bytes_forwarded.inc(size)

    def render(self, subscriptions: Iterable[SubscriptionStatus]) -> bytes:
        self._backlog.clear()
        for subscription in subscriptions:
            self._backlog.labels(subscription.name).set(subscription.backlog)
        return generate_latest(self._registry)
