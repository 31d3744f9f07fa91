"""The gateway's counts as Prometheus text."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from prometheus_client import Metric, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from edgesift.gateway.api.schemas import SubscriptionStatus
from edgesift.gateway.stats import TOTALS, Stats

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_OF_SUBSCRIPTION = {
    "backlog_frames": ("backlog", "Frames not yet acknowledged."),
    "backlog_bytes": ("backlog_bytes", "Bytes of those frames."),
    "set_aside_frames": ("set_aside", "Those of them that the far end has refused."),
    "context_frames": ("context_waiting", "Frames in memory that may yet be context."),
    "subscription_frames_total": ("forwarded", "Frames queued for a subscription."),
}
"""Each metric's field of a subscription's status, and its meaning."""
_OF_SOURCE = {
    "connected": ("connected", "1 while a camera, broker or folder is in reach."),
    "unfamiliar": ("unfamiliar", "1 while a source's frames are unlike those that the model learned from."),
    "unfamiliar_frames_total": ("unfamiliar_frames", "Accepted frames that were unfamiliar."),
}


@dataclass
class Metrics(Collector):
    stats: Stats
    subscriptions: Sequence[SubscriptionStatus]
    is_refusing: bool

    def collect(self) -> Iterator[Metric]:
        stats, subscriptions, sources = self.stats, self.subscriptions, self.stats.sources
        for name, value in stats.totals.items():
            yield CounterMetricFamily(f"edgesift_{name}", TOTALS[name], value)
        yield _family(
            "requests_refused_total{status}", "Requests answered with an error.", stats.refusals.items()
        )
        yield GaugeMetricFamily(
            "edgesift_outbox_refusing", "1 while it is full or failing.", self.is_refusing
        )
        for name, (field, meaning) in _OF_SUBSCRIPTION.items():
            rows = [(each.name, getattr(each, field) or 0) for each in subscriptions]
            yield _family(name + "{subscription}", meaning, rows)
        yield _family(
            "subscription_skipped_total{subscription,reason}",
            "Wanted frames that a subscription skipped, held back, dropped or lost.",
            ((each.name, *counted) for each in subscriptions for counted in each.skipped.items()),
        )
        yield _family(
            "subscription_failing{subscription}",
            "1 while a subscription has a problem.",
            ((each.name, bool(each.problem)) for each in subscriptions),
        )
        yield _family(
            "source_frames_total{source,outcome}",
            "Frames of a source.",
            (
                (each.name, *counted)
                for each in sources
                for counted in (("accepted", each.frames), ("skipped", each.skipped), ("bad", each.bad))
            ),
        )
        shown = [each.shown() for each in sources]
        for name, (field, meaning) in _OF_SOURCE.items():
            rows = [(each["name"], each[field]) for each in shown if each[field] is not None]
            yield _family(f"source_{name}{{source}}", meaning, rows)
        yield from stats.seconds.collect()
        yield from ProcessCollector(registry=None).collect()


def _family(title: str, meaning: str, rows: Iterable[tuple[object, ...]]) -> Metric:
    """`title` is NAME{LABEL,...}, and each row holds the labels' values and then a number."""
    name, labels = title.removesuffix("}").split("{")
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(f"edgesift_{name}", meaning, labels=labels.split(","))
    for *values, number in rows:
        assert isinstance(number, int)
        family.add_metric([str(value) for value in values], number)
    return family
