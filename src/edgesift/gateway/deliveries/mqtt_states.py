"""States over MQTT: retained, with their availability and Home Assistant's discovery."""

import hashlib
import json
from collections.abc import AsyncIterator, Mapping
from typing import Any

from edgesift.gateway.api.destinations import MqttDestination
from edgesift.gateway.api.schemas import Delivery
from edgesift.gateway.deliveries.mqtt import Publisher, filled_in
from edgesift.gateway.net.mqtt import Connection, Session
from edgesift.gateway.pipeline.states import State

ONLINE, OFFLINE = "online", "offline"


class MqttStateTransport(Publisher):
    def __init__(self, destination: MqttDestination, subscription: str) -> None:
        self._subscription = subscription
        has_source = "{source}" in destination.topic
        self._topic = destination.topic if has_source else destination.topic + "/{source}"
        root = filled_in(destination.topic, {"subscription": subscription, "source": "_"})
        self._gateway_topic = f"{root}/gateway"
        # Always the same id, so that a broker ends a stale connection, and sends its will, before the next.
        identity = _identity(f"{subscription}\0{self._gateway_topic}")
        super().__init__(destination, Session(identity, will=(self._gateway_topic, OFFLINE)))
        self._retained_by: Connection | None = None
        self._retained: dict[str, str] = {}
        """What that connection has published. A broker that comes back may have lost it."""
        self._shown: dict[str, State] = {}

    async def send(self, delivery: Delivery, subscription: str, pieces: AsyncIterator[bytes]) -> None:
        """The picture first, for an automation that the state sets off."""
        topic, connection = self._topic_of(delivery.source), await self._connected()
        await self._publish_image(connection, topic, delivery, pieces, retain=True)
        if delivery.state:
            await self._retain(connection, f"{topic}/state", delivery.state)
        await self._publish_event(connection, topic, delivery, subscription)

    async def show(self, states: Mapping[str, State]) -> None:
        connection = await self._connected()
        for source in self._shown.keys() - states.keys():
            await self._retain(connection, f"{self._topic_of(source)}/availability", OFFLINE)
            del self._shown[source]
        for source, state in states.items():
            if self._shown.get(source) != state:
                await self._show(connection, source, state)
                self._shown[source] = state
        # Last, so that nothing which an earlier run left is ever taken for current.
        await self._retain(connection, self._gateway_topic, ONLINE)

    async def _connected(self) -> Connection:
        connection = await super()._connected()
        if connection is not self._retained_by:
            self._retained_by, self._retained, self._shown = connection, {}, {}
        return connection

    async def _show(self, connection: Connection, source: str, state: State) -> None:
        topic = self._topic_of(source)
        if state.value:
            await self._retain(connection, f"{topic}/state", state.value)
        await self._retain(connection, f"{topic}/availability", ONLINE if state.is_available else OFFLINE)
        if prefix := self._destination.discovery_prefix:
            for component, config in self._discovery(source).items():
                await self._retain(
                    connection, f"{prefix}/{component}/{_identity(topic)}/config", json.dumps(config)
                )

    def _discovery(self, source: str) -> dict[str, dict[str, Any]]:
        """A device for each source, which all the subscriptions to its states share."""
        topic = self._topic_of(source)
        common = {
            "name": self._subscription,
            "unique_id": _identity(topic),
            "qos": 1,
            "availability": [{"topic": self._gateway_topic}, {"topic": f"{topic}/availability"}],
            "availability_mode": "all",
            "device": {"identifiers": [_identity(source)], "name": source, "manufacturer": "edgesift"},
            "origin": {"name": "edgesift"},
        }
        return {
            "sensor": common | {"state_topic": f"{topic}/state"},
            "image": common | {"image_topic": f"{topic}/image", "content_type": "image/jpeg"},
        }

    async def _retain(self, connection: Connection, topic: str, text: str) -> None:
        if self._retained.get(topic) != text:
            await self._publish(connection, topic, text.encode(), {}, retain=True)
            self._retained[topic] = text

    def _topic_of(self, source: str) -> str:
        return filled_in(self._topic, {"subscription": self._subscription, "source": source})


def _identity(text: str) -> str:
    """Of the length and letters that any broker takes as a client's id, and Home Assistant in a topic."""
    return f"edgesift{hashlib.sha256(text.encode()).hexdigest()[:15]}"
