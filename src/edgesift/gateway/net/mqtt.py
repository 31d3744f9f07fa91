"""One connection to an MQTT 5 broker, for sources and deliveries: paho's client, run by the event loop.

Version 5 is needed because an older broker acknowledges a message that it refuses, and sends without limit.
"""

import asyncio
import secrets
import socket
import ssl
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

from paho.mqtt.client import Client, MQTTMessage, MQTTv5
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode
from paho.mqtt.subscribeoptions import SubscribeOptions

from edgesift.errors import EdgesiftError
from edgesift.gateway.net.failures import cause
from edgesift.gateway.net.readiness import watch_for
from edgesift.gateway.net.remote import BrokerEndpoint
from edgesift.gateway.util.thread_pool import in_background

NO_MATCHING_SUBSCRIBERS, PACKET_TOO_LARGE = 0x10, 0x95
MAX_PACKET_BYTES = 2**28 - 1
PUBLISH_HEADER_BYTES = 9
"""The packet's type and length, its topic's length and its id."""
MAX_SUBSCRIPTION_ID = 2**28 - 1
OWN_TAG = ("gateway", secrets.token_hex(8))
"""Marks what this process publishes, so that a source with a wide topic does not feed on it."""


class BrokerError(EdgesiftError):
    """The connection has failed, and is closed."""

    def __init__(self, message: str, code: int | None = None) -> None:
        super().__init__(message)
        self.code = code
        """The broker's reason, if it gave one."""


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
        self._connack: Properties | None = None
        self._reply: asyncio.Future[ReasonCode] | None = None
        self._is_publishing = False
        self._disconnect_code: int | None = None
        self._watch = watch_for(self._loop)
        self.lost: asyncio.Future[str] = self._loop.create_future()
        """Done, with the cause, once the connection has closed."""

    @property
    def is_open(self) -> bool:
        return not self.lost.done()

    async def open(
        self, on_message: Callable[[MQTTMessage], None] = lambda _: None, **properties: int
    ) -> None:
        """Connect, with `properties` as the properties of CONNECT."""
        async with self._request("the connection", self._broker.timeout):
            await in_background(self._connect, _properties(PacketTypes.CONNECT, **properties))
            self._attach(on_message)

    async def subscribe(self, topic: str) -> None:
        """Ask for new messages, each marked with a number that is this request's own."""
        options = SubscribeOptions(qos=1, retainHandling=SubscribeOptions.RETAIN_DO_NOT_SEND)
        properties = _properties(PacketTypes.SUBSCRIBE)
        if getattr(self._connack, "SubscriptionIdentifierAvailable", True):
            properties.SubscriptionIdentifier = 1 + secrets.randbelow(MAX_SUBSCRIPTION_ID)
        # No deadline: the reply may queue behind a session's backlog, and pings notice a dead broker.
        async with self._request(f"a subscription to {topic}", None):
            self._client.subscribe(topic, options=options, properties=properties)

    def largest_payload(self, topic: str, tags: dict[str, str]) -> int:
        """By the limit that the broker gave when it took the connection."""
        limit: int = getattr(self._connack, "MaximumPacketSize", MAX_PACKET_BYTES)
        packed = _tagged(tags).pack()  # type: ignore[no-untyped-call]
        return limit - PUBLISH_HEADER_BYTES - len(topic.encode()) - len(packed)

    async def publish(self, topic: str, payload: bytes, tags: dict[str, str], seconds: float) -> bool:
        """Return once the broker has the message: False if it says that nobody subscribes."""
        async with self._request(f"{len(payload):,} bytes on {topic}", seconds) as reply:
            self._is_publishing = True
            self._client.publish(topic, payload, qos=1, properties=_tagged(tags))
        self._is_publishing = False
        return reply.result().value != NO_MATCHING_SUBSCRIBERS

    def acknowledge(self, message: MQTTMessage) -> None:
        self._client.ack(message.mid, message.qos)

    def close(self) -> None:
        self._fail("it is no longer in use")

    @asynccontextmanager
    async def _request(self, what: str, seconds: float | None) -> AsyncIterator[asyncio.Future[ReasonCode]]:
        """Wait for the reply to what the block sends. Whatever goes wrong closes the connection."""
        self._reply = reply = self._loop.create_future()
        try:
            async with asyncio.timeout(seconds):
                yield reply
                await asyncio.wait([reply, self.lost], return_when=asyncio.FIRST_COMPLETED)
        except OSError as error:
            self._fail(cause(error))
        except BaseException:
            self.close()
            raise
        finally:
            self._reply = None
        if not reply.done() or reply.result().is_failure:
            self.close()
            problem = reply.result() if reply.done() else self.lost.result()
            code = reply.result().value if reply.done() else self._disconnect_code
            raise BrokerError(f"the broker at {self._broker.origin} did not take {what}: {problem}", code)

    def _connect(self, properties: Properties) -> None:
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
            properties=properties,
        )

    def _attach(self, on_message: Callable[[MQTTMessage], None]) -> None:
        # paho's own loop uses select(), which fails once the process has 1,024 files open.
        client: Any = self._client
        client.on_connect = lambda _, __, flags, reason, connack: self._on_connect(reason, connack)
        client.on_subscribe = lambda _, __, mid, reasons, properties: self._on_reply(reasons[0])
        client.on_publish = lambda _, __, mid, reason, properties: self._on_reply(reason)
        client.on_disconnect = lambda _, __, flags, reason, properties: self._on_disconnect(reason)
        client.on_message = lambda _, __, message: on_message(message)
        client.on_socket_register_write = lambda paho, _, sock: self._watch.add_writer(sock, paho.loop_write)
        client.on_socket_unregister_write = lambda _, __, sock: self._watch.remove_writer(sock)
        client.on_socket_close = lambda _, __, sock: self._watch.remove_reader(sock)
        if client.socket():
            self._watch.add_reader(client.socket(), self._read)
            self._keep_alive()
        else:
            self._fail("it hung up")

    def _read(self) -> None:
        try:
            self._client.loop_read()
        except Exception:  # paho raises almost any type on bytes that it cannot parse.
            self._fail("it does not answer in MQTT 5")
        # TLS may hold bytes that it has already taken from the socket.
        if isinstance(sock := self._client.socket(), ssl.SSLSocket) and self.is_open and sock.pending():
            self._loop.call_soon(self._read)

    def _keep_alive(self) -> None:
        if self.is_open:
            # A ping would wait behind a large photo and time out. Publishing has a deadline of its own.
            if not self._is_publishing:
                self._client.loop_misc()
            self._loop.call_later(min(1, self._broker.timeout / 4), self._keep_alive)

    def _on_connect(self, reason: ReasonCode, connack: Properties) -> None:
        self._connack = connack
        self._on_reply(reason)

    def _on_reply(self, reason: ReasonCode) -> None:
        if self._reply and not self._reply.done():
            self._reply.set_result(reason)

    def _on_disconnect(self, reason: ReasonCode) -> None:
        self._disconnect_code = reason.value
        is_telling = reason.is_failure and reason != "Unspecified error"
        self._fail(str(reason) if is_telling else "it hung up")

    def _fail(self, problem: str) -> None:
        if not self.is_open:
            return
        self.lost.set_result(problem)
        # Until it is attached, the socket belongs to the thread that connects.
        if self._client.on_socket_close and isinstance(sock := self._client.socket(), socket.socket):
            self._client.disconnect()
            self._client.loop_write()
            # paho closes the socket after DISCONNECT, or when a write fails, but not while one waits.
            with suppress(OSError):
                sock.shutdown(socket.SHUT_RDWR)
            self._client.loop_write()
        # The old client may hold a photo that it could not send. This one is never connected.
        self._client = Client(CallbackAPIVersion.VERSION2)


def _tagged(tags: dict[str, str]) -> Properties:
    return _properties(PacketTypes.PUBLISH, UserProperty=[OWN_TAG, *tags.items()])


def _properties(packet: int, **values: Any) -> Properties:
    properties = Properties(packet)  # type: ignore[no-untyped-call]
    for name, value in values.items():
        setattr(properties, name, value)
    return properties
