"""The page's server, on loopback. The page itself holds nothing; frames and labels need the token."""

import asyncio
import io
import secrets
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated, Any

from aiohttp import hdrs, web
from aiohttp.typedefs import Handler, Middleware
from pydantic import BaseModel, Field, ValidationError

from edgesift.errors import EdgesiftError, first_problem
from edgesift.images.decode.formats import open_image
from edgesift.images.decode.pixels import preprocess_opened, reading, to_picture, upright_size
from edgesift.labelling.web.views import Views
from edgesift.preprocessing import Preprocessing

HOST = "127.0.0.1"
_PAGE = Path(__file__).with_name("page")
_FILES = {"/": "label.html", "/label.css": "label.css", "/label.js": "label.js"}
_SIDES = {"small": 640, "large": 2048}
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self'; img-src blob:; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
}


class _Checks(BaseModel):
    labels: Annotated[dict[int, str | None], Field(min_length=1, max_length=1000)]
    """A class for each frame, or None to skip it."""


class _NewClass(BaseModel):
    name: str


@asynccontextmanager
async def serving(views: Views, port: int = 0) -> AsyncIterator[str]:
    """Yields the page's address. The token is its fragment, which a browser sends nowhere."""
    token = secrets.token_urlsafe(24)
    runner = web.AppRunner(_application(views, token), access_log=None, shutdown_timeout=2)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, HOST, port).start()
        except OSError:
            raise EdgesiftError(f"cannot listen on port {port}: choose another with --port") from None
        yield f"http://{HOST}:{runner.addresses[0][1]}/#{token}"
    finally:
        await runner.cleanup()


def _application(views: Views, token: str) -> web.Application:
    async def answer(work: Callable[..., Any], *arguments: object) -> web.Response:
        return web.json_response(await asyncio.to_thread(work, *arguments))

    async def page(request: web.Request) -> web.StreamResponse:
        return web.FileResponse(_PAGE / _FILES[request.path])

    async def picture(request: web.Request) -> web.Response:
        path, side = views.path_of(int(request.match_info["frame"])), _SIDES[request.match_info["size"]]
        return web.Response(body=await asyncio.to_thread(_jpeg, path, side), content_type="image/jpeg")

    async def status(request: web.Request) -> web.Response:
        return await answer(views.status)

    async def grid(request: web.Request) -> web.Response:
        return await answer(views.grid, request.query.get("class"))

    async def visit(request: web.Request) -> web.Response:
        return await answer(views.visit_of, int(request.match_info["frame"]))

    async def check(request: web.Request) -> web.Response:
        return await answer(views.check, _Checks.model_validate_json(await request.read()).labels)

    async def undo(request: web.Request) -> web.Response:
        return await answer(views.undo)

    async def add_class(request: web.Request) -> web.Response:
        return await answer(views.add_class, _NewClass.model_validate_json(await request.read()).name)

    app = web.Application(middlewares=[_guard(token, public=page)])
    app.add_routes(web.get(path, page) for path in _FILES)
    app.add_routes(
        [
            web.get("/status", status),
            web.get("/grid", grid),
            web.get("/frames/{frame:[0-9]{1,9}}/{size:small|large}", picture),
            web.get("/frames/{frame:[0-9]{1,9}}/visit", visit),
            web.post("/checks", check),
            web.post("/undo", undo),
            web.post("/classes", add_class),
        ]
    )
    return app


def _guard(token: str, public: Handler) -> Middleware:
    @web.middleware
    async def middleware(request: web.Request, handler: Handler) -> web.StreamResponse:
        given = request.headers.get(hdrs.AUTHORIZATION, "").encode(errors="replace")
        response: web.StreamResponse
        try:
            if request.match_info.handler is public or secrets.compare_digest(
                given, f"Bearer {token}".encode()
            ):
                response = await handler(request)
            else:
                response = _refusal(
                    401, "open the address that edgesift label printed, with all that follows #"
                )
        except ValidationError as error:
            response = _refusal(400, first_problem(error))
        except EdgesiftError as error:
            response = _refusal(400, str(error))
        except OSError as error:
            response = _refusal(500, f"nothing was saved: {error.strerror}")
        response.headers.update(_HEADERS)
        return response

    return middleware


def _refusal(status: int, message: str) -> web.Response:
    return web.json_response({"error": message}, status=status)


def _jpeg(path: str, side: int) -> bytes:
    """Upright, and in a format that every browser shows."""
    with reading(path) as file:
        image = open_image(file)
        width, height = (max(1, own * side // max(side, *image.size)) for own in upright_size(image))
        pixels = preprocess_opened(image, Preprocessing(height, width))
    to_picture(pixels).save(jpeg := io.BytesIO(), "JPEG", quality=88)
    return jpeg.getvalue()
