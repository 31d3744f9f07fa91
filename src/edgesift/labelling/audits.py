"""The frames of an inbox, and the recall that its audits, a random share of the dropped frames, imply."""

import math
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from edgesift.images.types import Integers
from edgesift.inbox import InboxFrame, read_inbox

_Z = 1.645
_ENOUGH_AUDITS = 100


class Origins(NamedTuple):
    reasons: NDArray[np.str_]
    """Why `receive` got each frame. Empty for one that came another way."""
    rates: NDArray[np.float64]
    """Of the audit that drew it, or else NaN."""

    @classmethod
    def of(cls, paths: Sequence[str]) -> Self:
        places = list(map(os.path.split, paths))
        inboxes: dict[str, dict[str, InboxFrame]] = {folder: {} for folder, _ in places}
        for folder in inboxes:
            with suppress(OSError):  # Its frames are named as damaged.
                inboxes[folder] = read_inbox(Path(folder))
        frames = [inboxes[folder].get(name) for folder, name in places]
        return cls(
            np.array([frame.reason if frame else "" for frame in frames]),
            np.array([frame.audit_rate if frame else None for frame in frames], float),
        )

    def recall_lines(self, classes: list[str], labels: Integers, is_checked: NDArray[np.bool_]) -> list[str]:
        """`labels` has each frame's checked or suggested class, or −1."""
        is_audit = (self.reasons == "audit") & np.isfinite(self.rates) & (labels >= 0)
        if not is_audit.any():
            return []
        done = is_audit & is_checked
        heading = f"{done.sum():,} of {is_audit.sum():,} audited frames are checked."
        # The page asks class by class, so the first few are no fair sample of them.
        if done.sum() < min(is_audit.sum(), _ENOUGH_AUDITS):
            return [f"{heading} Check more to see the recall that they imply."]
        is_forwarded = np.isin(self.reasons, ("matched", "unfamiliar")) & (labels >= 0)
        forwarded, found = (
            np.bincount(labels[which], minlength=len(classes)) for which in (is_forwarded, done)
        )
        # Audits are asked about in a random order, so the checked ones stand for the rest.
        stands_for = is_audit.sum() / done.sum() / self.rates[done]
        dropped, each = np.bincount(labels[done], stands_for, len(classes)), stands_for.mean()
        # The one-sided 95% score bound on a Poisson count, of which an audit of every frame leaves nothing.
        doubt = each * (_Z**2 / 2 + _Z * np.sqrt(found + _Z**2 / 4)) * math.sqrt(1 - 1 / each)
        if guessed := np.count_nonzero(is_forwarded & ~is_checked):
            heading += f" For {guessed:,} forwarded frames, the recall below goes by the model's labels."
        lines = [heading]
        for k in np.flatnonzero(forwarded + found).tolist():
            recall, least = (forwarded[k] / (forwarded[k] + dropped[k] + more) for more in (0, doubt[k]))
            lines.append(
                f"{classes[k]}: recall about {recall:.0%}, probably at least {least:.0%} "
                f"({forwarded[k]:,} forwarded, {found[k]:,} among the audits)"
            )
        return lines
