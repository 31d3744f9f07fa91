"""Frames from an MQTT topic. The broker keeps each QoS 1 message until its frame is safe here."""

import asyncio
import hashlib
import secrets
import time
from contextlib import closing, suppress
from datetime import datetime
from pathlib import Path
from typing import NoReturn

from paho.mqtt.client import MQTTMessage

from edgesift.gateway.api.limits import MAX_FRAME_BYTES, MAX_SOURCE_LETTERS, MIB
from edgesift.gateway.net.mqtt import BrokerError, Connection, Session, connect
from edgesift.gateway.pipeline.inputs import Origin
from edgesift.gateway.sources.ingest import Ingest
from edgesift.gateway.sources.settings import MqttSettings
from edgesift.gateway.state_dir import first_host_name

SESSION_SECONDS = 30 * 24 * 3600
MAX_UNACKNOWLEDGED = 4
BEHIND_SECONDS = 1
"""While a message takes this long here, others may be queueing at the broker."""
MAX_WAITING_MESSAGES = 1000
MAX_WAITING_BYTES = 32 * MIB


class MqttSource:
    def __init__(self, settings: MqttSettings, state: Path) -> None:
        self._settings, self._state = settings, state
        self._numbers: dict[int, str] = {}
        """Under 3.1.1, what sets apart the last message of each packet id."""

    async def check(self) -> str:
        # Not under the source's own id, which would end a running gateway's connection.
        with closing(await connect(self._settings)) as connection:
            await connection.subscribe(self._settings.topic)
            return f"subscribed, in MQTT {connection.version}"

    async def run(self, ingest: Ingest) -> NoReturn:
        inbox = _Inbox(ingest)
        # No MaximumPacketSize: Mosquitto 2.0 counts each message that it withholds as unacknowledged.
        session = Session(self._client_id(), SESSION_SECONDS, MAX_UNACKNOWLEDGED)
        with closing(await connect(self._settings, session, inbox.put)) as connection:
            await connection.subscribe(self._settings.topic)
            ingest.status(True)
            connection.lost.add_done_callback(lambda _: inbox.end())
            # What has arrived is taken even after a loss, since a broker may come back without it.
            is_behind = not inbox.is_empty
            while arrival := await inbox.get():
                message, arrived = arrival
                if not connection.is_own(message):
                    key = self._key(message, connection) if message.qos else None
                    await self._take(ingest, message, key, arrived, has_waited=is_behind and message.qos > 0)
                connection.acknowledge(message)
                if not inbox.is_full:
                    connection.resume()
                is_behind |= time.time() - arrived > BEHIND_SECONDS
                if is_behind and inbox.is_empty and connection.is_open:
                    # The broker sends what it has queued before it answers, so silence means no backlog.
                    with suppress(BrokerError):
                        await connection.subscribe(self._settings.topic)
                    is_behind = not inbox.is_empty
            raise BrokerError(f"lost the broker at {self._settings.origin}: {connection.lost.result()}")

    def _client_id(self) -> str:
        """The same at each start, to resume the session; new for a new topic, to leave the old one behind."""
        identity = f"{first_host_name(self._state)}\0{self._settings.name}\0{self._settings.topic}"
        return self._settings.client_id or f"edgesift{hashlib.sha256(identity.encode()).hexdigest()[:15]}"

    def _key(self, message: MQTTMessage, connection: Connection) -> str:
        """The same when a message is sent again. Packet ids alone start over when a broker loses sessions."""
        if connection.is_v5:
            return f"mqtt-{getattr(message.properties, 'SubscriptionIdentifier', [0])[0]}-{message.mid}"
        if not (message.dup and message.mid in self._numbers):
            self._numbers[message.mid] = secrets.token_hex(8)
        return f"mqtt-{self._numbers[message.mid]}"

    async def _take(
        self, ingest: Ingest, message: MQTTMessage, key: str | None, arrived: float, has_waited: bool
    ) -> None:
        tags = getattr(message.properties, "UserProperty", [])
        has_wildcard = "+" in self._settings.topic or "#" in self._settings.topic
        origin = Origin(
            name=_name(message.topic) if has_wildcard else None,
            key=key,
            captured=_stated_time(dict(tags).get("captured", "")),
            arrived=arrived,
            has_waited=has_waited,
        )
        await ingest.offer(bytes(message.payload), origin)


class _Inbox:
    """Messages in order of arrival. The broker holds back those of QoS 1; those of QoS 0 can only be shed."""

    def __init__(self, ingest: Ingest) -> None:
        self._ingest = ingest
        self._queue: asyncio.Queue[tuple[MQTTMessage, float] | None] = asyncio.Queue()
        self._bytes = 0

    @property
    def is_empty(self) -> bool:
        return self._queue.empty()

    @property
    def is_full(self) -> bool:
        return self._bytes >= MAX_WAITING_BYTES or self._queue.qsize() >= MAX_WAITING_MESSAGES

    def put(self, connection: Connection, message: MQTTMessage) -> None:
        if message.retain and not connection.is_v5:
            # An old picture, which 3.1.1 sends again for every request to subscribe.
            connection.acknowledge(message)
        elif self.is_full and message.qos == 0:
            self._ingest.skipped()
        else:
            # One byte over the limit is enough to be refused for it.
            message.payload = message.payload[: MAX_FRAME_BYTES + 1]
            self._bytes += len(message.payload)
            self._queue.put_nowait((message, time.time()))
            # Under 3.1.1, nothing else keeps a broker from sending its whole backlog.
            if self.is_full and message.qos and not connection.is_v5:
                connection.pause()

    def end(self) -> None:
        self._queue.put_nowait(None)

    async def get(self) -> tuple[MQTTMessage, float] | None:
        if arrival := await self._queue.get():
            self._bytes -= len(arrival[0].payload)
        return arrival


def _name(topic: str) -> str:
    name = "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in topic)
    if len(name) <= MAX_SOURCE_LETTERS:
        return name
    return f"{name[: MAX_SOURCE_LETTERS - 9]}~{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def _stated_time(text: str) -> float | None:
    try:
        stated = datetime.fromisoformat(text)
    except ValueError:
        return None
    return stated.timestamp() if stated.tzinfo and 1970 < stated.year < 9999 else None
