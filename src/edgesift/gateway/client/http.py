"""An async client for the gateway's routes."""

import io
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

import aiohttp

from edgesift.errors import EdgesiftError
from edgesift.gateway.api import schemas
from edgesift.gateway.api.errors import GatewayError, UnavailableError
from edgesift.gateway.api.limits import MAX_FRAME_BYTES, MAX_SILENCE_SECONDS, MIB
from edgesift.gateway.api.schemas import (
    DEFAULT_SOURCE,
    Delivery,
    Receipt,
    SubscriptionStatus,
    check_name,
    parse,
)
from edgesift.gateway.net.addresses import parse_url
from edgesift.gateway.net.failures import cause
from edgesift.gateway.net.tls import client_context

CONNECT_SECONDS = 10
LONGEST_RETRY_SECONDS = 60


class Client:
    """Use it in `async with`. It follows no redirect and uses no proxy, so the token goes only to `url`.

    A refusal raises GatewayError; a gateway that is full or out of reach raises UnavailableError.
    """

    def __init__(self, url: str, token: str, ca_file: Path | None = None) -> None:
        """With a `ca_file`, only the issuers in it are trusted."""
        self._url = parse_url(url)
        if ca_file and self._url.scheme != "https":
            raise EdgesiftError(f"a CA file needs a URL that starts with https://, not {self._url}")
        # A certificate names an address without its zone.
        address, _, zone = (self._url.raw_host or "").partition("%")
        self._certified_name = address if zone and self._url.scheme == "https" else None
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(
                ssl=client_context(ca_file, "the CA file") if self._url.scheme == "https" else True
            ),
            headers={"Authorization": f"Bearer {token}"},
            skip_auto_headers=["Accept-Encoding"],
            auto_decompress=False,
            trust_env=False,
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def subscribe(
        self,
        name: str,
        classes: Iterable[str] | None = None,
        speed: schemas.Tier | None = None,
        *,
        replace: bool = True,
        **fields: Any,
    ) -> SubscriptionStatus:
        """Ask for these classes, at a recall of 0.95 unless `speed` or other `fields` say otherwise.

        Unless `replace`, never change what exists.
        """
        body = json.dumps({"classes": classes and _listed(classes), "speed": speed, **fields}).encode()
        reply = await self._call("PUT", _subscription(name), body, replace=json.dumps(replace))
        return self._parse(SubscriptionStatus, reply)

    async def subscription(self, name: str) -> SubscriptionStatus:
        return self._parse(SubscriptionStatus, await self._call("GET", _subscription(name)))

    async def unsubscribe(self, name: str) -> None:
        await self._call("DELETE", _subscription(name))

    async def send(
        self,
        image: bytes,
        source: str = DEFAULT_SOURCE,
        *,
        key: str | None = None,
        captured: float | None = None,
        modified: float | None = None,
        path: str | None = None,
    ) -> Receipt:
        """With a `key` of its own, a frame may be sent again without harm. Times are Unix time.

        `modified` and `path` are those of the file that the image is from.
        """
        query = {"source": source, "key": key, "captured": captured, "modified": modified, "path": path}
        given = {name: value for name, value in query.items() if value is not None}
        return self._parse(Receipt, await self._call("POST", "frames", image, **given))

    async def frames(self, name: str, limit: int = 100, wait: float = 0) -> list[Delivery]:
        """The oldest frames not yet acknowledged. With none, wait up to `wait` seconds for one."""
        reply = await self._call("GET", f"{_subscription(name)}/frames", limit=limit, wait=wait)
        return self._parse(schemas.Page, reply).frames

    async def fetch(self, frame_id: str) -> bytes:
        return await self._call("GET", f"frames/{frame_id}")

    async def acknowledge(self, name: str, ids: Iterable[str]) -> int:
        reply = await self._call(
            "POST", f"{_subscription(name)}/ack", json.dumps({"ids": _listed(ids)}).encode()
        )
        return self._parse(schemas.Acknowledged, reply).acknowledged

    async def add_token(self, name: str, role: schemas.Role) -> str:
        body = json.dumps({"role": role}).encode()
        return self._parse(schemas.NewToken, await self._call("PUT", _token(name), body)).token

    async def revoke_token(self, name: str) -> None:
        await self._call("DELETE", _token(name))

    async def tokens(self) -> list[schemas.Principal]:
        return self._parse(schemas.Principals, await self._call("GET", "tokens")).tokens

    async def _call(
        self, method: str, path: str, body: bytes | None = None, /, **query: str | float
    ) -> bytes:
        # No limit on the whole: a large photo on a thin link may take as long as it keeps moving.
        silence = MAX_SILENCE_SECONDS + float(query.get("wait", 0))
        try:
            async with self._session.request(
                method,
                self._url / "v1" / path,
                params=query,
                # aiohttp wants a body above 1 MiB as a file.
                data=io.BytesIO(body) if body and len(body) > MIB else body,
                allow_redirects=False,
                server_hostname=self._certified_name,
                timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS, sock_read=silence),
            ) as response:
                reply = await self._read(response)
        except (aiohttp.ClientConnectorCertificateError, aiohttp.ClientResponseError) as error:
            raise GatewayError(f"cannot use {self._url}: {cause(error, '--ca-file')}", 502) from None
        except (aiohttp.ClientError, TimeoutError) as error:
            raise UnavailableError(f"cannot reach the gateway at {self._url}: {cause(error)}") from None
        if response.status >= 300:
            raise self._refusal(response, reply)
        return reply

    async def _read(self, response: aiohttp.ClientResponse) -> bytes:
        reply = io.BytesIO()
        while chunk := await response.content.readany():
            if reply.tell() + len(chunk) > MAX_FRAME_BYTES:
                raise GatewayError(f"the reply from {self._url} is larger than any frame", 502)
            reply.write(chunk)
        return reply.getvalue()

    def _refusal(self, response: aiohttp.ClientResponse, reply: bytes) -> GatewayError:
        if response.status < 400:
            return GatewayError(
                f"{self._url} redirects elsewhere: give the gateway's own URL", response.status
            )
        try:
            message = str(json.loads(reply)["error"])[:1000]
        except (ValueError, LookupError, TypeError):
            message = f"{self._url} answered {response.status} {response.reason}, which is no gateway's reply"
        if response.status < 500:
            return GatewayError(message, response.status)
        seconds = response.headers.get("Retry-After", "")
        retry_after = min(int(seconds[:9]), LONGEST_RETRY_SECONDS) if seconds.isdecimal() else None
        return UnavailableError(message, retry_after)

    def _parse(self, kind: type[schemas.Message], reply: bytes) -> schemas.Message:
        try:
            return parse(kind, reply)
        except GatewayError as error:
            raise GatewayError(f"{self._url} gave no gateway's reply: {error}", 502) from None


def _listed(names: Iterable[str]) -> list[str]:
    """A lone string is one name, not a name for each of its letters."""
    return [names] if isinstance(names, str) else list(names)


def _subscription(name: str) -> str:
    return f"subscriptions/{check_name(name)}"


def _token(name: str) -> str:
    return f"tokens/{check_name(name, 'token')}"
