"""The keyed frames that came before, so that one which is sent again goes only to those who lack it."""

import json
from typing import NamedTuple

from edgesift.gateway.api.limits import KEYS_REMEMBERED
from edgesift.gateway.store.damage import DamageError
from edgesift.gateway.store.database import Table


class Earlier(NamedTuple):
    forwarded_to: list[str]
    settled: list[int]
    """The keys of the subscriptions that took it, or chose to skip it."""


class Keys(Table):
    def earlier(self, frame_id: str) -> Earlier:
        # The second part finds the frame or a copy of it in a backlog that is longer than the memory of keys.
        forwarded_to, settled = self._execute(
            "SELECT forwarded_to, settled FROM keyed_frames WHERE id = ?1"
            " UNION ALL SELECT '[]', json_group_array(subscription)"
            " FROM frames JOIN deliveries ON frame = key WHERE id BETWEEN ?1 AND ?1 || '.'",
            (frame_id,),
        ).fetchone()
        try:
            return Earlier(json.loads(forwarded_to), json.loads(settled))
        except (ValueError, TypeError):
            raise DamageError("the record of a frame's key cannot be read") from None

    def remember(self, frame_id: str, earlier: Earlier) -> None:
        number = self._execute(
            "REPLACE INTO keyed_frames (id, forwarded_to, settled) VALUES (?, ?, ?)",
            (frame_id, *map(json.dumps, earlier)),
        ).lastrowid
        self._execute("DELETE FROM keyed_frames WHERE number <= ? - ?", (number, KEYS_REMEMBERED))

    def unsettle(self, frame_id: str, key: int) -> None:
        """A subscription has lost a frame, or its copy of one, so it may be sent again."""
        self._execute(
            "UPDATE keyed_frames"
            " SET settled = (SELECT json_group_array(value) FROM json_each(settled) WHERE value != ?)"
            " WHERE id = ?",
            (key, frame_id.partition("-")[0]),
        )
