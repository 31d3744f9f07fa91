"""Bodies and connections that are too large, too many or too slow."""

import asyncio
import re
import shutil
import socket
import sys
from pathlib import Path

import pytest
from yarl import URL

from edgesift.gateway import Client, UnavailableError, serving
from edgesift.gateway.api.limits import MAX_FRAME_BYTES, MIB
from edgesift.gateway.web import bodies, connections, routes
from tests.gateway.support import Served, classifier, connected, drain, in_loop, padded, picture, soon


def head_of_post(token, length, more=""):
    return (
        f"POST /v1/frames HTTP/1.1\r\nHost: gateway\r\nAuthorization: Bearer {token}\r\n{more}"
        f"Content-Length: {length}\r\n\r\n"
    ).encode()


async def start_writing(gateway, content):
    reader, writer = await asyncio.open_connection(URL(gateway.url).host, URL(gateway.url).port)
    writer.write(content)
    return reader, writer


def test_an_oversized_frame_is_refused_before_it_is_sent_or_as_it_streams(served):
    for length, status in (MAX_FRAME_BYTES + 1, b"413"), (MAX_FRAME_BYTES, b"100"):
        with socket.create_connection(served.address, timeout=30) as connection:
            connection.sendall(head_of_post(served.token, length, "Expect: 100-continue\r\n"))
            assert connection.recv(12) == b"HTTP/1.1 " + status
    assert served.call("POST", "/v1/frames?source=huge", iter([bytes(MIB)] * 33)).refuses(413, "32 MiB")
    assert served.metrics()["edgesift_source_frames_total", "bad", "huge"] == 1


def test_a_wrong_token_is_refused_before_its_frame_is_sent(served):
    with socket.create_connection(served.address, timeout=30) as connection:
        connection.sendall(head_of_post("wrong", 1000, "Expect: 100-continue\r\n"))
        assert connection.recv(12) == b"HTTP/1.1 401"


@pytest.mark.parametrize("ending", ["stalls", "hangs up"])
@in_loop
async def test_unfinished_uploads_hold_up_nobody_and_give_their_memory_back(tmp_path, monkeypatch, ending):
    monkeypatch.setattr(routes.limits, "MAX_BYTES_IN_FLIGHT", 40_000)
    monkeypatch.setattr(bodies, "MAX_SILENCE_SECONDS", 0.5)
    async with (
        serving(classifier(), "localhost:0", tmp_path) as gateway,
        Client(gateway.url, gateway.token) as client,
    ):
        await client.subscribe("cats", ["cat"])
        peers = [
            await start_writing(gateway, head_of_post(gateway.token, 10_000) + padded(9000)) for _ in range(6)
        ]
        sent = {(await client.send(image)).id: image for image in (padded(10_000), padded(MIB))}
        for reader, writer in peers:
            if ending == "stalls":
                assert await reader.read(12) == b"HTTP/1.1 408"
            writer.close()
        await asyncio.sleep(0.05)
        monkeypatch.delattr(bodies, "tempfile")
        sent[(await client.send(padded(10_000))).id] = padded(10_000)
        assert await drain(client, "cats") == sent


@in_loop
async def test_a_large_upload_does_not_take_the_last_of_the_disk(tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage._replace(total=2**40, free=100 * MIB))
    async with connected(tmp_path) as client:
        with pytest.raises(UnavailableError, match="disk is full"):
            await client.send(padded(8 * MIB))


@in_loop
async def test_at_the_limit_idle_connections_are_closed_and_busy_ones_are_not(tmp_path, monkeypatch):
    monkeypatch.setattr(connections, "MAX_CONNECTIONS", 3)
    async with serving(classifier(), "localhost:0", tmp_path) as gateway:
        silent = [await start_writing(gateway, b"GET /healthz HTTP/1.1\r\nHo") for _ in range(3)]
        head = head_of_post(gateway.token, len(picture()), "Expect: 100-continue\r\n")
        busy = [await start_writing(gateway, head) for _ in range(3)]
        for reader, _ in busy:
            assert b" 100 " in await reader.readuntil(b"\r\n\r\n")
        assert [await reader.read() for reader, _ in silent] == [b""] * 3
        async with Client(gateway.url, gateway.token) as client:
            with pytest.raises(UnavailableError, match="busy with 3 connections") as refusal:
                await client.send(picture())
            assert refusal.value.retry_after == 1
            for reader, writer in busy:
                writer.write(picture())
                assert await reader.read(12) == b"HTTP/1.1 202"
            await client.send(picture())
        for _, writer in silent + busy:
            writer.close()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@in_loop
async def test_memory_stays_low_under_slow_connections_and_many_large_photos(model_file, tmp_path):
    photo = padded(20_000_000)
    with Served(model_file, tmp_path) as served:
        async with Client(served.url, served.token) as client:
            await client.subscribe("cats", ["cat"])
            start = head_of_post(served.token, 300_000) + padded(200_000)
            peers = [await start_writing(served, start) for _ in range(500)]

            async def all_have_written():
                return not any(writer.transport.get_write_buffer_size() for _, writer in peers)

            await soon(all_have_written)
            receipts = await asyncio.gather(*(client.send(photo) for _ in range(12)))
            assert await client.fetch(receipts[0].id) == photo
            for _, writer in peers:
                writer.close()
        peak_kib = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{served.process.pid}/status").read_text())[1]
    assert int(peak_kib) * 1024 < 300e6
