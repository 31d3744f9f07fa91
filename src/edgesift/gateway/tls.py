"""Certificates, for the gateway and for its clients."""

import ssl
from pathlib import Path
from typing import NoReturn

from edgesift.errors import EdgesiftError


class Certificate:
    """The gateway's own. Without a key file, the key is in the certificate's file."""

    def __init__(self, chain: Path, key: Path | None) -> None:
        self._chain, self._key = chain, key
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.load()

    def load(self) -> None:
        """Read the files again, for the connections to come."""
        try:
            # A spare context first, since a failure halfway would leave the real one without a key.
            for context in ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), self.context:
                context.load_cert_chain(self._chain, self._key, self._refuse_password)
        except OSError as error:
            files = f"{self._chain} and {self._key}" if self._key else self._chain
            is_content = isinstance(error, ssl.SSLError)
            cause = "it takes a certificate and its own key, in PEM" if is_content else error.strerror
            raise EdgesiftError(f"cannot use {files} for TLS: {cause}") from None

    def _refuse_password(self) -> NoReturn:
        raise EdgesiftError(f"the key in {self._key or self._chain} has a password: give one without")


def trusting(ca_file: Path) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        cause = "it holds no certificate in PEM" if isinstance(error, ssl.SSLError) else error.strerror
        raise EdgesiftError(f"cannot use the CA file {ca_file}: {cause}") from None
