"""The status page: a shell that holds nothing, and the JSON that its script asks for with a token."""

import asyncio
import base64
import hashlib
from collections.abc import Collection, Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from aiohttp import web

from edgesift.gateway.api.errors import GatewayError
from edgesift.gateway.pipeline.decoding import jpeg_within, to_jpeg
from edgesift.gateway.recent import Sighting
from edgesift.gateway.service import Gateway
from edgesift.gateway.tokens import LOCAL_ADMIN
from edgesift.images.decode.pixels import scaled_down, to_picture

PAGE = Path(__file__).with_name("page")
THUMBNAIL_SIDE, ENLARGED_SIDE = 128, 1280


async def shell(request: web.BaseRequest) -> web.Response:
    text, policy = _page()
    headers = {"Content-Security-Policy": policy, "Referrer-Policy": "no-referrer"}
    return web.Response(text=text, content_type="text/html", headers=headers)


async def status_of(gateway: Gateway, seen: Collection[str]) -> dict[str, Any]:
    """The thumbnails of the frames in `seen` are left out."""
    subscriptions, stats = await gateway.subscriptions.describe_all(LOCAL_ADMIN), gateway.stats
    recent = sorted((*stats.recent.forwarded, *stats.recent.dropped), key=lambda each: -each.number)
    await asyncio.to_thread(_add_thumbnails, recent)
    names = gateway.subscriptions.names()
    return {
        "problems": list(filter(None, ((await gateway.health())[1], stats.recent_damage))),
        "started": stats.started,
        "model": model_of(gateway),
        "models": {name: model_of(gateway, name) for name in gateway.models.compilers},
        "totals": stats.totals,
        "sources": [source.shown() for source in stats.sources],
        "subscriptions": [each.model_dump(exclude_none=True) for each in subscriptions],
        "recent": [
            _shown(each, names) | ({} if each.id in seen else {"thumbnail": each.thumbnail})
            for each in recent
        ],
    }


def model_of(gateway: Gateway, name: str | None = None) -> dict[str, Any]:
    """By default the first."""
    compiler = gateway.models.compiler(name or next(iter(gateway.models.compilers)))
    return {
        "classes": compiler.classifier.classes,
        "target": compiler.classifier.target,
        "exit_us": [round(us, 1) for us in compiler.exit_us],
    }


async def enlarged(gateway: Gateway, frame_id: str) -> bytes:
    """A JPEG of a recent frame, or of the model's input where the frame itself was not kept."""
    if not (sighting := gateway.stats.recent.find(frame_id)):
        raise GatewayError(f"the frame {frame_id[:80]!r} is no longer among the recent ones", 404)
    if sighting.picture:
        return await asyncio.to_thread(jpeg_within, sighting.picture, ENLARGED_SIDE)
    return await asyncio.to_thread(to_jpeg, to_picture(sighting.pixels))


def _shown(sighting: Sighting, names: Mapping[int, str]) -> dict[str, Any]:
    stored, seen = sighting.stored, sighting.prediction
    sent = [
        {"to": each.subscription.name, "reason": each.reason, "matched": each.matched}
        for each in stored.queued
    ]
    # The other skips are of older frames, which made way for this one.
    skipped = [
        {"by": names[key], "reason": reason}
        for key, reason in stored.skipped
        if key in names and reason != "oldest" and (reason != "full" or names[key] in stored.missed_by)
    ]
    return {
        "id": sighting.id,
        "source": sighting.source,
        "captured": sighting.captured,
        **{field: getattr(seen, field) for field in ("label", "confidence", "exit", "unfamiliar")},
        "forwarded_to": stored.forwarded_to,
        "missed_by": stored.missed_by,
        "sent": sent,
        "skipped": skipped,
    }


def _add_thumbnails(recent: Iterable[Sighting]) -> None:
    for sighting in recent:
        if not sighting.thumbnail:
            picture = scaled_down(to_picture(sighting.pixels), THUMBNAIL_SIDE)
            sighting.thumbnail = f"data:image/jpeg;base64,{base64.b64encode(to_jpeg(picture)).decode()}"


@cache
def _page() -> tuple[str, str]:
    """The page in one piece, and a policy that lets only its own style and script run."""
    page, style, script = ((PAGE / f"status.{kind}").read_text("utf-8") for kind in ("html", "css", "js"))
    style_hash, script_hash = (
        base64.b64encode(hashlib.sha256(text.encode()).digest()).decode() for text in (style, script)
    )
    policy = (
        f"default-src 'none'; style-src 'sha256-{style_hash}'; script-src 'sha256-{script_hash}'; "
        "img-src data: blob:; connect-src 'self'; base-uri 'none'; form-action 'none'; "
        "frame-ancestors 'none'; require-trusted-types-for 'script'"
    )
    page = page.replace("<style></style>", f"<style>{style}</style>")
    return page.replace("<script></script>", f"<script>{script}</script>"), policy
