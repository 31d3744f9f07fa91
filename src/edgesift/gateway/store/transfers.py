"""What is moving out of the outbox. It is kept in memory, and says what must not be dropped."""

import json
import math
import time
from contextlib import ExitStack

COLLECTING_SECONDS = 60


class Transfers:
    """Changed on the loop, and read by the committer's jobs."""

    def __init__(self) -> None:
        self._in_flight: dict[object, tuple[int | None, str]] = {}
        self._acknowledged: dict[int, float] = {}

    def pin(self, frame_id: str, key: int | None = None) -> ExitStack:
        """Keep a frame from eviction until the result is closed: for one subscription, or else for all."""
        transfer = ExitStack()
        self._in_flight[transfer] = key, frame_id
        transfer.callback(self._in_flight.pop, transfer)
        return transfer

    def pinned(self, key: int | None = None) -> str:
        """The ids of those frames, as JSON."""
        transfers = list(self._in_flight.values())
        return json.dumps([frame_id for owner, frame_id in transfers if None in (owner, key) or owner == key])

    def acknowledged(self, key: int) -> None:
        self._acknowledged[key] = time.monotonic()

    def emptied(self, key: int) -> None:
        """Its reader has found nothing, and may never be back."""
        self._acknowledged.pop(key, None)

    def is_collecting(self, key: int) -> bool:
        return time.monotonic() - self._acknowledged.get(key, -math.inf) < COLLECTING_SECONDS
