"""Rate limits for a subscription: quiet times, unchanged scenes and caps on bytes.

Its memory is in the database, so a frame that fails to be stored holds back no other, nor its own retry.
"""

from edgesift.gateway.api.limits import SCENES_REMEMBERED
from edgesift.gateway.pipeline.thumbnails import is_same_picture, is_unchanged
from edgesift.gateway.pipeline.types import Frame, Match
from edgesift.gateway.store.database import Table

UNFAMILIAR_REPEAT_SECONDS = 600


class Throttle(Table):
    def reason_to_skip(self, frame: Frame, match: Match, size: int) -> str | None:
        key, rule = match.subscription.key, match.subscription.rule
        if _compares_with_last(match):
            # One row for a source, so a frame of another class ends the likeness: closed, open, closed.
            last = self._execute(
                "SELECT received, captured, scene FROM last_forwarded"
                " WHERE (subscription, source, matched) = (?, ?, ?)",
                (key, frame.source, match.matched),
            ).fetchone()
            if last and (reason := _reason_against(frame, match, *last)):
                return reason
        if match.is_for_unfamiliar and self._repeats_unfamiliar(frame, match):
            return "unfamiliar"
        if rule.bytes_per_hour:
            (spent,) = self._execute(
                "SELECT total(bytes) FROM bytes_spent WHERE subscription = ? AND abs(minute - ?) <= 60",
                (key, _minute(frame)),
            ).fetchone()
            if spent + size > rule.bytes_per_hour:
                return "bytes"
        return None

    def record(self, frame: Frame, match: Match, size: int) -> None:
        key = match.subscription.key
        if _compares_with_last(match):
            self._remember("last_forwarded", key, frame, matched=match.matched, scene=match.scene)
        if match.is_for_unfamiliar:
            self._remember("last_unfamiliar", key, frame, detail=match.detail)
        if match.subscription.rule.bytes_per_hour:
            self._execute(
                "INSERT INTO bytes_spent (subscription, minute, bytes) VALUES (?, ?, ?)"
                " ON CONFLICT (subscription, minute) DO UPDATE SET bytes = bytes + ?3",
                (key, _minute(frame), size),
            )
            self._execute(
                "DELETE FROM bytes_spent WHERE subscription = ? AND abs(minute - ?) > 60",
                (key, _minute(frame)),
            )

    def _remember(self, table: str, key: int, frame: Frame, **more: object) -> None:
        number = self._execute(
            f"REPLACE INTO {table} (subscription, source, received, captured, {', '.join(more)})"
            f" VALUES (?, ?, ?, ?{', ?' * len(more)})",
            (key, frame.source, frame.received, frame.captured, *more.values()),
        ).lastrowid
        self._execute(f"DELETE FROM {table} WHERE number <= ? - ?", (number, SCENES_REMEMBERED))

    def _repeats_unfamiliar(self, frame: Frame, match: Match) -> bool:
        """Either clock may end the pause, so a backlog gets what it would have got live."""
        last = self._execute(
            "SELECT detail FROM last_unfamiliar WHERE (subscription, source) = (?, ?)"
            " AND max(abs(received - ?), abs(captured - ?)) < ?",
            (match.subscription.key, frame.source, frame.received, frame.captured, UNFAMILIAR_REPEAT_SECONDS),
        ).fetchone()
        return bool(last) and is_same_picture(match.detail, last[0])


def _compares_with_last(match: Match) -> bool:
    """An audit does not, since it must stay a fair sample, nor does context."""
    rule = match.subscription.rule
    return match.matched is not None and bool(rule.quiet_seconds or rule.skip_unchanged)


def _reason_against(frame: Frame, match: Match, received: float, captured: float, scene: bytes) -> str | None:
    """Given the last frame that was forwarded."""
    key, rule = match.subscription.key, match.subscription.rule
    # The very same time is what a stuck clock gives.
    if received >= frame.steady_since and 0 < abs(frame.captured - captured) < (rule.quiet_seconds or 0):
        return "quiet"
    if rule.skip_unchanged and received >= frame.wanted_since[key] and is_unchanged(match.scene, scene):
        return "unchanged"
    return None


def _minute(frame: Frame) -> int:
    return int(frame.received // 60)
