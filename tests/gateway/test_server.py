import asyncio
import errno
import itertools
import random
import resource
import signal
import socket
import stat

import pytest
from yarl import URL

from edgesift.cli import run
from edgesift.errors import EdgesiftError
from edgesift.gateway import Client, UnavailableError, serving
from edgesift.gateway.api.limits import MIB
from edgesift.gateway.net import addresses
from edgesift.gateway.settings import Settings
from tests.gateway.support import Served, classifier, connected, drain, in_loop, padded, picture


@in_loop
async def test_no_accepted_frame_is_lost_or_altered_by_kill_9_under_load(model_file, tmp_path):
    accepted, seeds, chance = {}, itertools.count(), random.Random(0)

    async def camera(client, enough, served):
        with pytest.raises(UnavailableError):
            while True:
                image = padded(chance.choice([300, 5000, 700_000]), next(seeds))
                receipt = await client.send(image)
                assert receipt.id not in accepted
                accepted[receipt.id] = image
                if len(accepted) == enough:
                    asyncio.get_running_loop().call_later(chance.random() / 50, served.process.kill)

    for _ in range(3):
        with Served(model_file, tmp_path) as served:
            async with Client(served.url, served.token) as client:
                await client.subscribe("cats", ["cat"])
                enough = len(accepted) + chance.randint(20, 60)
                await asyncio.gather(*(camera(client, enough, served) for _ in range(8)))
            assert served.process.wait() == -signal.SIGKILL
    async with connected(tmp_path) as client:
        found = await drain(client, "cats")
    assert len(accepted) >= 60
    assert [frame_id for frame_id, image in accepted.items() if found.get(frame_id) != image] == []


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
@in_loop
async def test_writes_that_fail_get_a_retry_and_lose_nothing(model_file, tmp_path):
    with Served(model_file, tmp_path) as served:
        served.call("PUT", "/v1/subscriptions/cats", {"classes": ["cat"]})
        usual = resource.prlimit(served.process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(served.process.pid, resource.RLIMIT_FSIZE, (MIB, usual[1]))
        images = [padded(100_000, seed) for seed in range(40)]
        replies = [served.call("POST", "/v1/frames", image) for image in images]
        assert replies[0].status == 202
        assert replies[-1].refuses(503, "disk is full")
        assert int(replies[-1].headers["Retry-After"]) > 0
        assert served.call("GET", f"/v1/frames/{replies[0].json['id']}").body == images[0]
        resource.prlimit(served.process.pid, resource.RLIMIT_FSIZE, usual)
        replies.append(served.call("POST", "/v1/frames", images[0]))
        assert replies[-1].status == 202
    pairs = zip(replies, [*images, images[0]], strict=True)
    async with connected(tmp_path) as client:
        assert await drain(client, "cats") == {r.json["id"]: image for r, image in pairs if r.status == 202}


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
@in_loop
async def test_a_signal_stops_it_cleanly_and_the_token_reaches_no_log(model_file, tmp_path, number):
    with Served(model_file, tmp_path) as served:
        with socket.create_connection(served.address, timeout=30) as connection:
            connection.sendall(
                f"GET /metrics HTTP/1.1\r\nAuthorization : Bearer {served.token}\r\n\r\n".encode()
            )
            assert b" 400 " in connection.recv(100)
        async with Client(served.url, served.token) as client:
            await client.subscribe("cats", ["cat"])
            poll = asyncio.create_task(client.frames("cats", wait=300))
            await asyncio.sleep(0.2)
            served.process.send_signal(number)
            assert await poll == []
        assert served.process.communicate(timeout=30) == ("", f"the token is in {tmp_path / 'token'}\n")
        assert served.process.returncode == 0


@in_loop
async def test_the_state_is_private_and_the_token_outlasts_a_restart(tmp_path):
    tmp_path.chmod(0o755)
    tokens = []
    for _ in range(2):
        async with serving(classifier(), "localhost:0", tmp_path) as gateway:
            tokens.append(gateway.token)
            assert gateway.token not in repr(gateway)
            assert (tmp_path / "address").read_text() == f"{gateway.url}\n"
            assert stat.S_IMODE(tmp_path.stat().st_mode) == 0o700
            assert {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.iterdir()} == {0o600}
        (tmp_path / "token").chmod(0o644)
    assert tokens == [(tmp_path / "token").read_text().strip()] * 2


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("token", "", "does not hold a token"),
        ("token", "short", "under 16"),
        ("notes", "", "any user can write"),
    ],
)
@in_loop
async def test_an_unsafe_state_folder_is_refused(tmp_path, name, content, cause):
    (tmp_path / name).write_text(content)
    tmp_path.chmod(0o777)
    with pytest.raises(EdgesiftError, match=cause):
        async with connected(tmp_path):
            pass


def test_a_port_or_a_state_folder_in_use_is_one_line(served, model_file, tmp_path, capsys):
    for listen, state, cause in [
        (served.listen, tmp_path, "already in use"),
        ("localhost:0", served.state, "another gateway is using"),
        ("localhost:0", model_file, "is a file"),
        ("[::]:0", tmp_path, "--allow-plain-http"),
        ("0.0.0.0:0", tmp_path, "--allow-plain-http"),
        *(
            (text, tmp_path, "such as [::1]:8600")
            for text in ("8600", "::1:8600", "[::1]", "[::1]:65536", "")
        ),
    ]:
        assert run(["serve", str(model_file), "--listen", listen, "--state", str(state)]) == 2
        (line,) = capsys.readouterr().err.splitlines()
        assert cause in line
    assert (served.state / "address").read_text().strip() == served.url
    assert served.call("POST", "/v1/frames", picture()).status == 202


@pytest.mark.skipif(not socket.has_dualstack_ipv6(), reason="needs IPv6")
@in_loop
async def test_the_ipv6_wildcard_takes_ipv4_too(tmp_path):
    async with serving(classifier(), "[::]:0", tmp_path, allow_plain_http=True) as gateway:
        port = URL(gateway.url).port
        assert (gateway.listening, gateway.url) == (f"http://[::]:{port}", f"http://[::1]:{port}")
        for host in ("[::1]", "127.0.0.1"):
            async with Client(f"{host}:{port}/", gateway.token) as client:
                assert (await client.send(picture())).label == "cat"


@pytest.mark.parametrize("code", [errno.EAFNOSUPPORT, errno.EADDRNOTAVAIL, errno.EADDRINUSE])
def test_the_default_falls_back_to_ipv4_only_where_ipv6_is_off(monkeypatch, code):
    tried, create_server = [], socket.create_server

    def failing_on_ipv6(address, *, family, **options):
        tried.append(address[:2])
        if family == socket.AF_INET6:
            raise OSError(code, "no")
        return create_server((address[0], 0), family=family, **options)

    monkeypatch.setattr(socket, "create_server", failing_on_ipv6)
    if code == errno.EADDRINUSE:
        with pytest.raises(EdgesiftError, match="in use"):
            addresses.listen_on(Settings().listen, False)
        assert tried == [("::1", 8600)]
    else:
        addresses.listen_on(Settings().listen, False).close()
        assert tried == [("::1", 8600), ("127.0.0.1", 8600)]
