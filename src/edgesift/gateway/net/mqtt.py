"""One connection to an MQTT broker, for sources and deliveries: paho's client, run by the event loop.

Version 5 comes first, because under 3.1.1 a broker acknowledges a message that it refuses.
"""

import asyncio
import secrets
import socket
import ssl
from collections import OrderedDict
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

from paho.mqtt.client import Client, MQTTMessage, MQTTv5, MQTTv311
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

NO_MATCHING_SUBSCRIBERS, UNSUPPORTED_VERSION, PACKET_TOO_LARGE = 0x10, 0x84, 0x95
MAX_PACKET_BYTES = 2**28 - 1
PUBLISH_HEADER_BYTES = 9
"""The packet's type and length, its topic's length and its id."""
MAX_SUBSCRIPTION_ID = 2**28 - 1
OWN_TAG = ("gateway", secrets.token_hex(8))
"""Marks what this process publishes, so that a source with a wide topic does not feed on it."""
OWN_TOPICS_REMEMBERED = 10_000

_own_topics: OrderedDict[str, None] = OrderedDict()
"""In place of the tag under 3.1.1, which has no tags."""


class BrokerError(EdgesiftError):
    """The connection has failed, and is closed."""

    def __init__(self, message: str, code: int | None = None) -> None:
        super().__init__(message)
        self.code = code
        """The broker's reason, if it gave one."""


class Session(NamedTuple):
    """What the broker keeps for a client. By default nothing."""

    client_id: str = ""
    seconds: int = 0
    """How long it outlasts the connection. Under 3.1.1 the broker chooses."""
    unacknowledged: int = 0
    """The most messages to be sent ahead. Under 3.1.1 the broker chooses."""
    will: tuple[str, str] | None = None
    """A topic and the text that is retained on it once the connection ends, in whatever way."""


_NO_SESSION = Session()


async def connect(
    broker: BrokerEndpoint,
    session: Session = _NO_SESSION,
    on_message: Callable[["Connection", MQTTMessage], None] = lambda *_: None,
) -> "Connection":
    """In MQTT 5, or in 3.1.1 if the broker refuses 5 or, as some older ones do, hangs up on it."""
    connection = Connection(broker, session, is_v5=True)
    try:
        await connection.open(on_message)
    except BrokerError as first:
        if first.code != UNSUPPORTED_VERSION and not connection.was_cut_off:
            raise
        connection = Connection(broker, session, is_v5=False)
        try:
            await connection.open(on_message)
        except BrokerError as second:
            raise (first if connection.was_cut_off else second) from None
    return connection


class Connection:
    """Opened once and never again. One request runs at a time."""

    def __init__(self, broker: BrokerEndpoint, session: Session, is_v5: bool) -> None:
        self.is_v5, self.version = is_v5, "5" if is_v5 else "3.1.1"
        self.was_cut_off = False
        """The far end hung up, or answered in something other than this version."""
        self._broker, self._session = broker, session
        self._loop = asyncio.get_running_loop()
        self._client = Client(
            CallbackAPIVersion.VERSION2,
            # Only version 5 obliges a broker to make one up.
            session.client_id or ("" if is_v5 else f"edgesift{secrets.token_hex(7)}"),
            clean_session=None if is_v5 else not session.seconds,
            protocol=MQTTv5 if is_v5 else MQTTv311,
            manual_ack=True,
            reconnect_on_failure=False,
        )
        self._connack: Properties | None = None
        self._reply: asyncio.Future[ReasonCode] | None = None
        self._is_publishing = self._is_paused = False
        self._disconnect_code: int | None = None
        self._watch = watch_for(self._loop)
        self.lost: asyncio.Future[str] = self._loop.create_future()
        """Done, with the cause, once the connection has closed."""

    @property
    def is_open(self) -> bool:
        return not self.lost.done()

    async def open(self, on_message: Callable[["Connection", MQTTMessage], None]) -> None:
        async with self._request("the connection", self._broker.timeout):
            await in_background(self._connect)
            self._attach(partial(on_message, self))

    async def subscribe(self, topic: str) -> None:
        """Ask for new messages. Under version 5, each is marked with a number that is this request's own."""
        options = SubscribeOptions(qos=1, retainHandling=SubscribeOptions.RETAIN_DO_NOT_SEND)
        properties = _properties(PacketTypes.SUBSCRIBE)
        if getattr(self._connack, "SubscriptionIdentifierAvailable", True):
            properties.SubscriptionIdentifier = 1 + secrets.randbelow(MAX_SUBSCRIPTION_ID)
        # No deadline: the reply may queue behind a session's backlog, and pings notice a dead broker.
        async with self._request(f"a subscription to {topic}", None):
            if self.is_v5:
                self._client.subscribe(topic, options=options, properties=properties)
            else:
                self._client.subscribe(topic, 1)
            if self._is_paused:
                self._grant_subscription()

    def pause(self) -> None:
        """Read nothing more, and so leave further messages with the broker."""
        if self.is_open and not self._is_paused:
            self._is_paused = True
            self._watch.remove_reader(self._socket)
            self._grant_subscription()

    def resume(self) -> None:
        if self.is_open and self._is_paused:
            self._is_paused = False
            self._watch.add_reader(self._socket, self._read)
            self._loop.call_soon(self._read)

    def is_own(self, message: MQTTMessage) -> bool:
        """Whether this process published it."""
        if self.is_v5:
            return OWN_TAG in getattr(message.properties, "UserProperty", [])
        return message.topic in _own_topics

    def largest_payload(self, topic: str, tags: dict[str, str]) -> int:
        """By the limit that the broker gave when it took the connection."""
        limit: int = getattr(self._connack, "MaximumPacketSize", MAX_PACKET_BYTES)
        packed = _tagged(tags).pack()  # type: ignore[no-untyped-call]
        return limit - PUBLISH_HEADER_BYTES - len(topic.encode()) - len(packed)

    async def publish(
        self, topic: str, payload: bytes, tags: dict[str, str], seconds: float, retain: bool = False
    ) -> bool:
        """Return once the broker has the message: False if it says that nobody subscribes."""
        if not self.is_v5:
            _own_topics[topic] = _own_topics.pop(topic, None)
            if len(_own_topics) > OWN_TOPICS_REMEMBERED:
                _own_topics.popitem(last=False)
        async with self._request(f"{len(payload):,} bytes on {topic}", seconds) as reply:
            self._is_publishing = True
            self._client.publish(topic, payload, 1, retain, _tagged(tags) if self.is_v5 else None)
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

    @property
    def _socket(self) -> Any:
        return self._client.socket()

    def _grant_subscription(self) -> None:
        """Its reply stands behind messages that are not being read, and they show that it holds."""
        self._on_reply(ReasonCode(PacketTypes.SUBACK, identifier=1))

    def _connect(self) -> None:
        broker, client, session = self._broker, self._client, self._session
        if session.will:
            client.will_set(*session.will, qos=1, retain=True)
        asked = {"SessionExpiryInterval": session.seconds, "ReceiveMaximum": session.unacknowledged}
        properties = _properties(
            PacketTypes.CONNECT, **{name: value for name, value in asked.items() if value}
        )
        only_v5: dict[str, Any] = {"clean_start": not session.seconds, "properties": properties}
        client.connect_timeout = broker.timeout
        if broker.login:
            client.username_pw_set(*broker.login)
        if broker.uses_tls:
            client.tls_set_context(broker.tls_context())
        client.connect(
            broker.origin.raw_host or "",
            broker.origin.port or (8883 if broker.uses_tls else 1883),
            keepalive=max(1, round(broker.timeout)),
            **(only_v5 if self.is_v5 else {}),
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
            self._cut_off("it hung up")

    def _read(self) -> None:
        if self._is_paused or not self.is_open:
            return
        try:
            self._client.loop_read()
        except Exception:  # paho raises almost any type on bytes that it cannot parse.
            self._cut_off("it does not answer in MQTT")
        # TLS may hold bytes that it has already taken from the socket.
        if isinstance(sock := self._client.socket(), ssl.SSLSocket) and self.is_open and sock.pending():
            self._loop.call_soon(self._read)

    def _keep_alive(self) -> None:
        if self.is_open:
            # A ping would wait behind a large photo and time out. Publishing has a deadline of its own.
            # Nor would its answer be read during a pause.
            if not (self._is_publishing or self._is_paused):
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
        end = self._fail if is_telling and reason != "Protocol error" else self._cut_off
        end(str(reason) if is_telling else "it hung up")

    def _cut_off(self, problem: str) -> None:
        self.was_cut_off |= self.is_open and bool(self._reply and not self._reply.done())
        self._fail(problem)

    def _fail(self, problem: str) -> None:
        if not self.is_open:
            return
        self.lost.set_result(problem)
        # Until it is attached, the socket belongs to the thread that connects.
        if self._client.on_socket_close and isinstance(sock := self._client.socket(), socket.socket):
            # A DISCONNECT would cancel the will.
            if self._session.will:
                with suppress(OSError):
                    sock.shutdown(socket.SHUT_RDWR)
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
