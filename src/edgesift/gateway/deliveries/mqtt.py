"""Delivery by MQTT: the image on TOPIC/image, and then what is known of it, as JSON, on TOPIC/event."""

import json
from urllib.parse import quote

from edgesift.gateway.deliveries.settings import TOPIC_FIELDS, MqttDestination
from edgesift.gateway.messages import Delivery
from edgesift.gateway.mqtt import BrokerError, Connection
from edgesift.gateway.ports import DeliveryError


class MqttCourier:
    def __init__(self, destination: MqttDestination) -> None:
        self._destination = destination
        self._connection: Connection | None = None

    async def send(self, delivery: Delivery, subscription: str, image: bytes) -> None:
        facts = delivery.model_dump(mode="json") | {"subscription": subscription}
        names = facts | {"class": delivery.matched or delivery.label}
        topic = TOPIC_FIELDS.sub(lambda field: _level(names[field[1]]), self._destination.topic)
        tags = {key: facts[key] for key in ("id", "captured") if facts.get(key)}
        heard = False
        try:
            if not (self._connection and self._connection.is_open):
                self._connection = Connection(self._destination)
                await self._connection.open()
            for level, payload in ("image", image), ("event", json.dumps(facts).encode()):
                seconds = self._destination.seconds_for(payload)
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
