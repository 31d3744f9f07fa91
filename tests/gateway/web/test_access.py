"""Each token is limited to its own work."""

import asyncio

import pytest

from edgesift.gateway import Client, GatewayError, serving
from tests.gateway.support import classifier, drain, in_loop, picture

CATS = "/v1/subscriptions/cats"
WEBHOOK = {"kind": "webhook", "url": "http://[::1]:1/hook"}


def bearer(served, name, role):
    token = served.call("PUT", f"/v1/tokens/{name}", {"role": role}).json["token"]
    return {"Authorization": f"Bearer {token}"}


def test_every_route_needs_a_token_of_its_own_role(served):
    routes = {
        "sender": ["POST /v1/frames"],
        "subscriber": [
            *(f"{method} {CATS}" for method in ("PUT", "GET", "DELETE")),
            *("GET /v1/subscriptions", "GET /v1/frames/1", f"GET {CATS}/frames", f"POST {CATS}/ack"),
        ],
        "admin": [
            *("GET /metrics", "GET /v1/status", "GET /v1/status/frames/a-1", "POST /v1/reload"),
            *("GET /v1/tokens", "PUT /v1/tokens/a", "DELETE /v1/tokens/a"),
        ],
    }
    tokens = {role: bearer(served, role, role) for role in routes}
    wrong = ("", "Bearer", "Bearer é", f"Bearer {served.token[:-1]}", f"Basic {served.token}")
    for role, lines in routes.items():
        for method, path in map(str.split, lines):
            for offered in wrong:
                assert served.call(method, path, Authorization=offered).refuses(401, "token")
            for principal, header in tokens.items():
                status = served.call(method, path, **header).status
                assert status not in (401, 403) if principal in (role, "admin") else status == 403
    assert served.call("GET", "/other", Authorization="").status == 401


def test_a_subscriber_reaches_only_its_own_subscriptions_and_frames(served):
    mine, yours = bearer(served, "me", "subscriber"), bearer(served, "you", "subscriber")
    assert served.call("PUT", CATS, {"classes": ["cat"]}, **mine).json["owner"] == "me"
    served.call("PUT", "/v1/subscriptions/dogs", {"classes": ["dog"]}, **yours)
    frame = served.call("POST", "/v1/frames", picture()).json["id"]
    for method, path, body, status in [
        ("PUT", CATS, {"classes": ["cat"]}, 403),
        ("PUT", CATS, {"classes": ["cat"], "owner": "me"}, 403),
        ("GET", CATS, None, 404),
        ("DELETE", CATS, None, 404),
        ("GET", f"{CATS}/frames", None, 404),
        ("POST", f"{CATS}/ack", {"ids": [frame]}, 404),
        ("GET", f"/v1/frames/{frame}", None, 404),
    ]:
        assert served.call(method, path, body, **yours).status == status
    assert (
        served.call("POST", "/v1/subscriptions/dogs/ack", {"ids": [frame]}, **yours).json["acknowledged"] == 0
    )
    listed = served.call("GET", "/v1/subscriptions", **yours).json["subscriptions"]
    assert [each["name"] for each in listed] == ["dogs"]

    assert served.call("PUT", CATS, {"classes": ["cat", "fox"]}).json["owner"] == "me"
    assert served.call("GET", f"/v1/frames/{frame}", **mine).body == picture()
    served.call("PUT", CATS, {"classes": ["cat"], "owner": "you"})
    assert served.call("GET", f"/v1/frames/{frame}", **mine).status == 404
    assert served.call("GET", f"/v1/frames/{frame}", **yours).body == picture()


def test_only_the_admin_sets_or_changes_where_frames_are_pushed(served):
    """No frame is sent here, so nothing calls the webhook's address."""
    mine = bearer(served, "me", "subscriber")
    assert served.call("PUT", CATS, {"classes": ["cat"], "deliver": WEBHOOK}, **mine).refuses(
        403, "only the admin"
    )
    assert served.call("PUT", CATS, {"classes": ["cat"], "deliver": WEBHOOK, "owner": "me"}).status == 201
    assert served.call("PUT", CATS, {"classes": ["dog"]}, **mine).refuses(403, "only the admin")
    assert served.call("DELETE", CATS, **mine).refuses(403, "only the admin")


@in_loop
async def test_tokens_are_stored_hashed_outlast_a_restart_and_end_when_revoked(tmp_path):
    async with (
        serving(classifier(), "localhost:0", tmp_path) as gateway,
        Client(gateway.url, gateway.token) as admin,
    ):
        token = await admin.add_token("me", "subscriber")
        with pytest.raises(GatewayError, match="already"):
            await admin.add_token("me", "admin")
    assert not any(token.encode() in path.read_bytes() for path in tmp_path.iterdir())
    async with (
        serving(classifier(), "localhost:0", tmp_path) as gateway,
        Client(gateway.url, gateway.token) as admin,
        Client(gateway.url, token) as client,
    ):
        await client.subscribe("cats", ["cat"])
        poll = asyncio.create_task(client.frames("cats", wait=30))
        await asyncio.sleep(0.05)
        await admin.revoke_token("me")
        receipt = await admin.send(picture())
        with pytest.raises(GatewayError, match="revoked"):
            await poll
        async with Client(gateway.url, await admin.add_token("me", "subscriber")) as successor:
            assert list(await drain(successor, "cats")) == [receipt.id]

        (tmp_path / "token").unlink()
        await gateway.reload()
        with pytest.raises(GatewayError, match="revoked"):
            await admin.tokens()
