"""Calls for when a socket can be read or written, on any event loop.

Windows' default loop has none, and its other loop cannot run a camera's process, so there they are polled.
"""

import asyncio
import select
import socket
from collections.abc import Callable

POLL_SECONDS = 0.01


class Poller:
    """The four methods of an event loop that watch sockets."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._readers: dict[socket.socket, Callable[[], object]] = {}
        self._writers: dict[socket.socket, Callable[[], object]] = {}
        self._next: asyncio.TimerHandle | None = None

    def add_reader(self, sock: socket.socket, call: Callable[[], object]) -> None:
        self._readers[sock] = call
        self._poll_in(0)

    def add_writer(self, sock: socket.socket, call: Callable[[], object]) -> None:
        self._writers[sock] = call
        self._poll_in(0)

    def remove_reader(self, sock: socket.socket) -> None:
        self._readers.pop(sock, None)

    def remove_writer(self, sock: socket.socket) -> None:
        self._writers.pop(sock, None)

    def _poll_in(self, seconds: float) -> None:
        if self._next:
            self._next.cancel()
        self._next = self._loop.call_later(seconds, self._poll)

    def _poll(self) -> None:
        if not (self._readers or self._writers):
            return
        readable, writable, _ = select.select(list(self._readers), list(self._writers), [], 0)
        self._poll_in(0 if readable or writable else POLL_SECONDS)
        for calls, ready in (self._readers, readable), (self._writers, writable):
            for sock in ready:
                # An earlier call may have closed it.
                if call := calls.get(sock):
                    call()


def watch_for(loop: asyncio.AbstractEventLoop) -> asyncio.AbstractEventLoop | Poller:
    can_watch = type(loop).add_reader is not asyncio.AbstractEventLoop.add_reader
    return loop if can_watch else Poller(loop)
