"""Certificates, for the gateway and for its clients."""

import ssl
from pathlib import Path
from typing import NoReturn

from edgesift.errors import EdgesiftError


class Certificate:
    """The gateway's own. Without a key file, the key is in the certificate's file."""

    def __init__(self, chain: Path, key: Path | None) -> None:
        self._chain, self._key = chain, key
        self.context = self._current = self._read()
        # A context keeps one certificate for each kind of key, so a reload needs a new one.
        self.context.sni_callback = lambda connection, _, __: setattr(connection, "context", self._current)

    def load(self) -> None:
        """Read the files again, for the connections to come."""
        self._current = self._read()

    def _read(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        try:
            context.load_cert_chain(self._chain, self._key, self._refuse_password)
        except OSError as error:
            files = f"{self._chain} and {self._key}" if self._key else self._chain
            is_content = isinstance(error, ssl.SSLError)
            cause = "it takes a certificate and its own key, in PEM" if is_content else error.strerror
            raise EdgesiftError(f"cannot use {files} for TLS: {cause}") from None
        return context

    def _refuse_password(self) -> NoReturn:
        raise EdgesiftError(f"the key in {self._key or self._chain} has a password: give one without")


class CaFileError(EdgesiftError, OSError):
    """An OSError too, so that it counts as a failure to connect."""


def client_context(ca_file: Path | None, setting: str) -> ssl.SSLContext:
    """With a `ca_file`, only the issuers in it are trusted. `setting` names it in an error."""
    try:
        context = ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        cause = "it holds no certificate in PEM" if isinstance(error, ssl.SSLError) else error.strerror
        raise CaFileError(f"cannot use {setting} {str(ca_file)!r}: {cause}") from None
    # Python 3.13 turns this on, and then refuses a private authority as `openssl req -x509` makes it.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context
