"""What is moving out of the outbox. It is kept in memory, and says what must not be dropped."""

import json
import math
import time
from collections.abc import Callable
from functools import partial

COLLECTING_SECONDS = 60


class Transfers:
    """Changed on the loop, and read by the committer's jobs."""

    def __init__(self) -> None:
        self._on_the_wire: dict[object, tuple[int | None, str]] = {}
        self._acknowledged: dict[int, float] = {}

    def begin(self, frame_id: str, key: int | None = None) -> Callable[[], object]:
        """Spare a frame until the result is called: for the subscription with this key, or else for all."""
        transfer = object()
        self._on_the_wire[transfer] = key, frame_id
        return partial(self._on_the_wire.pop, transfer)

    def spared(self, key: int | None = None) -> str:
        """The ids of those frames, as JSON."""
        transfers = list(self._on_the_wire.values())
        return json.dumps([frame_id for owner, frame_id in transfers if None in (owner, key) or owner == key])

    def acknowledged(self, key: int) -> None:
        self._acknowledged[key] = time.monotonic()

    def emptied(self, key: int) -> None:
        """Its reader has found nothing, and may never be back."""
        self._acknowledged.pop(key, None)

    def is_collecting(self, key: int) -> bool:
        return time.monotonic() - self._acknowledged.get(key, -math.inf) < COLLECTING_SECONDS
