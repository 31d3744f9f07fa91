"""Delivery by HTTP POST: the image is the body, and what is known of it is in the headers."""

import asyncio
import base64
import json
import re
from collections.abc import AsyncIterator
from contextlib import suppress
from urllib.parse import quote

import aiohttp
from yarl import URL

from edgesift.gateway.api.destinations import WebhookDestination
from edgesift.gateway.api.schemas import Delivery
from edgesift.gateway.deliveries.base import AmbiguousError, DeliveryError, RefusedError, TooLargeError
from edgesift.gateway.net.failures import cause
from edgesift.images.decode.formats import media_type

MAX_REPLY_BYTES = 65_536
REPLY_SECONDS = 1
_FAILURES: dict[int, type[DeliveryError]] = {
    413: TooLargeError,
    **dict.fromkeys((400, 409, 415, 422, 431), RefusedError),
    **dict.fromkeys((403, 500, 502), AmbiguousError),
}


class WebhookTransport:
    def __init__(self, destination: WebhookDestination) -> None:
        self._destination = destination
        self._url = URL(f"{destination.origin}{destination.target}", encoded=True)
        self._session: aiohttp.ClientSession | None = None

    async def send(self, delivery: Delivery, subscription: str, pieces: AsyncIterator[bytes]) -> None:
        webhook, first = f"the webhook at {self._destination.origin}", await anext(pieces)

        async def whole() -> AsyncIterator[bytes]:
            yield first
            async for piece in pieces:
                yield piece

        seconds = self._destination.seconds_for(delivery.size)
        try:
            status = await self._post(_headers(delivery, subscription, first), whole(), seconds)
        except (aiohttp.ClientError, OSError) as error:
            # aiohttp's errors are in cycles, which would keep this call's pieces until a full collection.
            error.__traceback__ = None
            # A server may hang up on a body that is too large, before its answer can be read.
            is_cut = not isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError)
            raise (AmbiguousError if is_cut else DeliveryError)(
                f"cannot reach {webhook}: {cause(error)}"
            ) from None
        # Only the number is told: a reply's text may repeat the secret path.
        if status // 100 != 2:
            raise _FAILURES.get(status, DeliveryError)(_answered(webhook, status))

    async def check(self) -> str:
        """By HEAD, which sets nothing off. Many a sound webhook refuses that method, and in many ways."""
        webhook = f"the webhook at {self._destination.origin}"
        self._session = self._session or self._open()
        try:
            timeout = aiohttp.ClientTimeout(total=self._destination.timeout)
            async with self._session.head(self._url, timeout=timeout) as response:
                status = response.status
        except (aiohttp.ClientError, OSError) as error:
            raise DeliveryError(f"cannot reach {webhook}: {cause(error)}") from None
        if status == 401 or status // 100 == 3 or status in (502, 503, 504):
            raise DeliveryError(_answered(webhook, status))
        if status // 100 == 2 or status in (405, 501):
            return "reached"
        return f"reached, but it answered {status} to HEAD: if frames get the same, check its path and login"

    async def aclose(self) -> None:
        if self._session:
            await self._session.close()

    async def _post(self, headers: dict[str, str], body: AsyncIterator[bytes], seconds: float) -> int:
        self._session = self._session or self._open()
        timeout = aiohttp.ClientTimeout(total=seconds, connect=self._destination.timeout)
        async with self._session.post(
            self._url, data=body, headers=headers, allow_redirects=False, timeout=timeout
        ) as response:
            # The status has said all. The body is read only so that the connection can be used again.
            with suppress(asyncio.IncompleteReadError, aiohttp.ClientError, OSError):
                # Not wait_for, which in Python 3.11 can swallow the cancellation that stops the gateway.
                async with asyncio.timeout(REPLY_SECONDS):
                    await response.content.readexactly(MAX_REPLY_BYTES)
            return response.status

    def _open(self) -> aiohttp.ClientSession:
        destination = self._destination
        # An IPv6 zone means something only on this machine, and strict servers refuse it.
        headers = {"Host": re.sub(r"%.*\]", "]", destination.origin.raw_authority)}
        headers |= {name.title(): value.get_secret_value() for name, value in destination.headers.items()}
        if destination.login:
            headers["Authorization"] = (
                "Basic " + base64.b64encode(":".join(destination.login).encode()).decode()
            )
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=destination.tls_context() if destination.uses_tls else True),
            headers=headers,
            skip_auto_headers=["Accept-Encoding"],
            auto_decompress=False,
            cookie_jar=aiohttp.DummyCookieJar(),
            trust_env=False,
        )


def _answered(webhook: str, status: int) -> str:
    hint = "; redirects are not followed, so give the final URL" if status // 100 == 3 else ""
    return f"{webhook} answered {status}{hint}"


def _headers(delivery: Delivery, subscription: str, start: bytes) -> dict[str, str]:
    facts = delivery.model_dump(mode="json", exclude_none=True) | {"subscription": subscription}
    headers = {
        f"Edgesift-{key.title().replace('_', '-')}": quote(
            value if isinstance(value, str) else json.dumps(value), safe=":"
        )
        for key, value in facts.items()
    }
    return headers | {"Content-Type": media_type(start), "Content-Length": str(delivery.size)}
