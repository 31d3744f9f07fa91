"""The HTTP routes, and who may use each."""

import asyncio
from collections.abc import Awaitable, Callable
from pathlib import Path

from aiohttp import hdrs, web
from pydantic import BaseModel

from edgesift.errors import ImageError
from edgesift.gateway.api.errors import GatewayError
from edgesift.gateway.api.limits import (
    MAX_BYTES_IN_FLIGHT,
    MAX_FRAME_BYTES,
    MAX_JSON_BYTES,
    MAX_SILENCE_SECONDS,
)
from edgesift.gateway.api.schemas import Acknowledged, Holder, Holders, Message, Page, Role, parse
from edgesift.gateway.service import Gateway
from edgesift.gateway.settings import Terms
from edgesift.gateway.web import metrics, status
from edgesift.gateway.web.bodies import Bodies
from edgesift.gateway.web.middleware import Route, caller_of
from edgesift.gateway.web.requests import (
    Acknowledgement,
    PageQuery,
    SubscribeQuery,
    TokenRequest,
    frame_query,
)
from edgesift.images.decode.formats import media_type

Request = web.BaseRequest
Response = web.StreamResponse

LISTED_SECONDS = 5

ADMIN: tuple[Role, ...] = ("admin",)
SENDER: tuple[Role, ...] = ("admin", "sender")
SUBSCRIBER: tuple[Role, ...] = ("admin", "subscriber")


class Routes:
    def __init__(self, gateway: Gateway, state: Path, reload: Callable[[], Awaitable[None]]) -> None:
        self._gateway, self._subscriptions, self._reload_files = gateway, gateway.subscriptions, reload
        self._frames = Bodies(MAX_FRAME_BYTES, MAX_BYTES_IN_FLIGHT, state)
        # A budget of their own, so that a flood of frames cannot keep acknowledgements out.
        self._documents = Bodies(MAX_JSON_BYTES, 4 * MAX_JSON_BYTES, state)

    def table(self) -> list[Route]:
        subscription = "/v1/subscriptions/([^/]+)"
        return [
            Route("POST", "/v1/frames", SENDER, self._post_frame),
            Route("GET", "/v1/frames/([0-9A-Za-z-]+)", SUBSCRIBER, self._get_frame),
            Route("GET", f"{subscription}/frames", SUBSCRIBER, self._list_frames),
            Route("POST", f"{subscription}/ack", SUBSCRIBER, self._acknowledge),
            Route("PUT", subscription, SUBSCRIBER, self._put_subscription),
            Route("GET", subscription, SUBSCRIBER, self._get_subscription),
            Route("DELETE", subscription, SUBSCRIBER, self._delete_subscription),
            Route("GET", "/v1/subscriptions", SUBSCRIBER, self._list_subscriptions),
            Route("PUT", "/v1/tokens/([^/]+)", ADMIN, self._add_token),
            Route("DELETE", "/v1/tokens/([^/]+)", ADMIN, self._revoke_token),
            Route("GET", "/v1/tokens", ADMIN, self._list_tokens),
            Route("POST", "/v1/reload", ADMIN, self._reload),
            Route("GET", "/v1/status", ADMIN, self._status),
            Route("GET", "/metrics", ADMIN, self._metrics),
            Route("GET", "/healthz", (), self._health),
            Route("GET", "/", (), status.shell),
        ]

    async def _post_frame(self, request: Request, caller: Holder) -> Response:
        name, origin = frame_query(request.rel_url.raw_query_string)
        if request.headers.get(hdrs.CONTENT_TYPE, "").startswith("multipart/"):
            raise GatewayError(
                "send the image itself as the body, not a form (with curl: --data-binary @FILE)", 415
            )
        source = self._gateway.activity.sender(name)
        try:
            receipt = await self._frames.read(
                request, lambda image: self._gateway.accept(image, source, origin)
            )
        except (ImageError, GatewayError) as error:
            source.bad += isinstance(error, ImageError) or error.status == 413
            raise
        return _reply(receipt, 202)

    async def _get_frame(self, request: Request, caller: Holder, frame_id: str) -> Response:
        end_transfer = self._gateway.transfers.begin(frame_id)
        try:
            return await self._stream(request, caller, frame_id)
        finally:
            end_transfer()

    async def _stream(self, request: Request, caller: Holder, frame_id: str) -> Response:
        piece, size = await self._gateway.piece(frame_id, 0, caller)
        headers = {
            "Content-Type": media_type(piece),
            "Content-Length": str(size),
            "X-Content-Type-Options": "nosniff",
        }
        if len(piece) == size or request.method == hdrs.METH_HEAD:
            return web.Response(body=piece, headers=headers)
        response, sent = web.StreamResponse(headers=headers), 0
        try:
            await response.prepare(request)
            while True:
                async with asyncio.timeout(MAX_SILENCE_SECONDS):
                    await response.write(piece)
                if (sent := sent + len(piece)) == size:
                    return response
                piece, _ = await self._gateway.piece(frame_id, sent, caller)
        except (GatewayError, OSError):
            # The frame or its reader has gone. Closing short of Content-Length tells a reader so.
            if request.transport:
                request.transport.abort()
            return response

    async def _list_frames(self, request: Request, caller: Holder, name: str) -> Response:
        query = parse(PageQuery, dict(request.query))
        frames = await self._gateway.waiting(name, caller, query.limit, query.wait)
        # The token may have been revoked during the wait.
        caller_of(request, self._gateway)
        subscription = self._subscriptions.find(name, caller)
        if frames and query.wait and subscription.rule.keep_newest:
            # Or a live reader could lose each frame between hearing of it and asking for it.
            end_transfer = self._gateway.transfers.begin(frames[0].id, subscription.key)
            asyncio.get_running_loop().call_later(LISTED_SECONDS, end_transfer)
        return _reply(Page(frames=frames))

    async def _acknowledge(self, request: Request, caller: Holder, name: str) -> Response:
        ids = (await self._document(request, Acknowledgement)).ids
        count = await self._gateway.acknowledge(self._subscriptions.find(name, caller), ids)
        return _reply(Acknowledged(acknowledged=count))

    async def _put_subscription(self, request: Request, caller: Holder, name: str) -> Response:
        query, terms = parse(SubscribeQuery, dict(request.query)), await self._document(request, Terms)
        is_new = await self._subscriptions.put(name, terms, caller, query.replace)
        return _reply(await self._subscriptions.describe(name, caller), 201 if is_new else 200)

    async def _get_subscription(self, request: Request, caller: Holder, name: str) -> Response:
        return _reply(await self._subscriptions.describe(name, caller))

    async def _delete_subscription(self, request: Request, caller: Holder, name: str) -> Response:
        await self._subscriptions.delete(name, caller)
        return web.Response(status=204)

    async def _list_subscriptions(self, request: Request, caller: Holder) -> Response:
        statuses = await self._subscriptions.describe_all(caller)
        return web.json_response({"subscriptions": [each.model_dump(exclude_none=True) for each in statuses]})

    async def _add_token(self, request: Request, caller: Holder, name: str) -> Response:
        role = (await self._document(request, TokenRequest)).role
        return _reply(await self._gateway.tokens.add(name, role), 201)

    async def _revoke_token(self, request: Request, caller: Holder, name: str) -> Response:
        await self._gateway.tokens.revoke(name)
        return web.Response(status=204)

    async def _list_tokens(self, request: Request, caller: Holder) -> Response:
        return _reply(Holders(tokens=self._gateway.tokens.holders()))

    async def _reload(self, request: Request, caller: Holder) -> Response:
        await self._reload_files()
        return web.json_response(status.model_of(self._gateway))

    async def _status(self, request: Request, caller: Holder) -> Response:
        return web.json_response(await status.status_of(self._gateway), headers={"Cache-Control": "no-store"})

    async def _metrics(self, request: Request, caller: Holder) -> Response:
        subscriptions, (_, refusal) = (
            await self._subscriptions.describe_all(caller),
            await self._gateway.health(),
        )
        text = metrics.render(self._gateway.activity, subscriptions, bool(refusal))
        return web.Response(body=text, headers={"Content-Type": metrics.CONTENT_TYPE})

    async def _health(self, request: Request) -> Response:
        word, refusal = await self._gateway.health()
        return web.json_response({"status": word}, status=503 if refusal else 200)

    async def _document(self, request: Request, kind: type[Message]) -> Message:
        async def parsed(body: bytes) -> Message:
            return parse(kind, body)

        return await self._documents.read(request, parsed)


def _reply(message: BaseModel, status: int = 200) -> web.Response:
    body = message.model_dump_json(exclude_none=True).encode()
    return web.Response(body=body, status=status, content_type="application/json")
