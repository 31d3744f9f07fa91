import asyncio
import io
import socket
from urllib.parse import quote

import pytest
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families
from yarl import URL

from edgesift.gateway import Client, UnavailableError, bodies, routes, serving
from edgesift.gateway.limits import MAX_FRAME_BYTES, MIB
from tests.gateway.support import classifier, in_loop, padded, picture

CATS = "/v1/subscriptions/cats"


def head_of_post(token, length):
    return (
        f"POST /v1/frames HTTP/1.1\r\nHost: gateway\r\nAuthorization: Bearer {token}\r\n"
        f"Content-Length: {length}\r\n\r\n"
    ).encode()


def test_every_route_from_subscribing_to_deleting(served):
    created = served.call("PUT", CATS, {"classes": ["cat"], "rule": "top1", "speed": "medium"})
    described = {
        "name": "cats",
        "classes": ["cat"],
        "rule": "top1",
        "speed": "medium",
        "exit": 1,
        "backlog": 0,
    }
    assert (created.status, created.json) == (201, described)
    assert served.call("GET", CATS).json == described

    image = picture("dog", "cat", "fox", kind="JPEG")
    posted = [served.call("POST", "/v1/frames?source=porch", image) for _ in range(3)]
    assert {(reply.status, reply.json["label"], *reply.json["forwarded_to"]) for reply in posted} == {
        (202, "cat", "cats")
    }
    ids = [reply.json["id"] for reply in posted]
    frames = served.call("GET", f"{CATS}/frames?limit=2&wait=5").json["frames"]
    assert [(frame["id"], frame["label"], frame["source"], frame["size"]) for frame in frames] == [
        (frame_id, "cat", "porch", len(image)) for frame_id in ids[:2]
    ]
    fetched = served.call("GET", f"/v1/frames/{ids[0]}")
    assert (fetched.body, fetched.headers["Content-Type"]) == (image, "image/jpeg")

    assert served.call("POST", f"{CATS}/ack", {"ids": ids[:2]}).json == {"acknowledged": 2}
    assert [frame["id"] for frame in served.call("GET", f"{CATS}/frames").json["frames"]] == ids[2:]
    assert served.call("DELETE", CATS).status == 204
    assert served.call("GET", CATS).refuses(404, "no subscription 'cats'")


def test_a_subscription_that_names_no_rule_is_told_what_it_got(served):
    reply = served.call("PUT", CATS, b'\xef\xbb\xbf{"classes": ["cat"]}').json
    assert (reply["rule"], reply["speed"], reply["exit"]) == ("top1", "slow", 2)


@pytest.mark.parametrize(
    ("method", "path"),
    [
        *((method, CATS) for method in ("PUT", "GET", "DELETE")),
        *(
            ("GET", path)
            for path in ("/metrics", "/v1/subscriptions", "/v1/frames/1", f"{CATS}/frames", "/other")
        ),
        *(("POST", path) for path in ("/v1/frames", f"{CATS}/ack")),
    ],
)
def test_every_route_needs_the_token(served, method, path):
    for offered in ("", "Bearer", "Bearer é", f"Bearer {served.token[:-1]}", f"Basic {served.token}"):
        assert served.call(method, path, Authorization=offered).refuses(401, "token")
    assert served.call(method, path).status != 401


def test_health_needs_no_token(served):
    assert served.call("GET", "/healthz", Authorization="").json == {"status": "ok"}


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "cause"),
    [
        ("POST", "/v1/frames", b"", 400, "empty"),
        ("POST", "/v1/frames", b"/etc/hostname", 400, "not an image"),
        ("POST", "/v1/frames", picture(kind="JPEG")[:-40], 400, "damaged"),
        ("POST", "/v1/frames", picture()[:45], 400, "damaged"),
        ("POST", "/v1/frames?source=a%0Ab", picture(), 400, "source's name"),
        ("POST", f"/v1/frames?source={'x' * 201}", picture(), 400, "source's name"),
        ("PUT", CATS, b"{", 400, "Invalid JSON"),
        ("PUT", CATS, b"\xff\xfe", 400, "Invalid JSON"),
        ("PUT", CATS, b"[" * 100_000, 400, "Invalid JSON"),
        ("PUT", CATS, b" " * (MIB + 1), 413, "limit of 1 MiB"),
        ("PUT", CATS, b"[]", 400, "object"),
        ("PUT", CATS, {}, 400, "classes"),
        ("PUT", CATS, {"classes": []}, 400, "classes"),
        ("PUT", CATS, {"classes": "cat"}, 400, "classes"),
        ("PUT", CATS, {"classes": ["ca\nt"]}, 400, "it has 'cat', 'dog', 'fox'"),
        ("PUT", CATS, {"classes": ["cat"], "speed": "auto"}, 400, "'fast', 'medium' or 'slow'"),
        ("PUT", CATS, {"classes": ["cat"], "sp\need": "fast"}, 400, "sp eed"),
        ("PUT", CATS, {"classes": ["cat"], "recall": 0.95}, 400, 'send "rule": "top1"'),
        ("PUT", CATS, {"classes": ["cat"], "rule": "top1", "recall": 0.9}, 400, "cannot keep a recall"),
        ("PUT", CATS, {"classes": ["cat"], "rule": "recall"}, 400, 'send "rule": "top1"'),
        *(
            ("PUT", f"/v1/subscriptions/{quote(name, safe='')}", {"classes": ["cat"]}, 400, "name must be")
            for name in ("../up", "<b>", "a#", "a+", "a\n", "{a}", "x" * 65)
        ),
        ("GET", f"{CATS}/frames?limit=0", None, 400, "limit"),
        ("GET", f"{CATS}/frames?limit=10001", None, 400, "10000"),
        ("GET", f"{CATS}/frames?wait=nan", None, 400, "wait"),
        ("GET", f"{CATS}/frames?wait=301", None, 400, "300"),
        ("GET", f"{CATS}/frames", None, 404, "no subscription"),
        ("POST", f"{CATS}/ack", {"ids": [1]}, 400, "ids.0"),
        ("POST", f"{CATS}/ack", {"ids": ["1"] * 10_001}, 400, "10000"),
        ("GET", "/v1/frames/123", None, 404, "no frame '123'"),
        ("GET", "/v1/frames/..%2Ftoken", None, 404, "no route"),
        ("GET", "/v1/frames", None, 405, "takes POST"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_input_gets_its_cause_and_changes_nothing(served, method, path, body, status, cause):
    reply = served.call(method, path, body)
    assert reply.refuses(status, cause), reply
    assert served.call("GET", "/v1/subscriptions").json == {"subscriptions": []}


def test_a_form_upload_is_told_what_to_send(served):
    reply = served.call(
        "POST", "/v1/frames", picture(), **{"Content-Type": "multipart/form-data; boundary=x"}
    )
    assert reply.refuses(415, "--data-binary")


def test_a_huge_image_is_taken_only_if_it_can_shrink_as_it_is_decoded(served):
    def post(kind, **options):
        file = io.BytesIO()
        Image.new("1", (8000, 7000)).save(file, kind, **options)
        return served.call("POST", "/v1/frames", file.getvalue())

    assert post("PNG").refuses(413, "50 megapixels")
    assert post("JPEG", progressive=True).refuses(413, "50 megapixels")
    assert post("JPEG").status == 202


def test_an_oversized_frame_is_refused_before_it_is_sent_or_as_it_streams(served):
    with socket.create_connection(served.address, timeout=30) as connection:
        connection.sendall(head_of_post(served.token, MAX_FRAME_BYTES + 1))
        assert connection.recv(12) == b"HTTP/1.1 413"
    assert served.call("POST", "/v1/frames", iter([bytes(MIB)] * 33)).refuses(413, "32 MiB")


@pytest.mark.parametrize(
    "source", ["../../up", "<b>&amp;", "a#b+c", "'); DROP TABLE frames; --", "庭の カメラ"]
)
def test_a_source_name_stays_text(served, source):
    served.call("PUT", CATS, {"classes": ["cat"]})
    served.call("POST", f"/v1/frames?source={quote(source)}", picture())
    assert served.call("GET", f"{CATS}/frames").json["frames"][0]["source"] == source


def test_metrics_count_frames_bytes_refusals_and_backlog(served):
    def read():
        families = text_string_to_metric_families(served.call("GET", "/metrics").body.decode())
        return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}

    before = read()
    served.call("PUT", CATS, {"classes": ["cat"]})
    for image in (padded(1000), picture("dog"), b"words"):
        served.call("POST", "/v1/frames", image)
    after = read()
    for key, rise in {
        ("edgesift_frames_accepted_total",): 2,
        ("edgesift_frames_forwarded_total",): 1,
        ("edgesift_bytes_accepted_total",): 1000 + len(picture("dog")),
        ("edgesift_bytes_forwarded_total",): 1000,
        ("edgesift_requests_refused_total", "400"): 1,
        ("edgesift_backlog_frames", "cats"): 1,
    }.items():
        assert after[key] - before.get(key, 0) == rise
    served.call("DELETE", CATS)
    assert ("edgesift_backlog_frames", "cats") not in read()


@pytest.mark.parametrize("ending", ["stalls", "hangs up"])
@in_loop
async def test_an_unfinished_upload_holds_only_what_it_sent_and_gives_it_back(tmp_path, monkeypatch, ending):
    monkeypatch.setattr(routes, "MAX_BYTES_IN_FLIGHT", 10_000)
    monkeypatch.setattr(bodies, "MAX_SILENCE_SECONDS", 1)
    async with (
        serving(classifier(), "localhost:0", tmp_path) as gateway,
        Client(gateway.url, gateway.token) as client,
    ):
        await client.subscribe("cats", ["cat"])
        reader, writer = await asyncio.open_connection(URL(gateway.url).host, URL(gateway.url).port)
        writer.write(head_of_post(gateway.token, 10_000) + padded(6000))
        await client.send(padded(4000))
        with pytest.raises(UnavailableError, match="busy") as refusal:
            await client.send(padded(4001))
        assert refusal.value.retry_after == 1
        if ending == "stalls":
            assert await reader.read(12) == b"HTTP/1.1 408"
        writer.close()
        await asyncio.sleep(0.05)
        await client.send(padded(10_000))
        assert [frame.size for frame in await client.frames("cats")] == [4000, 10_000]
