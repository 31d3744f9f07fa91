"""The HTTP routes, and who may use each."""

import asyncio
from collections.abc import Awaitable, Callable
from pathlib import Path

from aiohttp import hdrs, web
from aiohttp.typedefs import Handler
from prometheus_client import generate_latest
from pydantic import BaseModel

from edgesift.gateway.api import limits
from edgesift.gateway.api.destinations import SubscriptionSpec
from edgesift.gateway.api.errors import GatewayError
from edgesift.gateway.api.schemas import Acknowledged, Message, Page, Principals, Role, parse
from edgesift.gateway.service import Gateway
from edgesift.gateway.sources.ingest import Ingest
from edgesift.gateway.web import metrics, requests, status
from edgesift.gateway.web.bodies import Bodies, BodyTooLargeError, defer_continue
from edgesift.gateway.web.middleware import CALLER, authenticate, guard
from edgesift.images.decode.formats import media_type

Request = web.Request
Response = web.StreamResponse

LISTED_SECONDS = 5

PUBLIC = None
ADMIN: tuple[Role, ...] = ("admin",)
SENDER: tuple[Role, ...] = ("admin", "sender")
SUBSCRIBER: tuple[Role, ...] = ("admin", "subscriber")


class Routes:
    def __init__(
        self, gateway: Gateway, state: Path, reload: Callable[[str | None], Awaitable[None]]
    ) -> None:
        self._gateway, self._subscriptions, self._reload_files = gateway, gateway.subscriptions, reload
        self._frames = Bodies(limits.MAX_FRAME_BYTES, limits.MAX_BYTES_IN_FLIGHT, state)
        # A budget of their own, so that a flood of frames cannot keep acknowledgements out.
        self._documents = Bodies(limits.MAX_JSON_BYTES, 4 * limits.MAX_JSON_BYTES, state)

    def application(self) -> web.Application:
        # aiohttp's own pattern for a name would give 404 for braces, where `check_name` gives the cause.
        subscription, token = "/v1/subscriptions/{name:[^/]+}", "/v1/tokens/{name:[^/]+}"
        table: list[tuple[str, str, tuple[Role, ...] | None, Handler]] = [
            ("POST", "/v1/frames", SENDER, self._post_frame),
            ("GET", "/v1/frames/{id:[0-9A-Za-z-]+}", SUBSCRIBER, self._get_frame),
            ("GET", f"{subscription}/frames", SUBSCRIBER, self._list_frames),
            ("POST", f"{subscription}/ack", SUBSCRIBER, self._acknowledge),
            ("PUT", subscription, SUBSCRIBER, self._put_subscription),
            ("GET", subscription, SUBSCRIBER, self._get_subscription),
            ("DELETE", subscription, SUBSCRIBER, self._delete_subscription),
            ("GET", "/v1/subscriptions", SUBSCRIBER, self._list_subscriptions),
            ("PUT", token, ADMIN, self._add_token),
            ("DELETE", token, ADMIN, self._revoke_token),
            ("GET", "/v1/tokens", ADMIN, self._list_tokens),
            ("POST", "/v1/reload", ADMIN, self._reload),
            ("GET", "/v1/status", ADMIN, self._status),
            ("GET", "/v1/status/frames/{id:[0-9A-Za-z-]+}", ADMIN, self._recent_frame),
            ("GET", "/metrics", ADMIN, self._metrics),
            ("GET", "/healthz", PUBLIC, self._health),
            ("GET", "/", PUBLIC, status.shell),
        ]
        roles = {handler: allowed for *_, allowed, handler in table}
        app = web.Application(middlewares=[guard(self._gateway.tokens, self._gateway.stats, roles)])
        app.add_routes(
            web.route(method, path, handler, expect_handler=defer_continue)
            for method, path, _, handler in table
        )
        return app

    async def _post_frame(self, request: Request) -> Response:
        name, origin = requests.frame_query(request.rel_url.raw_query_string)
        if request.headers.get(hdrs.CONTENT_TYPE, "").startswith("multipart/"):
            raise GatewayError(
                "send the image itself as the body, not a form (with curl: --data-binary @FILE)", 415
            )
        ingest = Ingest(self._gateway, self._gateway.stats.sender(name))
        try:
            receipt = await self._frames.read(request, lambda image: ingest.accept(image, origin))
        except BodyTooLargeError as error:
            ingest.count_bad(error)
            raise
        return _reply(receipt, 202)

    async def _get_frame(self, request: Request) -> Response:
        with self._gateway.transfers.pin(frame_id := request.match_info["id"]):
            return await self._stream(request, frame_id)

    async def _stream(self, request: Request, frame_id: str) -> Response:
        piece, size = await self._gateway.piece(frame_id, 0, request[CALLER])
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
                async with asyncio.timeout(limits.MAX_SILENCE_SECONDS):
                    await response.write(piece)
                if (sent := sent + len(piece)) == size:
                    return response
                piece, _ = await self._gateway.piece(frame_id, sent, request[CALLER])
        except (GatewayError, OSError):
            # The frame or its reader has gone. Closing short of Content-Length tells a reader so.
            if request.transport:
                request.transport.abort()
            return response

    async def _list_frames(self, request: Request) -> Response:
        query = parse(requests.PageQuery, dict(request.query))
        frames = await self._gateway.waiting(_name(request), request[CALLER], query.limit, query.wait)
        # The token may have been revoked during the wait.
        subscription = self._subscriptions.find(_name(request), authenticate(request, self._gateway.tokens))
        if frames and query.wait and subscription.rule.keep_newest:
            # Or a live reader could lose each frame between hearing of it and asking for it.
            pin = self._gateway.transfers.pin(frames[0].id, subscription.key)
            asyncio.get_running_loop().call_later(LISTED_SECONDS, pin.close)
        return _reply(Page(frames=frames))

    async def _acknowledge(self, request: Request) -> Response:
        ids = (await self._document(request, requests.Acknowledgement)).ids
        subscription = self._subscriptions.find(_name(request), request[CALLER])
        return _reply(Acknowledged(acknowledged=await self._gateway.acknowledge(subscription, ids)))

    async def _put_subscription(self, request: Request) -> Response:
        query = parse(requests.SubscribeQuery, dict(request.query))
        spec = await self._document(request, SubscriptionSpec)
        is_new = await self._subscriptions.put(_name(request), spec, request[CALLER], query.replace)
        return await self._get_subscription(request, 201 if is_new else 200)

    async def _get_subscription(self, request: Request, code: int = 200) -> Response:
        return _reply(await self._subscriptions.describe(_name(request), request[CALLER]), code)

    async def _delete_subscription(self, request: Request) -> Response:
        await self._subscriptions.delete(_name(request), request[CALLER])
        return web.Response(status=204)

    async def _list_subscriptions(self, request: Request) -> Response:
        statuses = await self._subscriptions.describe_all(request[CALLER])
        return web.json_response({"subscriptions": [each.model_dump(exclude_none=True) for each in statuses]})

    async def _add_token(self, request: Request) -> Response:
        role = (await self._document(request, requests.TokenRequest)).role
        return _reply(await self._gateway.tokens.add(_name(request), role), 201)

    async def _revoke_token(self, request: Request) -> Response:
        await self._gateway.tokens.revoke(_name(request))
        return web.Response(status=204)

    async def _list_tokens(self, request: Request) -> Response:
        return _reply(Principals(tokens=self._gateway.tokens.principals()))

    async def _reload(self, request: Request) -> Response:
        name = parse(requests.ReloadQuery, dict(request.query)).model
        await self._reload_files(name)
        return web.json_response(status.model_of(self._gateway, name))

    async def _status(self, request: Request) -> Response:
        seen = request.query.get("seen", "").split(",")
        return web.json_response(
            await status.status_of(self._gateway, seen), headers={"Cache-Control": "no-store"}
        )

    async def _recent_frame(self, request: Request) -> Response:
        image = await status.enlarged(self._gateway, request.match_info["id"])
        return web.Response(body=image, content_type="image/jpeg", headers={"Cache-Control": "no-store"})

    async def _metrics(self, request: Request) -> Response:
        subscriptions = await self._subscriptions.describe_all(request[CALLER])
        _, refusal = await self._gateway.health()
        text = generate_latest(metrics.Metrics(self._gateway.stats, subscriptions, bool(refusal)))
        return web.Response(body=text, headers={"Content-Type": metrics.CONTENT_TYPE})

    async def _health(self, request: Request) -> Response:
        word, refusal = await self._gateway.health()
        return web.json_response({"status": word}, status=503 if refusal else 200)

    async def _document(self, request: Request, kind: type[Message]) -> Message:
        async def parsed(body: bytes) -> Message:
            return parse(kind, body)

        return await self._documents.read(request, parsed)


def _name(request: Request) -> str:
    return request.match_info["name"]


def _reply(message: BaseModel, status: int = 200) -> web.Response:
    body = message.model_dump_json(exclude_none=True).encode()
    return web.Response(body=body, status=status, content_type="application/json")
