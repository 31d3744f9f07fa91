"""The HTTP routes. Every error is JSON with one line that names the cause."""

import hmac
import logging

from aiohttp import hdrs, web
from aiohttp.typedefs import Handler
from pydantic import BaseModel

from edgesift.errors import ImageError
from edgesift.gateway import metrics
from edgesift.gateway.bodies import Bodies
from edgesift.gateway.core import Gateway
from edgesift.gateway.errors import GatewayError, UnavailableError
from edgesift.gateway.limits import MAX_BYTES_IN_FLIGHT, MAX_FRAME_BYTES, MAX_JSON_BYTES
from edgesift.gateway.messages import (
    DEFAULT_SOURCE,
    Acknowledged,
    Acknowledgement,
    Page,
    PageQuery,
    Rule,
    SubscribeQuery,
    check_source,
    parse,
)
from edgesift.images.formats import SIGNATURE_BYTES, format_of

log = logging.getLogger("edgesift.gateway")


class Routes:
    def __init__(self, gateway: Gateway, token: str) -> None:
        self._gateway = gateway
        self._token = token.encode()
        self._frames = Bodies(MAX_BYTES_IN_FLIGHT)
        # A budget of their own, so that a flood of frames cannot keep acknowledgements out.
        self._documents = Bodies(16 * MAX_JSON_BYTES)

    def application(self) -> web.Application:
        application = web.Application(middlewares=[self._guard])
        subscription = "/v1/subscriptions/{name:[^/]+}"
        application.add_routes(
            [
                web.post("/v1/frames", self._post_frame),
                web.get("/v1/frames/{id:[0-9A-Za-z-]+}", self._get_frame),
                web.get("/v1/subscriptions", self._list_subscriptions),
                web.put(subscription, self._put_subscription),
                web.get(subscription, self._get_subscription),
                web.delete(subscription, self._delete_subscription),
                web.get(f"{subscription}/frames", self._list_frames),
                web.post(f"{subscription}/ack", self._acknowledge),
                web.get("/healthz", self._health),
                web.get("/metrics", self._metrics),
            ]
        )
        return application

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            if request.path != "/healthz" and not self._has_token(request):
                message = (
                    "the token is missing or wrong: send 'Authorization: Bearer' and the gateway's token"
                )
                return self._refusal(401, message, {"WWW-Authenticate": "Bearer"})
            return await handler(request)
        except UnavailableError as error:
            return self._refusal(error.status, str(error), {"Retry-After": str(error.retry_after)})
        except GatewayError as error:
            return self._refusal(error.status, str(error))
        except ImageError as error:
            return self._refusal(400, str(error))
        except web.HTTPMethodNotAllowed as error:
            allowed = error.headers["Allow"]
            return self._refusal(405, f"this route takes {allowed}, not {request.method}", {"Allow": allowed})
        except web.HTTPNotFound:
            return self._refusal(404, f"there is no route {request.path[:80]!r}")
        except Exception:
            log.exception("a request failed")
            return self._refusal(500, "the gateway failed; its log has the details")

    def _has_token(self, request: web.Request) -> bool:
        scheme, _, offered = request.headers.get(hdrs.AUTHORIZATION, "").partition(" ")
        return scheme.lower() == "bearer" and hmac.compare_digest(
            offered.strip().encode(errors="replace"), self._token
        )

    def _refusal(self, status: int, message: str, headers: dict[str, str] | None = None) -> web.Response:
        self._gateway.metrics.refusals.labels(status).inc()
        return web.json_response(
            {"error": " ".join(message[:1000].splitlines())}, status=status, headers=headers
        )

    async def _post_frame(self, request: web.Request) -> web.Response:
        source = check_source(request.query.get("source", DEFAULT_SOURCE))
        if request.headers.get(hdrs.CONTENT_TYPE, "").startswith("multipart/"):
            raise GatewayError(
                "send the image itself as the body, not a form (with curl: --data-binary @FILE)", 415
            )
        async with self._frames.read(request, MAX_FRAME_BYTES) as image:
            return _reply(await self._gateway.accept(image, source), 202)

    async def _get_frame(self, request: web.Request) -> web.StreamResponse:
        frame_id = request.match_info["id"]
        piece, size = await self._gateway.piece(frame_id, 0)
        headers = {
            "Content-Type": f"image/{format_of(piece[:SIGNATURE_BYTES])}".lower(),
            "Content-Length": str(size),
        }
        if len(piece) == size or request.method == hdrs.METH_HEAD:
            return web.Response(body=piece, headers=headers)
        response = web.StreamResponse(headers=headers)
        try:
            await response.prepare(request)
            await response.write(piece)
            sent = len(piece)
            while sent < size:
                piece, _ = await self._gateway.piece(frame_id, sent)
                await response.write(piece)
                sent += len(piece)
        except (GatewayError, ConnectionError):
            # The frame or its reader has gone. Closing short of Content-Length tells a reader so.
            response.force_close()
        return response

    async def _put_subscription(self, request: web.Request) -> web.Response:
        query = parse(SubscribeQuery, dict(request.query))
        async with self._documents.read(request, MAX_JSON_BYTES) as body:
            rule = parse(Rule, body)
        status, is_new = await self._gateway.subscribe(request.match_info["name"], rule, query.replace)
        return _reply(status, 201 if is_new else 200)

    async def _get_subscription(self, request: web.Request) -> web.Response:
        return _reply(await self._gateway.subscription(request.match_info["name"]))

    async def _delete_subscription(self, request: web.Request) -> web.Response:
        await self._gateway.unsubscribe(request.match_info["name"])
        return web.Response(status=204)

    async def _list_subscriptions(self, request: web.Request) -> web.Response:
        statuses = await self._gateway.subscriptions()
        return web.json_response({"subscriptions": [status.model_dump() for status in statuses]})

    async def _list_frames(self, request: web.Request) -> web.Response:
        query = parse(PageQuery, dict(request.query))
        return _reply(
            Page(frames=await self._gateway.waiting(request.match_info["name"], query.limit, query.wait))
        )

    async def _acknowledge(self, request: web.Request) -> web.Response:
        async with self._documents.read(request, MAX_JSON_BYTES) as body:
            count = await self._gateway.acknowledge(
                request.match_info["name"], parse(Acknowledgement, body).ids
            )
        return _reply(Acknowledged(acknowledged=count))

    async def _health(self, request: web.Request) -> web.Response:
        return web.json_response({"status": "ok"})

    async def _metrics(self, request: web.Request) -> web.Response:
        text = self._gateway.metrics.render(await self._gateway.subscriptions())
        return web.Response(body=text, headers={"Content-Type": metrics.CONTENT_TYPE})


def _reply(message: BaseModel, status: int = 200) -> web.Response:
    return web.Response(
        body=message.model_dump_json().encode(), status=status, content_type="application/json"
    )
