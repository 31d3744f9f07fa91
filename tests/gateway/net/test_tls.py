import functools
import ssl
import subprocess

import pytest

from edgesift.gateway import Client, GatewayError, serving
from edgesift.gateway.api.destinations import WebhookDestination
from tests.gateway.peers import certificate
from tests.gateway.support import classifier, in_loop

EC = "-newkey ec -pkeyopt ec_paramgen_curve:P-256"


def openssl(folder, command):
    subprocess.run(["openssl", *command.split()], cwd=folder, check=True, capture_output=True)


def self_signed(folder, key):
    openssl(folder, f"req -x509 {key} -nodes -subj /CN=g -addext subjectAltName=IP:::1 -keyout key -out cert")


@in_loop
async def test_a_reload_serves_a_certificate_with_another_kind_of_key(tmp_path):
    certificate()  # Skips without openssl.
    self_signed(tmp_path, EC)
    tls = {"tls_cert": tmp_path / "cert", "tls_key": tmp_path / "key"}
    async with serving(classifier(), "[::1]:0", tmp_path / "state", **tls) as gateway:
        for key in "-newkey rsa:2048", EC:
            self_signed(tmp_path, key)
            await gateway.reload()
            async with Client(gateway.url, gateway.token, tmp_path / "cert") as client:
                assert await client.tokens() == []


@in_loop
async def test_an_ordinary_private_authority_passes_where_python_is_strict(tmp_path, monkeypatch):
    def as_in_python_3_13(create, **options):
        context = create(**options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    other = certificate().path
    monkeypatch.setattr(
        ssl, "create_default_context", functools.partial(as_in_python_3_13, ssl.create_default_context)
    )
    (tmp_path / "names").write_text("subjectAltName=IP:::1")
    openssl(tmp_path, f"req -x509 {EC} -nodes -subj /CN=authority -keyout ca.key -out ca")
    openssl(tmp_path, f"req {EC} -nodes -subj /CN=gateway -keyout key -out request")
    openssl(tmp_path, "x509 -req -in request -CA ca -CAkey ca.key -CAcreateserial -extfile names -out cert")
    tls = {"tls_cert": tmp_path / "cert", "tls_key": tmp_path / "key"}
    async with serving(classifier(), "[::1]:0", tmp_path / "state", **tls) as gateway:
        async with Client(gateway.url, gateway.token, tmp_path / "ca") as client:
            assert await client.tokens() == []
        async with Client(gateway.url, gateway.token, other) as client:
            with pytest.raises(GatewayError, match="--ca-file must hold its issuer"):
                await client.tokens()
    pushing = WebhookDestination(url=gateway.url, ca_file=tmp_path / "ca").tls_context()
    assert not pushing.verify_flags & ssl.VERIFY_X509_STRICT
