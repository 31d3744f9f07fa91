"""Destinations as people type them, and the secrets in them."""

import json
import subprocess
import sys

import pytest
from pydantic import TypeAdapter, ValidationError

from edgesift.errors import first_problem
from edgesift.gateway.api.destinations import Destination

parse = TypeAdapter(Destination).validate_python


@pytest.mark.parametrize(
    ("table", "shown"),
    [
        ({"url": "https://example.org/api/webhook/s3cret"}, "https://example.org/***"),
        ({"url": " HTTP://example.org:81?key=s3cret\n"}, "http://example.org:81/***"),
        ({"url": "https://example.org/a@b/s3cret"}, "https://example.org/***"),
        ({"url": "http://s3cret@[::1]/"}, "http://[::1]"),
        ({"url": "http://me:1#s3cret@s3cret@[fe80::1%25eth0]:81"}, "http://[fe80::1%eth0]:81"),
        ({"url": "http://[fe80::1%eth0]", "headers": {"X-Key": "s3cret"}}, "http://[fe80::1%eth0]"),
        ({"kind": "mqtt", "url": "mqtts://broker", "username": "me", "password": "s3cret"}, "mqtts://broker"),
    ],
)
def test_secrets_are_stored_but_never_shown(table, shown):
    destination = parse({"kind": "webhook"} | table)
    assert destination.shown()["url"] == shown
    assert "s3cret" not in json.dumps(destination.shown()) + repr(destination) + destination.model_dump_json()
    assert parse(json.loads(json.dumps(destination.stored()))) == destination


@pytest.mark.parametrize("typed", ["p@ss#w:rd é", "p%40ss%23w%3Ard%20%C3%A9"])
def test_a_password_in_a_url_may_be_plain_or_escaped(typed):
    assert parse({"kind": "mqtt", "url": f"mqtt://me:{typed}@broker"}).login == ("me", "p@ss#w:rd é")


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ({"url": "example.org/s3cret"}, "must look like http://"),
        ({"url": "ftp://example.org/s3cret"}, "http:// or https://"),
        ({"url": "http://::1:80/s3cret"}, "brackets"),
        ({"url": "http://[s3cret]/"}, "brackets"),
        ({"url": "http://a..b/s3cret"}, "must look like"),
        ({"url": "http://host:99999/s3cret"}, "must look like"),
        ({"url": "http://host/s3cret\r\nX: 1"}, "must look like"),
        ({"url": "http://me:s3cret/1@host/"}, "as `password`"),
        ({"url": "http://me:1234/s3cret@host/"}, "as `password`"),
        ({"url": "http://me:a@s3cret?b@host/"}, "as `password`"),
        ({"url": "http://me:a@host/", "password": "s3cret"}, "not both"),
        ({"url": "http://host/", "password": "s3cret"}, "needs a `username`"),
        ({"url": "http://host/", "ca_file": "ca.pem"}, "https://"),
        ({"url": "http://host/", "headers": {"X": "s3cret\r\nY: 1"}}, "one line of ASCII"),
        ({"url": "http://host/", "headers": {"Content-Length": "1"}}, "sets Content-Length itself"),
        ({"url": "http://me:s3cret@host/", "headers": {"authorization": "a"}}, "not both"),
        ({"kind": "mqtt", "url": "mqtt://host/s3cret"}, "`topic`"),
        *[
            ({"kind": "mqtt", "url": "mqtt://host", "topic": topic}, "a topic to publish on")
            for topic in ["a/#", "+/a", "$SYS", "a/", "a\nb", "{other}", "{source.__class__}"]
        ],
    ],
)
def test_a_mistake_is_named_without_the_secret(table, cause):
    with pytest.raises(ValidationError) as caught:
        parse({"kind": "webhook"} | table)
    assert cause in first_problem(caught.value)
    assert "s3cret" not in first_problem(caught.value)


def test_settings_load_without_the_protocols_libraries():
    check = "import sys, edgesift.gateway.sources; sys.exit(bool({'av', 'paho', 'PIL'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
