"""What keeps a parked car from flooding the link: quiet times, unchanged scenes and caps on bytes.

Its memory is in the database, so a frame that fails to be stored holds back no other, nor its own retry.
"""

import sqlite3

import numpy as np
from PIL import Image

from edgesift.gateway.frames import Frame, Match
from edgesift.gateway.limits import SCENES_REMEMBERED
from edgesift.images.pixels import to_picture
from edgesift.model import Array

SCENE_CELLS = 16
SCENE_LEVELS = 8
"""A scene has changed once one of its cells has, by more than this out of 255."""


def scene_of(pixels: Array) -> bytes:
    return to_picture(pixels).resize((SCENE_CELLS, SCENE_CELLS), Image.Resampling.BOX).tobytes()


class Throttle:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._execute = connection.execute

    def reason_to_skip(self, frame: Frame, match: Match, size: int) -> str | None:
        key, rule = match.subscription.key, match.subscription.rule
        if _compares_with_last(match):
            last = self._execute(
                "SELECT captured, scene FROM last_forwarded"
                " WHERE (subscription, source, matched) = (?, ?, ?)",
                (key, frame.source, match.matched),
            ).fetchone()
            # Either way in time, so that a clock that was far ahead does not silence its camera.
            if last and abs(frame.captured - last[0]) < (rule.quiet_seconds or 0):
                return "quiet"
            if last and rule.skip_unchanged and _is_unchanged(frame.scene, last[1]):
                return "unchanged"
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
            number = self._execute(
                "REPLACE INTO last_forwarded (subscription, source, matched, captured, scene)"
                " VALUES (?, ?, ?, ?, ?)",
                (key, frame.source, match.matched, frame.captured, frame.scene),
            ).lastrowid
            self._execute("DELETE FROM last_forwarded WHERE number <= ? - ?", (number, SCENES_REMEMBERED))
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


def _compares_with_last(match: Match) -> bool:
    """An audit does not, since it must stay a fair sample."""
    rule = match.subscription.rule
    return match.matched is not None and bool(rule.quiet_seconds or rule.skip_unchanged)


def _is_unchanged(scene: bytes, last: bytes) -> bool:
    now, before = (np.frombuffer(cells, np.uint8).astype(np.int16) for cells in (scene, last))
    return len(now) == len(before) and bool(np.abs(now - before).max() <= SCENE_LEVELS)


def _minute(frame: Frame) -> int:
    return int(frame.received // 60)
