"""Whether a stream's packet sizes rule out that anything has moved, without decoding them.

An encoder spends bytes on whatever changes. In a still scene it spends nearly the same at the same place in
each group of pictures, so earlier groups say what to expect. Rain, noise and a constant bit rate would hide a
small subject's bytes, and so they never pass for still.
"""

import statistics
from collections import deque

PIXELS_PER_BYTE = 10_000
"""The tolerance is about 200 bytes at 1080p. A subject 64 px high takes 240 to 500 to appear."""
KEYFRAME_SHARE = 1 / 500
"""The tolerance is no more than this, since a coarse stream spends less on a subject."""
LARGEST_USUAL = 4
"""In tolerances. Under a constant bit rate packets are steady whatever happens, but they are large."""
LARGEST_SUM, SUM_DECAY = 3, 0.9
"""A smaller subject that moves adds a little to each packet."""
LONGEST_STILL_SECONDS = 4
"""After a keyframe. Sizes are not trusted for longer without a picture to bear them out."""
GROUPS_COMPARED, FEWEST_GROUPS = 5, 2


class Activity:
    def __init__(self) -> None:
        self._earlier: deque[list[int]] = deque(maxlen=GROUPS_COMPARED)
        self._sizes: list[int] = []
        self._key_at = self._tolerance = self._sum = 0.0

    def start_group(self, at: float, size: int, pixels: int) -> None:
        if self._sizes:
            self._earlier.append(self._sizes)
        self._sizes, self._key_at, self._sum = [], at, 0
        self._tolerance = min(pixels / PIXELS_PER_BYTE, size * KEYFRAME_SHARE)

    def may_have_moved(self, at: float, size: int) -> bool:
        """For each packet that is no keyframe, in turn."""
        if at - self._key_at > LONGEST_STILL_SECONDS:
            return True
        place = len(self._sizes)
        self._sizes.append(size)
        earlier = [sizes[min(place, len(sizes) - 1)] for sizes in self._earlier]
        if len(earlier) < FEWEST_GROUPS:
            return True
        usual = statistics.median(earlier)
        self._sum = SUM_DECAY * self._sum + size - usual
        # Smaller counts too: it was the earlier groups that were not still.
        return max(abs(size - usual), abs(self._sum) / LARGEST_SUM, usual / LARGEST_USUAL) > self._tolerance
