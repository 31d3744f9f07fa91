"""Listening addresses, and the URLs that reach them."""

import errno
import ipaddress
import os
import re
import socket
from contextlib import suppress

from yarl import URL

from edgesift.errors import EdgesiftError

DEFAULT_LISTEN = "localhost:8600"
BACKLOG = 1024
IPV6_IS_OFF = (errno.EAFNOSUPPORT, errno.EADDRNOTAVAIL)


class PortTakenError(EdgesiftError):
    def __init__(self, message: str, port: int) -> None:
        super().__init__(message)
        self.port = port


def listen_on(address: str, may_be_public: bool) -> socket.socket:
    """A listening socket for HOST:PORT. The host "localhost" is [::1], or 127.0.0.1 where IPv6 is off."""
    host, port = _split(address)
    try:
        if host == "localhost":
            try:
                return _bind("::1", port)
            except OSError as error:
                if error.errno not in IPV6_IS_OFF:
                    raise
                return _bind("127.0.0.1", port)
        if not (may_be_public or ipaddress.ip_address(host).is_loopback):
            raise EdgesiftError(
                f"other machines can reach {address}, and the token and frames would travel unencrypted: "
                "add --tls-cert and --tls-key, or --allow-plain-http if you trust the network"
            )
        return _bind(host, port)
    except OSError as error:
        cause = error.strerror if isinstance(error, socket.gaierror) else os.strerror(error.errno or 0)
        if error.errno == errno.EADDRINUSE:
            raise PortTakenError(
                f"cannot listen on {address}: {cause}; another program has that port", port
            ) from None
        raise EdgesiftError(f"cannot listen on {address}: {cause}") from None


def url_of(listener: socket.socket, scheme: str) -> str:
    host, port = socket.getnameinfo(listener.getsockname(), socket.NI_NUMERICHOST | socket.NI_NUMERICSERV)
    return f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"


def local_urls(listening: str) -> list[URL]:
    """The URLs that are sure to reach, from this machine, a gateway that listens at this one."""
    url = URL(listening)
    loopbacks = {"::": ["::1", "127.0.0.1"], "0.0.0.0": ["127.0.0.1"]}.get(url.host or "", [])
    return [*(url.with_host(host) for host in loopbacks), url]


def parse_url(text: str) -> URL:
    """A gateway's URL as a person types it, with or without http:// and a last slash."""
    text = plain_zone(text)
    try:
        url = URL(text if "://" in text else f"http://{text}")
        usable = url.scheme in ("http", "https") and url.host and url.port
    except ValueError:
        usable = False
    if not usable or url.user or url.password or url.query_string:
        # The text is not repeated, since it may hold a secret.
        raise EdgesiftError(
            "the gateway's URL must look like http://[::1]:8600, with no user, password or query"
        )
    return url.with_path(url.path.rstrip("/"))


def plain_zone(text: str) -> str:
    """A link-local address's zone may be typed as it is, [fe80::1%eth0], or escaped, [fe80::1%25eth0]."""
    return re.sub(r"(\[[0-9A-Fa-f:]+)%25(?=[^\]])", r"\1%", text)


def _split(address: str) -> tuple[str, int]:
    if match := re.fullmatch(r"(?:\[(.+)\]|([^:]+)):([0-9]{1,5})", plain_zone(address.strip())):
        host, port = match[1] or match[2], int(match[3])
        with suppress(ValueError):
            if port < 2**16 and (host == "localhost" or ipaddress.ip_address(host)):
                return host, port
    raise EdgesiftError(
        f"cannot listen on {address!r}: give an IP address and a port, such as [::1]:8600 or 127.0.0.1:8600"
    )


def _bind(host: str, port: int) -> socket.socket:
    family, *_, address = socket.getaddrinfo(
        host, port, type=socket.SOCK_STREAM, flags=socket.AI_NUMERICHOST
    )[0]
    takes_ipv4 = address[0] == "::" and socket.has_dualstack_ipv6()
    return socket.create_server(address, family=family, backlog=BACKLOG, dualstack_ipv6=takes_ipv4)
