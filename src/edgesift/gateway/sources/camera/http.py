"""A camera over HTTP. Its reply shows whether the address is an MJPEG stream or a still picture."""

import asyncio
import base64
import re
import time
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import aclosing, asynccontextmanager, contextmanager
from types import SimpleNamespace
from typing import Any

import aiohttp
from yarl import URL

from edgesift.errors import ImageError
from edgesift.gateway.api.limits import MAX_FRAME_BYTES, MIB
from edgesift.gateway.net.failures import cause
from edgesift.gateway.sources.camera.frames import CameraError, FullFrame, refusal, silence
from edgesift.gateway.sources.camera.mjpeg import Splitter
from edgesift.gateway.sources.settings import CameraSettings
from edgesift.images.decode.formats import SIGNATURE_BYTES, format_of


class HttpCamera:
    def __init__(self, settings: CameraSettings, session: aiohttp.ClientSession) -> None:
        self._settings, self._session = settings, session
        self._url = URL(f"{settings.origin}{settings.target}", encoded=True)
        self._reader: asyncio.Task[None] | None = None
        self._newest: FullFrame | None = None
        self._has_news = asyncio.Event()
        self._is_stream = False

    @property
    def description(self) -> str:
        return "an MJPEG stream" if self._is_stream else "a still picture"

    async def start(self) -> None:
        """Wait for the first picture."""
        self._newest = await self._next()

    async def frames(self) -> AsyncGenerator[FullFrame, None]:
        """One in each turn. Each is the newest there is, so a slow caller never falls behind."""
        period = 1 / self._settings.fps
        frame = await self._next()
        due = time.monotonic()
        while True:
            handed_over = time.monotonic()
            yield frame
            turns_away = int((time.monotonic() - handed_over) / period)
            missed = max(0, int((time.monotonic() - due) / period) - 1)
            due += (missed + 1) * period
            await asyncio.sleep(due - time.monotonic())
            frame = await self._next()
            # A turn in which a slow camera sent nothing is no skipped frame.
            frame = frame._replace(skipped=min(missed, frame.skipped if self._is_stream else turns_away))

    async def aclose(self) -> None:
        if self._reader:
            self._reader.cancel()
            await asyncio.gather(self._reader, return_exceptions=True)

    async def _next(self) -> FullFrame:
        with self._explained():
            async with asyncio.timeout(self._settings.timeout):
                while self._newest is None:
                    if self._reader and self._reader.done():
                        self._reader.result()
                        self._reader = None
                    if not self._reader:
                        self._reader = asyncio.create_task(self._read())
                        self._reader.add_done_callback(lambda _: self._has_news.set())
                    self._has_news.clear()
                    await self._has_news.wait()
        frame, self._newest = self._newest, None
        return frame

    async def _read(self) -> None:
        """One request, which for a stream lasts as long as the camera does."""
        async with self._session.get(self._url) as response:
            if response.status == 401:
                raise refusal(self._settings)
            # Only the number is told: a reply's text may repeat a secret path.
            if response.status // 100 != 2:
                raise CameraError(self._settings, f"failed: it answered {response.status}")
            chunk = await _at_most(response, SIGNATURE_BYTES)
            if format_of(chunk) and not response.content_type.startswith("multipart/"):
                image = chunk + await _at_most(response, MAX_FRAME_BYTES)
                if len(image) > MAX_FRAME_BYTES:
                    raise ImageError(f"its picture is over the limit of {MAX_FRAME_BYTES // MIB} MiB")
                return self._put(image)
            splitter = Splitter()
            while True:
                for image in splitter.feed(chunk):
                    self._is_stream = True
                    self._put(image)
                if not chunk:
                    problem = "it sends no picture and no MJPEG stream at that address"
                    raise ImageError("its stream ended" if self._is_stream else problem)
                chunk = await response.content.readany()

    def _put(self, image: bytes) -> None:
        self._newest = FullFrame(image, time.time(), self._newest.skipped + 1 if self._newest else 0)
        self._has_news.set()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except TimeoutError:
            raise silence(self._settings) from None
        except ImageError as error:
            raise CameraError(self._settings, f"failed: {error}") from None
        except (aiohttp.ClientError, OSError) as error:
            raise CameraError(self._settings, f"failed: {cause(error)}") from None


@asynccontextmanager
async def http_camera(settings: CameraSettings) -> AsyncIterator[HttpCamera]:
    async with (
        aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=settings.tls_context() if settings.uses_tls else True),
            headers={"Cache-Control": "no-cache"},
            middlewares=[_without_zone, *_logins(settings)],
            skip_auto_headers=["Accept-Encoding"],
            timeout=aiohttp.ClientTimeout(),
        ) as session,
        aclosing(HttpCamera(settings, session)) as camera,
    ):
        await camera.start()
        yield camera


def _logins(settings: CameraSettings) -> list[aiohttp.ClientMiddlewareType]:
    """Basic shows the password to the network, so it is sent only to a camera that offers no Digest."""
    if not settings.login:
        return []
    basic, is_asked_for = "Basic " + base64.b64encode(":".join(settings.login).encode()).decode(), False

    async def with_basic(
        request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        nonlocal is_asked_for
        if request.url.origin() != settings.origin.origin():
            return await send(request)
        if not is_asked_for:
            response = await send(request)
            if response.status != 401 or _challenge(response, "digest") or not _challenge(response, "basic"):
                return response
            response.close()
            is_asked_for = True
        request.headers["Authorization"] = basic
        return await send(request)

    # Digest has no way to send a name with a colon.
    return [with_basic] if ":" in settings.login[0] else [with_basic, _AnyDigest(*settings.login)]


class _AnyDigest(aiohttp.DigestAuthMiddleware):
    """aiohttp reads only a reply's first challenge, which may be Basic."""

    def _authenticate(self, response: aiohttp.ClientResponse) -> bool:
        headers = {"www-authenticate": _challenge(response, "digest")}
        view: Any = SimpleNamespace(status=response.status, url=response.url, headers=headers)
        return super()._authenticate(view)


def _challenge(response: aiohttp.ClientResponse, scheme: str) -> str:
    """The first of this scheme, or nothing. One header may list several."""
    for header in response.headers.getall("WWW-Authenticate", []):
        for challenge in re.split(r"(?i),\s*(?=(?:basic|digest)\s)", header):
            if challenge.lower().startswith(scheme):
                return challenge
    return ""


async def _without_zone(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """An IPv6 zone means something only on this machine, and strict servers refuse it."""
    request.headers["Host"] = re.sub(r"%.*\]", "]", request.headers["Host"])
    return await send(request)


async def _at_most(response: aiohttp.ClientResponse, count: int) -> bytes:
    try:
        return await response.content.readexactly(count)
    except asyncio.IncompleteReadError as error:
        return error.partial
