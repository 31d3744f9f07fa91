"""Hosts and disks unlike this one, each made in private namespaces that vanish with their process."""

import asyncio
import os
import shlex
import shutil
import subprocess
import sys

import pytest
from yarl import URL

from edgesift.gateway import Client, serving
from edgesift.gateway.client import upload
from edgesift.gateway.client.download import Receiver
from tests.gateway.peers import certificate
from tests.gateway.support import classifier, in_loop, padded

PATH = f"{os.environ.get('PATH', '')}{os.pathsep}/usr/sbin"
UNSHARE = ("unshare", "--map-root-user", "--net", "--mount")

ROUND_TRIP = """
import asyncio, sys
from pathlib import Path
from edgesift.cli import run
from edgesift.gateway import serving
from edgesift.gateway.net.addresses import DEFAULT_LISTEN
from tests.gateway.support import classifier, picture

async def round_trip(folder, listen, urls, *flags, **settings):
    (folder / "cat.png").write_bytes(picture())
    async with serving(classifier(), listen, folder / "state", **settings) as gateway:
        print(gateway.listening)
        for url in urls:
            common = [url, "--token-file", f"{folder}/state/token", *flags]
            receive = ["receive", *common, "--want=cat", f"--into={folder}/inbox", "--once"]
            for command in receive, ["send", "--again", *common, f"{folder}/cat.png"], receive:
                assert await asyncio.to_thread(run, command) == 0
"""


def in_namespaces(set_up, program):
    """The program's output, on a host that has only loopback until the shell command `set_up` has run."""
    environment = os.environ | {"PATH": PATH}
    if not (shutil.which("unshare") and shutil.which("ip", path=PATH)):
        pytest.skip("needs unshare and ip")
    script = f"ip link set lo up && {set_up}"
    if subprocess.run([*UNSHARE, "sh", "-c", script], env=environment, capture_output=True).returncode:
        pytest.skip("this machine allows no such namespace")
    command = [*UNSHARE, "sh", "-c", f"{script} && exec {shlex.join([sys.executable, '-c', program])}"]
    root = __file__.rsplit("tests", 1)[0]
    result = subprocess.run(command, env=environment, cwd=root, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_the_default_address_works_with_ipv6_off(tmp_path):
    output = in_namespaces(
        "echo 1 > /proc/sys/net/ipv6/conf/all/disable_ipv6",
        f"{ROUND_TRIP}\nasyncio.run(round_trip(Path({str(tmp_path)!r}), DEFAULT_LISTEN, ['localhost:8600']))",
    )
    assert output.startswith("http://127.0.0.1:8600\n") and len(list(tmp_path.glob("inbox/*.png"))) == 1


def test_link_local_addresses_work_with_a_zone_typed_either_way(tmp_path):
    tls = certificate("fe80::1")
    output = in_namespaces(
        "ip link add name near type veth peer name far && ip link set near up && ip link set far up"
        " && ip address add fe80::1/64 dev far nodad",
        f"""{ROUND_TRIP}
folder, urls = Path({str(tmp_path)!r}), ["[fe80::1%far]:8600", "[fe80::1%25far]:8600"]
asyncio.run(round_trip(folder, urls[1], urls, allow_plain_http=True))
tls = dict(tls_cert={str(tls.path)!r}, tls_key={str(tls.key)!r})
asyncio.run(round_trip(folder, "[::]:8600", [f"https://{{urls[0]}}"], "--ca-file", tls["tls_cert"], **tls))
""",
    )
    assert output.startswith("http://[fe80::1%far]:8600\n") and len(list(tmp_path.glob("inbox/*.png"))) == 3


def test_a_disk_that_really_fills_loses_nothing_and_can_be_drained(tmp_path):
    in_namespaces(
        f"mount -t tmpfs -o size=48m small {shlex.quote(str(tmp_path))}",
        f"""
import asyncio, pathlib, pytest
from edgesift.gateway import UnavailableError
from tests.gateway.support import connected, drain, padded

async def main(folder):
    for is_filled_by_another in False, True:
        sent = {{}}
        async with connected(folder / str(is_filled_by_another), listen='localhost:8600') as client:
            await client.subscribe("s", ["cat"])
            with pytest.raises(UnavailableError, match="disk is full"):
                while True:
                    image = padded(500_000, len(sent))
                    sent[(await client.send(image)).id] = image
                    if is_filled_by_another and len(sent) == 3:
                        with pytest.raises(OSError), open(folder / "other", "wb", buffering=0) as file:
                            while file.write(bytes(4096)):
                                pass
            assert {{frame: await client.fetch(frame) for frame in sent}} == sent
        async with connected(folder / str(is_filled_by_another), listen='localhost:8600') as client:
            assert len(await client.frames("s")) == len(sent) >= 3
            (folder / "other").unlink(missing_ok=True)
            assert await drain(client, "s") == sent

asyncio.run(main(pathlib.Path({str(tmp_path)!r})))
""",
    )


@in_loop
async def test_a_link_that_keeps_dropping_loses_and_doubles_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(upload, "FIRST_PAUSE_SECONDS", 0)
    monkeypatch.setattr(upload, "RETRIES", 20)
    replies = 0

    async def relay(source, sink, is_from_gateway):
        nonlocal replies
        while data := await source.read(65536):
            replies += is_from_gateway
            if is_from_gateway and replies % 7 == 0:
                break
            sink.write(data)
        sink.close()

    async def link(reader, writer):
        far_reader, far_writer = await asyncio.open_connection(URL(gateway.url).host, URL(gateway.url).port)
        await asyncio.gather(
            relay(reader, far_writer, False), relay(far_reader, writer, True), return_exceptions=True
        )

    images, inbox = [padded(3000, seed) for seed in range(30)], tmp_path / "inbox"
    paths = [tmp_path / f"{number}.png" for number in range(len(images))]
    for path, image in zip(paths, images, strict=True):
        path.write_bytes(image)
    inbox.mkdir()
    async with (
        serving(classifier(), "localhost:0", tmp_path / "state") as gateway,
        await asyncio.start_server(link, "127.0.0.1") as server,
        Client(f"127.0.0.1:{server.sockets[0].getsockname()[1]}", gateway.token) as client,
    ):
        await client.subscribe("s", ["cat"])
        assert len({receipt.id async for _, receipt in upload.send_files(client, paths, "porch")}) == len(
            images
        )
        await Receiver(client, "s", inbox, on_saved=lambda *_: None, on_problem=lambda _: None).run(once=True)
    assert sorted(path.read_bytes() for path in inbox.iterdir()) == sorted(images)
