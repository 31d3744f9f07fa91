"""The folder that `receive` fills and `label` reads: its files' names, and why each frame came."""

import json
import os
import re
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias, get_args

Reason: TypeAlias = Literal["matched", "audit", "unfamiliar", "context"]

REASONS = ".reasons.jsonl"
"""A line for each frame that did not simply match."""
_NAME = re.compile(r"(\d{8}T\d{6}Z)_([^_]+)_([^_]+)(_audit)?_([0-9A-Za-z-]+)(?:_\d+)?\.\w+")


class InboxFrame(NamedTuple):
    captured: datetime
    """In UTC."""
    source: str
    label: str
    """The model's top class. Read from a folder, this and the source are slugs."""
    id: str
    reason: Reason = "matched"
    audit_rate: float | None = None

    @property
    def stem(self) -> str:
        mark = "_audit" if self.reason == "audit" else ""
        return f"{self.captured:%Y%m%dT%H%M%S}Z_{slug(self.source)}_{slug(self.label)}{mark}_{self.id}"


def slug(text: str, most_bytes: int = 60) -> str:
    words = "-".join(re.findall(r"[^\W_]+", text))
    return words.encode()[:most_bytes].decode(errors="ignore") or "x"


def record_reason(folder: Path, frame: InboxFrame) -> None:
    if frame.reason == "matched":
        return
    with (folder / REASONS).open("ab", buffering=0) as file:
        # The line break comes first, so that a line which a crash cut short spoils no other.
        file.write(b"\n" + json.dumps([frame.id, frame.reason, frame.audit_rate]).encode())
        os.fsync(file.fileno())


def read_inbox(folder: Path) -> dict[str, InboxFrame]:
    """The frames that `receive` saved here, by their files' names."""
    reasons, frames = _read_reasons(folder / REASONS), {}
    for match in filter(None, (_NAME.fullmatch(path.name) for path in sorted(folder.iterdir()))):
        time, source, label, is_audit, frame_id = match.groups()
        why = reasons.get(frame_id, ("audit" if is_audit else "matched", None))
        with suppress(ValueError):
            frames[match[0]] = InboxFrame(datetime.fromisoformat(time), source, label, frame_id, *why)
    return frames


def _read_reasons(path: Path) -> dict[str, tuple[Reason, float | None]]:
    reasons = {}
    for line in path.read_bytes().splitlines() if path.exists() else ():
        with suppress(ValueError, TypeError):
            frame_id, reason, rate = json.loads(line)
            if reason in get_args(Reason):
                reasons[frame_id] = reason, float(rate) if rate else None
    return reasons
