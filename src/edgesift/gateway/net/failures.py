"""Why a connection failed, in a few words. An error's own text may hold a whole URL, with its secrets."""

import os
import socket
import ssl

import aiohttp

from edgesift.gateway.net.tls import CaFileError

_UNKNOWN_ISSUER = 2, 18, 19, 20, 21
"""OpenSSL's codes for an issuer that cannot be found and for a certificate that signed itself."""


def cause(error: Exception, ca_setting: str = "ca_file") -> str:
    match error:
        case aiohttp.ClientConnectorCertificateError():
            return cause(error.certificate_error, ca_setting)
        case aiohttp.ClientConnectorError():
            return cause(error.os_error)
        case aiohttp.ClientResponseError():
            return "it does not answer in HTTP"
        case CaFileError():
            return str(error)
        case ssl.SSLCertVerificationError():
            advice = f": {ca_setting} must hold its issuer" if error.verify_code in _UNKNOWN_ISSUER else ""
            return f"its certificate is not trusted ({error.verify_message}){advice}"
        case ssl.SSLError():
            return f"TLS failed ({error.reason})"
        case socket.gaierror():
            return str(error.strerror)
        case TimeoutError():
            return "it timed out"
        case OSError():
            return os.strerror(error.errno) if error.errno else "the connection failed"
    return "it hung up"
