"""Delivery by HTTP POST, against real servers."""

import asyncio
import base64
import socket
import traceback
from contextlib import aclosing, asynccontextmanager, suppress
from urllib.parse import unquote

import pytest
from aiohttp import web

from edgesift.gateway.api.destinations import WebhookDestination
from edgesift.gateway.api.limits import MIB
from edgesift.gateway.deliveries import make_transport
from edgesift.gateway.deliveries.base import DeliveryError
from tests.gateway.peers import PASSWORD, certificate, delivery, free_port, push
from tests.gateway.support import in_loop, padded, picture

SECRET_PATH = "/hook/s3cret%2F%7e?sig=s3cret%3D+a"


@asynccontextmanager
async def hook(status=204, tls=None, **headers):
    """A server's URL, and the requests and bodies that it gets."""
    calls = []

    async def handle(request):
        calls.append((request, await request.content.read()))
        return web.Response(status=status, reason="s3cret", headers=headers, text="s3cret" * (status != 204))

    runner, port = web.ServerRunner(web.Server(handle)), free_port()
    await runner.setup()
    await web.TCPSite(runner, "::1", port, ssl_context=tls and tls.server_context()).start()
    try:
        yield f"{'https' if tls else 'http'}://[::1]:{port}{SECRET_PATH}", calls
    finally:
        await runner.cleanup()


@asynccontextmanager
async def misbehaving(start, again=b""):
    """A server that answers with `start`, and then with `again` for ever."""

    async def serve(reader, writer):
        with suppress(OSError, asyncio.CancelledError):
            await reader.readuntil(b"\r\n\r\n")
            writer.write(start)
            while again:
                writer.write(again)
                await writer.drain()
                await asyncio.sleep(0.01)
            await reader.read()
        writer.close()

    async with await asyncio.start_server(serve, "::1", 0) as server:
        yield f"http://[::1]:{server.sockets[0].getsockname()[1]}{SECRET_PATH}"


async def send(url, image=None, frame=None, **settings):
    async with aclosing(make_transport(WebhookDestination(url=url, **settings))) as transport:
        await push(transport, frame or delivery(), "cats", image or picture())


async def failure(url, **settings):
    with pytest.raises(DeliveryError) as caught:
        await send(url, **settings)
    assert "s3cret" not in "".join(traceback.format_exception(caught.value))
    return str(caught.value)


@in_loop
async def test_the_body_is_the_image_and_names_stay_text(monkeypatch):
    for name in "http_proxy", "HTTP_PROXY", "all_proxy":
        monkeypatch.setenv(name, f"http://[::1]:{free_port()}")
    name, photo = " Möwe #1+/<b>%41\r\nX-Evil: 1", padded(3 * MIB)
    async with hook() as (url, calls):
        await send(url, photo, delivery(label=name, source=name), headers={"Authorization": "Bearer abc"})
    [(request, body)] = calls
    assert (request.method, request.raw_path, body) == ("POST", SECRET_PATH, photo)
    assert "X-Evil" not in request.headers
    assert unquote(request.headers["Edgesift-Label"]) == unquote(request.headers["Edgesift-Source"]) == name
    expected = {
        "Content-Type": "image/png",
        "Content-Length": str(len(photo)),
        "Authorization": "Bearer abc",
        "Edgesift-Id": "a-1",
        "Edgesift-Subscription": "cats",
        "Edgesift-Audit": "false",
        "Edgesift-Context": "false",
        "Edgesift-Confidence": "0.5",
        "Edgesift-Captured": "2026-05-01T06:30:00Z",
    }
    assert {key: request.headers.get(key) for key in expected} == expected


@in_loop
async def test_frames_share_a_connection_and_carry_the_login():
    async with hook(200) as (url, calls):
        destination = WebhookDestination(url=url, username="edge", password=PASSWORD)
        async with aclosing(make_transport(destination)) as transport:
            for _ in range(3):
                await push(transport, delivery(), "cats", picture())
    assert len({request.protocol for request, _ in calls}) == 1
    assert base64.b64decode(calls[2][0].headers["Authorization"].split()[1]).decode() == f"edge:{PASSWORD}"


@pytest.mark.parametrize("status", [301, 307, 404, 500])
@in_loop
async def test_only_success_counts_and_no_redirect_is_followed(status):
    async with hook() as (elsewhere, followed), hook(status, Location=elsewhere) as (url, _):
        assert f"answered {status}" in await failure(url)
    assert not followed


@in_loop
async def test_a_certificate_is_checked_unless_that_is_turned_off():
    async with hook(tls=certificate()) as (url, calls), hook(tls=certificate("::2")) as (impostor, fooled):
        assert "certificate is not trusted" in await failure(url)
        assert "mismatch" in await failure(impostor, ca_file=certificate("::2").path)
        assert "ca_file '/no/such.pem'" in await failure(url, ca_file="/no/such.pem")
        await send(url, ca_file=certificate().path)
        await send(url, verify_tls=False)
    assert (len(calls), fooled) == (2, [])


@pytest.mark.parametrize(
    ("start", "again", "problem"),
    [
        (b"", b"", "timed out"),
        (b"HTTP/1.1 200 OK\r\nSlow: ", b"a", "timed out"),
        (b"s3cret is no HTTP\r\n\r\n", b"", "does not answer in HTTP"),
    ],
)
@in_loop
async def test_a_server_that_gives_no_answer_is_a_failure(start, again, problem):
    async with misbehaving(start, again) as url:
        assert problem in await failure(url, timeout=0.3)


@in_loop
async def test_a_zone_is_not_sent_to_the_server():
    async with hook() as (url, calls):
        await send(url.replace("[::1]", "[::1%251]"))
    assert calls[0][0].headers["Host"] == url.split("/")[2]


@in_loop
async def test_a_closed_port_is_a_failure():
    assert "Connection refused" in await failure(f"http://user:s3cret@[::1]:{free_port()}{SECRET_PATH}")


@in_loop
async def test_a_server_that_reads_nothing_draws_only_what_the_sockets_hold():
    drawn = []

    async def pieces():
        for _ in range(256):
            drawn.append(MIB // 8)
            yield padded(MIB // 8)

    with socket.create_server(("::1", 0), family=socket.AF_INET6) as silent:
        destination = WebhookDestination(url=f"http://[::1]:{silent.getsockname()[1]}")
        async with aclosing(make_transport(destination)) as transport:
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(transport.send(delivery(size=32 * MIB), "cats", pieces()), 1)
    assert 0 < sum(drawn) < 16 * MIB


@pytest.mark.parametrize("again", [b"a", bytes(MIB)], ids=["trickle", "flood"])
@in_loop
async def test_an_endless_reply_is_cut_short(again):
    async with misbehaving(b"HTTP/1.1 200 OK\r\n\r\n", again) as url:
        await asyncio.wait_for(send(url), 5)
