import io
from urllib.parse import quote

import pytest
from PIL import Image

from edgesift.gateway.api.limits import MIB
from tests.gateway.support import padded, picture

CATS = "/v1/subscriptions/cats"


def test_every_route_from_subscribing_to_deleting(served):
    created = served.call("PUT", CATS, {"classes": ["cat"], "rule": "top1", "speed": "medium"})
    described = {
        "name": "cats",
        "classes": ["cat"],
        "rule": "top1",
        "speed": "medium",
        "skip_unchanged": False,
        "exit": 1,
        "promise": "promises no recall: a wanted frame that the model mislabels is dropped",
        "backlog": 0,
        "backlog_bytes": 0,
        "set_aside": 0,
        "forwarded": 0,
        "skipped": {},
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
    assert (reply["rule"], reply["recall"], reply["pooled"]) == ("recall", 0.95, False)
    reply = served.call("PUT", CATS, {"except": ["cat"], "rule": "top1", "audit": 0}).json
    assert (reply["except"], reply["speed"], reply["exit"]) == (["cat"], "slow", 2)


@pytest.mark.parametrize(
    "captured", ["1767225600", "1767225600000", "2026-01-01T00:00:00Z", "2026-01-01T05:30:00+05:30"]
)
def test_a_frame_carries_its_capture_time(served, captured):
    served.call("PUT", CATS, {"classes": ["cat"]})
    for query in (f"captured={captured}&cache=1", "", "captured=9999-01-01T00:00:00Z"):
        assert served.call("POST", f"/v1/frames?{query}", picture()).status == 202
    stated, *others = served.call("GET", f"{CATS}/frames").json["frames"]
    assert stated["captured"] == "2026-01-01T00:00:00Z"
    assert [frame["captured"] for frame in others] == [frame["received"] for frame in others]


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
        ("PUT", CATS, {"classes": ["cat"], "speed": "quick"}, 400, "'fast', 'medium' or 'slow'"),
        ("PUT", CATS, {"classes": ["cat"], "sp\need": "fast"}, 400, "sp eed"),
        *(
            ("PUT", CATS, {"classes": ["cat"], **fields}, 400, cause)
            for fields, cause in [
                ({"rule": "top1", "recall": 0.9}, "do not go with"),
                ({"speed": "fast", "recall": 0.9}, "do not go with"),
                ({"speed": "fast", "rule": "recall"}, "do not go with"),
                ({"speed": "fast", "budget_us": 100}, 'either "speed" or "budget_us"'),
                ({"except": ["dog"]}, 'either "classes" or "except"'),
                ({"rule": ["top1"]}, "'recall' or 'top1'"),
                ({"recall": 95}, "less than 1"),
                ({"recall": 1}, "less than 1"),
                ({"recall": 0}, "greater than 0"),
                ({"recall": True}, "recall"),
                ({"audit": float("nan")}, "audit"),
                ({"keep_newest": 10**30}, "keep_newest"),
                ({"owner": ""}, "token's name"),
                ({"deliver": {"kind": "post"}}, "'webhook', 'mqtt'"),
            ]
        ),
        ("PUT", CATS, {"except": ["cat", "dog", "fox"]}, 400, "leaves none"),
        ("PUT", "/v1/tokens/a", {"role": "king"}, 400, "'sender'"),
        ("PUT", "/v1/tokens/%3Cb%3E", {"role": "sender"}, 400, "token's name"),
        ("POST", "/v1/frames?key=", picture(), 400, "frame's key"),
        ("POST", "/v1/frames?captured=noon", picture(), 400, "captured"),
        ("POST", "/v1/frames?captured=2026-01-01T00:00:00", picture(), 400, "timezone"),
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


@pytest.mark.parametrize(
    "source", ["../../up", "<b>&amp;", "a#b+c", "'); DROP TABLE frames; --", "庭の カメラ"]
)
def test_a_source_name_stays_text(served, source):
    served.call("PUT", CATS, {"classes": ["cat"]})
    served.call("POST", f"/v1/frames?source={quote(source)}", picture())
    assert served.call("GET", f"{CATS}/frames").json["frames"][0]["source"] == source


def test_metrics_count_frames_bytes_refusals_and_backlog(served):
    before = served.metrics()
    served.call("PUT", CATS, {"classes": ["cat"]})
    for image in (padded(1000), picture("dog"), b"words"):
        served.call("POST", "/v1/frames", image)
    after = served.metrics()
    for key, rise in {
        ("edgesift_frames_accepted_total",): 2,
        ("edgesift_frames_forwarded_total",): 1,
        ("edgesift_bytes_accepted_total",): 1000 + len(picture("dog")),
        ("edgesift_bytes_forwarded_total",): 1000,
        ("edgesift_bytes_saved_total",): len(picture("dog")),
        ("edgesift_subscription_frames_total", "cats"): 1,
        ("edgesift_frame_seconds_count",): 2,
        ("edgesift_source_frames_total", "accepted", "default"): 2,
        ("edgesift_source_frames_total", "bad", "default"): 1,
        ("edgesift_requests_refused_total", "400"): 1,
        ("edgesift_backlog_frames", "cats"): 1,
    }.items():
        assert after[key] - before.get(key, 0) == rise
    served.call("DELETE", CATS)
    assert ("edgesift_backlog_frames", "cats") not in served.metrics()
