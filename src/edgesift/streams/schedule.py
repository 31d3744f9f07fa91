"""Which of a stream's frames to decode.

A turn is a frame that is due at the source's rate. While the picture changes, every turn is decoded. While it
is still, keyframes are, and also a turn each second wherever the packets' sizes leave any doubt. The turns in
between are passed over, and can be decoded later if the next picture shows a change.
"""

import math
from collections import deque
from typing import NamedTuple

from edgesift.streams.activity import LONGEST_STILL_SECONDS, Activity

SHORTEST_VISIT_SECONDS = 1
JITTER_SECONDS = 0.1
MAX_LAG_SECONDS = LONGEST_STILL_SECONDS + 1


class Turn(NamedTuple):
    at: float
    bytes_before: int
    """All that the stream has sent up to here."""
    is_keyframe: bool
    is_due: bool
    """A keyframe that is not may still stand in for the turns before it."""


class Choice(NamedTuple):
    turn: Turn
    passed: list[Turn]
    skipped: int
    """Turns that are given up, because the gateway is behind."""


class Schedule:
    def __init__(self, period: float) -> None:
        self._period, self._jitter = period, min(JITTER_SECONDS, period / 2)
        self._activity = Activity()
        self._waiting: deque[Turn] = deque()
        self._due = self._key_at = self._next_key_at = self._chosen_at = self._doubt_at = -math.inf
        self._bytes = 0

    @property
    def oldest_waiting(self) -> float:
        return self._waiting[0].at if self._waiting else math.inf

    def add(self, at: float, size: int, is_keyframe: bool, pixels: int) -> None:
        self._bytes += size
        if is_keyframe:
            self._activity.start_group(at, size, pixels)
            self._follow_keyframe(at)
        elif self._activity.may_have_moved(at, size):
            self._doubt_at = at
        # A keyframe near its time takes a turn, since it needs no other packet decoded.
        reach = max(self._jitter, self._period / 10)
        delay = -reach if is_keyframe else reach if abs(self._next_key_at - self._due) < reach else 0
        if is_due := at >= self._due + delay:
            self._due = (self._due if at - self._due < self._period + JITTER_SECONDS else at) + self._period
        if is_due or (is_keyframe and self._waiting and not self._waiting[-1].is_keyframe):
            self._waiting.append(Turn(at, self._bytes, is_keyframe, is_due))

    def choose(self, now: float, is_still: bool, is_behind: bool) -> Choice | None:
        """The next frame to decode, if there is one yet. When behind, it is the newest."""
        turn = next(filter(self._must_be_seen if is_still else _is_due, self._waiting), None)
        if turn is None:
            return None
        is_late = now - turn.at > MAX_LAG_SECONDS
        if is_behind := is_late or (is_behind and not is_still):
            # A keyframe costs least, so a machine that is overloaded can catch up there.
            keyframes = [each for each in self._waiting if is_late and each.is_keyframe and each is not turn]
            turn = (keyframes or [turn, *filter(_is_due, self._waiting)])[-1]
        before = [each for each in self._waiting if each.is_due and each.at < turn.at]
        while self.oldest_waiting <= turn.at:
            self._waiting.popleft()
        self._chosen_at = turn.at
        return Choice(turn, [], len(before)) if is_behind else Choice(turn, before, 0)

    def _must_be_seen(self, turn: Turn) -> bool:
        if turn.is_keyframe:
            return turn.is_due or turn is not self._waiting[0]
        next_is_too_late = turn.at + self._period > self._chosen_at + SHORTEST_VISIT_SECONDS + self._jitter
        return next_is_too_late and self._doubt_at > self._chosen_at

    def _follow_keyframe(self, at: float) -> None:
        """If a whole number of turns fits between keyframes, keep them in step."""
        interval, tolerance = at - self._key_at, min(JITTER_SECONDS, self._period / 4)
        is_long = max(self._period, SHORTEST_VISIT_SECONDS) / 2 < interval < math.inf
        if is_long and abs(math.remainder(interval, self._period)) < tolerance:
            self._due = at if self._due < at + self._period / 2 else at + self._period
        self._key_at, self._next_key_at = at, at + interval


def _is_due(turn: Turn) -> bool:
    return turn.is_due
