"""Delivery by MQTT: the image on TOPIC/image, and then what is known of it, as JSON, on TOPIC/event."""

import json
import re
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import closing
from urllib.parse import quote
from weakref import WeakValueDictionary

from edgesift.gateway.api.destinations import TOPIC_FIELDS, MqttDestination
from edgesift.gateway.api.limits import MAX_FRAME_BYTES
from edgesift.gateway.api.schemas import Delivery
from edgesift.gateway.deliveries.base import AmbiguousError, DeliveryError, TooLargeError
from edgesift.gateway.net.mqtt import PACKET_TOO_LARGE, BrokerError, Connection, Session, connect
from edgesift.gateway.util.byte_semaphore import ByteSemaphore

EVENT_WAIT_SECONDS = 600
"""How long frames wait for a listener to their events, once their images have one."""
FIRST_EVENT_WAIT_SECONDS = 20
"""The same, with no sign of a subscriber that is starting: no outage, no backlog, no event ever heard."""
_VARIES = re.compile(r"\{(source|class)\}")

# A message is sent from memory, whole. One memory budget for each broker, so none stalls another.
_budgets: WeakValueDictionary[str, ByteSemaphore] = WeakValueDictionary()


class Publisher:
    """One subscription's connection to a broker, made again whenever it has ended."""

    def __init__(self, destination: MqttDestination, session: Session) -> None:
        self._destination, self._session = destination, session
        self._connection: Connection | None = None
        self._memory = _budgets.setdefault(str(destination.origin), ByteSemaphore(MAX_FRAME_BYTES))

    async def check(self) -> str:
        # With no session, whose id and will are a running gateway's.
        with closing(await self._connect(Session())) as connection:
            if connection.is_v5:
                return "connected, in MQTT 5"
            return "connected, in MQTT 3.1.1, which cannot tell of a forbidden topic or a missing subscriber"

    async def aclose(self) -> None:
        if self._connection:
            self._connection.close()

    async def _connected(self) -> Connection:
        if not (self._connection and self._connection.is_open):
            self._connection = await self._connect(self._session)
        return self._connection

    async def _connect(self, session: Session) -> Connection:
        try:
            return await connect(self._destination, session)
        except BrokerError as error:
            raise DeliveryError(str(error)) from None

    async def _publish_image(
        self,
        connection: Connection,
        topic: str,
        delivery: Delivery,
        pieces: AsyncIterator[bytes],
        retain: bool,
    ) -> bool:
        if (size := delivery.size) > (limit := connection.largest_payload(f"{topic}/image", _tags(delivery))):
            refusal = f"the broker at {self._destination.origin} did not take {size:,} bytes"
            raise TooLargeError(f"{refusal}: its limit leaves {limit:,}", limit)
        async with self._memory.reserve(delivery.size):
            image = b"".join([piece async for piece in pieces])
            return await self._publish(connection, f"{topic}/image", image, _tags(delivery), retain)

    async def _publish_event(
        self, connection: Connection, topic: str, delivery: Delivery, subscription: str
    ) -> bool:
        facts = delivery.model_dump(mode="json") | {"subscription": subscription}
        return await self._publish(
            connection, f"{topic}/event", json.dumps(facts).encode(), _tags(delivery), False
        )

    async def _publish(
        self, connection: Connection, topic: str, payload: bytes, tags: dict[str, str], retain: bool
    ) -> bool:
        try:
            return await connection.publish(
                topic, payload, tags, self._destination.seconds_for(len(payload)), retain
            )
        except BrokerError as error:
            if error.code == PACKET_TOO_LARGE:
                raise TooLargeError(str(error)) from None
            raise AmbiguousError(str(error), f"{error.code} on {topic}") from None


class MqttTransport(Publisher):
    def __init__(self, destination: MqttDestination) -> None:
        super().__init__(destination, Session())
        self._image_heard: str | None = None
        """The id of a frame that waits only for a listener to its event."""
        self._event_wait = FIRST_EVENT_WAIT_SECONDS
        self._events_unheard_since: float | None = None

    async def send(self, delivery: Delivery, subscription: str, pieces: AsyncIterator[bytes]) -> None:
        names = {
            "subscription": subscription,
            "source": delivery.source,
            "class": delivery.matched or delivery.label,
        }
        topic, connection = filled_in(self._destination.topic, names), await self._connected()
        if self._image_heard != delivery.id:
            is_heard = await self._publish_image(connection, topic, delivery, pieces, retain=False)
            self._image_heard = delivery.id if is_heard else None
        is_heard = await self._publish_event(connection, topic, delivery, subscription)
        if self._destination.need_listener:
            self._check_listeners(delivery, topic, is_heard)
        self._image_heard = None

    def _check_listeners(self, delivery: Delivery, topic: str, is_event_heard: bool) -> None:
        """Home Assistant's image subscribes well before its automations. Others want no events at all."""
        if is_event_heard:
            self._event_wait, self._events_unheard_since = EVENT_WAIT_SECONDS, None
        elif self._image_heard:
            self._wait_for_events(delivery, topic)
        else:
            if self._event_wait:
                self._event_wait, self._events_unheard_since = EVENT_WAIT_SECONDS, None
            # With a topic for each source or class, another frame may have a listener.
            failure = AmbiguousError if _VARIES.search(self._destination.topic) else DeliveryError
            raise failure(f"nobody subscribes to {topic}/image or {topic}/event, so the frames wait")

    def _wait_for_events(self, delivery: Delivery, topic: str) -> None:
        """After a wait has run out, there is no other until an event has had a subscriber."""
        if self._events_unheard_since is None:
            self._events_unheard_since = time.monotonic()
            if time.time() - delivery.received.timestamp() > FIRST_EVENT_WAIT_SECONDS:
                self._event_wait = EVENT_WAIT_SECONDS
        if time.monotonic() - self._events_unheard_since < self._event_wait:
            raise DeliveryError(
                f"nobody subscribes to {topic}/event yet, so the frames wait for up to {self._event_wait} s"
            )
        self._event_wait = 0


def filled_in(topic: str, names: Mapping[str, str]) -> str:
    return TOPIC_FIELDS.sub(lambda field: _level(names[field[1]]), topic)


def _tags(delivery: Delivery) -> dict[str, str]:
    return delivery.model_dump(mode="json", include={"id", "captured"}, exclude_none=True)


def _level(name: str) -> str:
    """A name as one level of a topic, with all that a broker would act on, or refuse, percent-encoded."""
    return "".join(
        letter if letter.isprintable() and letter not in "%/+#$" else quote(letter, safe="")
        for letter in name
    )
