"""One connection to an MQTT 5 broker, for sources and deliveries: paho's client, run by the event loop.

Version 5 is needed because an older broker acknowledges a message that it refuses, and sends without limit.
"""

import asyncio
import secrets
import ssl
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

from paho.mqtt.client import Client, MQTTMessage, MQTTv5
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode
from paho.mqtt.subscribeoptions import SubscribeOptions

from edgesift.errors import EdgesiftError
from edgesift.gateway.deliveries.endpoint import cause
from edgesift.gateway.deliveries.settings import BrokerEndpoint
from edgesift.gateway.sources.threads import in_background

NO_MATCHING_SUBSCRIBERS = 0x10
MAX_SUBSCRIPTION_ID = 2**28 - 1
OWN_TAG = ("gateway", secrets.token_hex(8))
"""Marks what this process publishes, so that a source with a wide topic does not feed on it."""


class BrokerError(EdgesiftError):
    """The connection has failed, and is closed."""


class Connection:
    """Opened once and never again. One request runs at a time."""

    def __init__(self, broker: BrokerEndpoint, client_id: str = "") -> None:
        self._broker = broker
        self._loop = asyncio.get_running_loop()
        self._client = Client(
            CallbackAPIVersion.VERSION2,
            client_id,
            protocol=MQTTv5,
            manual_ack=True,
            reconnect_on_failure=False,
        )
        self._keeps_session = bool(client_id)
        self._offers: Properties | None = None
        self._reply: asyncio.Future[ReasonCode] | None = None
        self.lost: asyncio.Future[BrokerError] = self._loop.create_future()

    @property
    def is_open(self) -> bool:
        return not self.lost.done()

    async def open(self, on_message: Callable[[MQTTMessage], None] | None = None, **wishes: int) -> None:
        """Connect, with `wishes` as the properties of CONNECT."""
        client = self._client
        async with self._request("the connection", self._broker.timeout):
            await in_background(self._dial, _properties(PacketTypes.CONNECT, **wishes))
            client.on_connect = self._on_connect
            client.on_subscribe = lambda _, __, mid, reasons, ___: self._on_reply(reasons[0])
            client.on_publish = lambda _, __, mid, reason, ___: self._on_reply(reason)
            client.on_disconnect = self._on_disconnect
            client.on_message = on_message and (lambda _, __, message: on_message(message))
            client.on_socket_register_write = lambda _, __, sock: self._loop.add_writer(
                sock, client.loop_write
            )
            client.on_socket_unregister_write = lambda _, __, sock: self._loop.remove_writer(sock)
            client.on_socket_close = lambda _, __, sock: self._loop.remove_reader(sock)
            if sock := client.socket():
                self._loop.add_reader(sock, self._read)
            self._keep_alive()

    async def subscribe(self, topic: str) -> None:
        """Ask for new messages, each marked with a number that is this request's own."""
        options = SubscribeOptions(qos=1, retainHandling=SubscribeOptions.RETAIN_DO_NOT_SEND)
        properties = _properties(PacketTypes.SUBSCRIBE)
        if getattr(self._offers, "SubscriptionIdentifierAvailable", True):
            properties.SubscriptionIdentifier = 1 + secrets.randbelow(MAX_SUBSCRIPTION_ID)
        async with self._request(f"a subscription to {topic}", self._broker.timeout):
            self._client.subscribe(topic, options=options, properties=properties)

    async def publish(self, topic: str, payload: bytes, tags: dict[str, str], seconds: float) -> bool:
        """Return once the broker has the message: False if it says that nobody subscribes."""
        properties = _properties(PacketTypes.PUBLISH, UserProperty=[OWN_TAG, *tags.items()])
        async with self._request(f"{len(payload):,} bytes on {topic}", seconds) as reply:
            self._client.publish(topic, payload, qos=1, properties=properties)
        return reply.result().value != NO_MATCHING_SUBSCRIBERS

    def acknowledge(self, message: MQTTMessage) -> None:
        self._client.ack(message.mid, message.qos)

    def close(self) -> None:
        self._fail("is no longer in use")

    @asynccontextmanager
    async def _request(self, what: str, seconds: float) -> AsyncIterator[asyncio.Future[ReasonCode]]:
        """Wait for the reply to what the block sends. Whatever goes wrong closes the connection."""
        self._reply = reply = self._loop.create_future()
        try:
            async with asyncio.timeout(seconds):
                yield reply
                await asyncio.wait([reply, self.lost], return_when=asyncio.FIRST_COMPLETED)
        except OSError as error:
            self._fail(f"cannot be reached: {cause(error)}")
        except BaseException:
            self.close()
            raise
        finally:
            self._reply = None
        if reply.done() and not reply.result().is_failure:
            return
        if reply.done():
            self.close()
            raise self._error(f"refused {what}: {reply.result()}")
        raise self.lost.result()

    def _dial(self, wishes: Properties) -> None:
        broker, client = self._broker, self._client
        client.connect_timeout = broker.timeout
        if broker.login:
            client.username_pw_set(*broker.login)
        if broker.uses_tls:
            client.tls_set_context(broker.tls_context())
        client.connect(
            broker.origin.raw_host or "",
            broker.origin.port or (8883 if broker.uses_tls else 1883),
            keepalive=max(1, round(broker.timeout)),
            clean_start=not self._keeps_session,
            properties=wishes,
        )

    def _read(self) -> None:
        try:
            self._client.loop_read()
        except Exception:  # paho raises almost any type on bytes that it cannot parse.
            self._fail("does not answer in MQTT 5")
        # TLS may hold bytes that it has already taken from the socket.
        if isinstance(sock := self._client.socket(), ssl.SSLSocket) and self.is_open and sock.pending():
            self._loop.call_soon(self._read)

    def _keep_alive(self) -> None:
        if self.is_open:
            # A ping would wait behind a large photo and time out. A request has a deadline of its own.
            if not self._reply:
                self._client.loop_misc()
            self._loop.call_later(min(1, self._broker.timeout / 4), self._keep_alive)

    def _on_connect(
        self, _: Client, __: Any, ___: Any, reason: ReasonCode, offers: Properties | None
    ) -> None:
        self._offers = offers
        self._on_reply(reason)

    def _on_reply(self, reason: ReasonCode) -> None:
        if self._reply and not self._reply.done():
            self._reply.set_result(reason)

    def _on_disconnect(self, _: Client, __: Any, ___: Any, reason: ReasonCode, ____: Any) -> None:
        is_telling = reason.is_failure and reason != "Unspecified error"
        self._fail(f"was lost: {reason}" if is_telling else "closed the connection")

    def _fail(self, problem: str) -> None:
        if not self.is_open:
            return
        self.lost.set_result(self._error(problem))
        # Until the callbacks are set, the socket belongs to the thread that dials.
        if self._client.on_socket_close and (sock := self._client.socket()):
            self._client.disconnect()
            self._client.loop_write()
            if self._client.socket():
                self._loop.remove_reader(sock)
                self._loop.remove_writer(sock)
                self._client.on_socket_close = self._client.on_socket_unregister_write = None
                self._client.on_socket_register_write = None
                sock.close()

    def _error(self, problem: str) -> BrokerError:
        return BrokerError(f"the broker at {self._broker.origin} {problem}")


def _properties(packet: int, **values: Any) -> Properties:
    properties = Properties(packet)
    for name, value in values.items():
        setattr(properties, name, value)
    return properties
