"""The one retry policy: capped exponential backoff with jitter."""

import asyncio
import random


class Backoff:
    """Pauses that double from `first` to `longest` seconds, jittered so that peers do not retry in step."""

    def __init__(self, first: float = 0.25, longest: float = 30) -> None:
        self._first = self._ceiling = first
        self._longest = longest

    def next(self) -> float:
        pause = self._ceiling * random.uniform(0.5, 1)
        self._ceiling = min(2 * self._ceiling, self._longest)
        return pause

    async def wait(self, retry_after: float | None = None) -> None:
        """A server's Retry-After comes first."""
        await asyncio.sleep(self.next() if retry_after is None else retry_after)

    def reset(self) -> None:
        self._ceiling = self._first
