"""The status page: a shell that holds nothing, and the JSON that its script asks for with a token."""

import asyncio
import base64
import hashlib
from functools import cache
from pathlib import Path
from typing import Any

from aiohttp import web

from edgesift.gateway.pipeline.decoding import to_jpeg
from edgesift.gateway.service import Gateway
from edgesift.gateway.tokens import LOCAL_ADMIN
from edgesift.images.decode.pixels import scaled_down, to_picture
from edgesift.model import Array

PAGE = Path(__file__).with_name("page")
THUMBNAIL_SIDE = 128


async def shell(request: web.BaseRequest) -> web.Response:
    text, policy = _page()
    headers = {"Content-Security-Policy": policy, "Referrer-Policy": "no-referrer"}
    return web.Response(text=text, content_type="text/html", headers=headers)


async def status_of(gateway: Gateway) -> dict[str, Any]:
    subscriptions, stats = await gateway.subscriptions.describe_all(LOCAL_ADMIN), gateway.stats
    recent = list(reversed(stats.recent))
    thumbnails = await asyncio.to_thread(lambda: [_thumbnail(pixels) for *_, pixels in recent])
    return {
        "problems": list(filter(None, ((await gateway.health())[1], stats.damage))),
        "model": model_of(gateway),
        "totals": stats.totals,
        "sources": [source.shown() for source in stats.sources],
        "subscriptions": [each.model_dump(exclude_none=True) for each in subscriptions],
        "recent": [
            {"source": source, "captured": captured, **receipt.model_dump(), "thumbnail": thumbnail}
            for (source, captured, receipt, _), thumbnail in zip(recent, thumbnails, strict=True)
        ],
    }


def model_of(gateway: Gateway) -> dict[str, Any]:
    compiler = gateway.model.compiler
    return {
        "classes": compiler.classifier.classes,
        "target": compiler.classifier.target,
        "exit_us": [round(us, 1) for us in compiler.exit_us],
    }


def _thumbnail(pixels: Array) -> str:
    picture = scaled_down(to_picture(pixels), THUMBNAIL_SIDE)
    return f"data:image/jpeg;base64,{base64.b64encode(to_jpeg(picture)).decode()}"


@cache
def _page() -> tuple[str, str]:
    """The page in one piece, and a policy that lets only its own style and script run."""
    page, style, script = ((PAGE / f"status.{kind}").read_text("utf-8") for kind in ("html", "css", "js"))
    style_hash, script_hash = (
        base64.b64encode(hashlib.sha256(text.encode()).digest()).decode() for text in (style, script)
    )
    policy = (
        f"default-src 'none'; style-src 'sha256-{style_hash}'; script-src 'sha256-{script_hash}'; "
        "img-src data:; connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'"
    )
    page = page.replace("<style></style>", f"<style>{style}</style>")
    return page.replace("<script></script>", f"<script>{script}</script>"), policy
