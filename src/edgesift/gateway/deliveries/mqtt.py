"""Delivery by MQTT: the image on TOPIC/image, and then what is known of it, as JSON, on TOPIC/event."""

import json
from collections.abc import AsyncIterator
from urllib.parse import quote
from weakref import WeakValueDictionary

from edgesift.gateway.deliveries.settings import TOPIC_FIELDS, MqttDestination
from edgesift.gateway.limits import MAX_FRAME_BYTES
from edgesift.gateway.messages import Delivery
from edgesift.gateway.mqtt import BrokerError, Connection
from edgesift.gateway.ports import DeliveryError
from edgesift.gateway.room import Room

# A message is sent from memory, whole. With a room for each broker, a stalled one holds up only its own.
_rooms: WeakValueDictionary[str, Room] = WeakValueDictionary()


class MqttCourier:
    def __init__(self, destination: MqttDestination) -> None:
        self._destination = destination
        self._connection: Connection | None = None
        self._room = _rooms.setdefault(str(destination.origin), Room(MAX_FRAME_BYTES))

    async def send(self, delivery: Delivery, subscription: str, pieces: AsyncIterator[bytes]) -> None:
        facts = delivery.model_dump(mode="json") | {"subscription": subscription}
        names = facts | {"class": delivery.matched or delivery.label}
        topic = TOPIC_FIELDS.sub(lambda field: _level(names[field[1]]), self._destination.topic)
        tags = {key: facts[key] for key in ("id", "captured") if facts.get(key)}
        heard = False
        try:
            if not (self._connection and self._connection.is_open):
                self._connection = Connection(self._destination)
                await self._connection.open()
            async with self._room.holding(delivery.size):
                image = b"".join([piece async for piece in pieces])
                for level, payload in ("image", image), ("event", json.dumps(facts).encode()):
                    seconds = self._destination.seconds_for(len(payload))
                    heard |= await self._connection.publish(f"{topic}/{level}", payload, tags, seconds)
        except BrokerError as error:
            raise DeliveryError(str(error)) from None
        if self._destination.need_listener and not heard:
            raise DeliveryError(f"nobody subscribes to {topic}/image or {topic}/event, so the frames wait")

    async def aclose(self) -> None:
        if self._connection:
            self._connection.close()


def _level(name: str) -> str:
    """A name as one level of a topic, with all that a broker would act on, or refuse, percent-encoded."""
    return "".join(
        letter if letter.isprintable() and letter not in "%/+#$" else quote(letter, safe="")
        for letter in name
    )
