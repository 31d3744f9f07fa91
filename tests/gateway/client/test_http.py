import subprocess
import sys

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from edgesift.errors import EdgesiftError
from edgesift.gateway import Client, GatewayError, UnavailableError
from edgesift.gateway.api.schemas import Rule
from edgesift.gateway.client import upload
from edgesift.gateway.client.upload import send_files
from edgesift.gateway.state_dir import find_gateway
from edgesift.model.conformal.thresholds import DEFAULT_RECALL
from tests.gateway.support import connected, in_loop, picture


def fake_server(reply, seen=None):
    """A server that is no gateway."""

    async def handle(request):
        if seen is not None:
            seen.append(request.rel_url)
        return reply()

    return RawTestServer(handle)


@in_loop
async def test_no_redirect_is_followed_and_no_proxy_used(served, monkeypatch):
    seen = []
    async with fake_server(web.Response, seen) as elsewhere:
        target = str(elsewhere.make_url("/"))
        for name in ("http_proxy", "HTTP_PROXY", "all_proxy"):
            monkeypatch.setenv(name, target)
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        async with (
            fake_server(lambda: web.Response(status=307, headers={"Location": target})) as redirecting,
            Client(str(redirecting.make_url("/")), "token") as client,
        ):
            with pytest.raises(GatewayError, match="redirects"):
                await client.send(picture())
        async with Client(served.url, served.token) as client:
            assert (await client.send(picture())).label == "cat"
    assert seen == []


@pytest.mark.parametrize(
    ("status", "text"),
    [
        (200, "<html>"),
        (404, "<html>"),
        (502, "[]"),
        (
            200,
            '{"frames": [{"id": "../up", "label": "cat", "confidence": 1, "exit": 0, "source": "a",'
            ' "size": 1, "received": "2026-01-01T00:00:00Z"}]}',
        ),
    ],
)
@in_loop
async def test_a_reply_that_is_no_gateways_is_a_clear_error(status, text):
    async with (
        fake_server(lambda: web.Response(status=status, text=text)) as server,
        Client(str(server.make_url("/")), "token") as client,
    ):
        with pytest.raises(GatewayError, match="no gateway's reply") as error:
            await client.frames("cats")
    assert isinstance(error.value, UnavailableError) == (status >= 500)


@in_loop
async def test_a_sender_tries_again_with_the_same_key_and_then_gives_up(tmp_path, monkeypatch):
    monkeypatch.setattr(upload, "FIRST_PAUSE_SECONDS", 0)
    monkeypatch.setattr(upload, "RETRIES", 2)
    (tmp_path / "cat.png").write_bytes(picture())
    seen = []
    replies = [
        web.json_response({"error": "busy"}, status=503, headers={"Retry-After": "0"}),
        web.json_response({"error": "unsure"}, status=500),
        web.json_response(
            {"id": "1", "label": "cat", "confidence": 1, "exit": 0, "forwarded_to": []}, status=202
        ),
        *(web.json_response({"error": "unsure"}, status=500) for _ in range(3)),
    ]
    async with (
        fake_server(lambda: replies.pop(0), seen) as server,
        Client(str(server.make_url("/")), "token") as client,
    ):
        assert [receipt.id async for _, receipt in send_files(client, [tmp_path / "cat.png"], "a")] == ["1"]
        with pytest.raises(GatewayError, match=r"stopped at .*cat\.png: unsure"):
            await anext(send_files(client, [tmp_path / "cat.png"], "a", again=True))
    keys = [url.query["key"] for url in seen]
    assert keys == [keys[0]] * 3 + [keys[3]] * 3 and keys[0] != keys[3]


@pytest.mark.parametrize(
    ("recorded", "asked", "called"),
    [
        ("[::1]:8600", "http://[::1]:8600/", "http://[::1]:8600"),
        ("[::1]:8600", "[0:0:0:0:0:0:0:1]:8600", "http://[::1]:8600"),
        ("[::1]:8600", "http://localhost:8600", "http://[::1]:8600"),
        ("127.0.0.1:8600", "localhost:8600", "http://127.0.0.1:8600"),
        ("[::]:8600", "http://127.0.0.1:8600", "http://127.0.0.1:8600"),
        ("[::1]:8600", "http://127.0.0.1:8600", None),
        ("[::1]:8600", "http://[::1]:8601", None),
        ("0.0.0.0:8600", "http://[::1]:8600", None),
        ("[::]:8600", "http://gateway.example:8600", None),
    ],
)
def test_the_local_token_is_only_for_the_recorded_address(local_state, recorded, asked, called):
    local_state.mkdir()
    (local_state / "address").write_text(f"http://{recorded}\n")
    (local_state / "token").write_text("secret\n")
    if called:
        assert find_gateway(asked, None) == (called, "secret")
    else:
        with pytest.raises(EdgesiftError, match="give --token-file"):
            find_gateway(asked, None)


def test_a_token_file_may_come_from_any_editor(tmp_path):
    (tmp_path / "token").write_bytes(b"\xef\xbb\xbf secret\r\n")
    assert find_gateway("[::1]:1", tmp_path / "token") == ("http://[::1]:1", "secret")


@pytest.mark.parametrize(
    "url", ["", "ftp://a", "http://::1:8600", "http://[::1", "http://a:b", "http://me:secret@a"]
)
def test_a_bad_url_shows_a_good_one(url):
    with pytest.raises(EdgesiftError, match=r"must look like http://\[::1\]:8600") as error:
        find_gateway(url, None)
    assert "secret" not in str(error.value)


@in_loop
async def test_a_lone_string_is_one_class_or_one_id(tmp_path):
    async with connected(tmp_path) as client:
        assert (await client.subscribe("cats", "cat")).classes == ("cat",)
        receipt = await client.send(picture())
        assert await client.acknowledge("cats", receipt.id) == 1


def test_the_client_imports_neither_numpy_nor_the_compiler_and_has_the_models_default_recall():
    check = "import sys, edgesift.gateway; sys.exit(bool({'numpy', 'llvmlite'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
    assert Rule(classes=["cat"]).recall == DEFAULT_RECALL
