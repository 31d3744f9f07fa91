"""A server that the gateway calls: a webhook, a broker or a camera. Its secrets stay out of every message."""

import re
import ssl
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self
from urllib.parse import quote, unquote

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    SecretStr,
    StrictBool,
    ValidationInfo,
    field_validator,
    model_validator,
)
from yarl import URL

from edgesift.gateway.net.addresses import plain_zone
from edgesift.gateway.net.tls import client_context

HIDDEN = "***"
MAX_TOPIC_LETTERS = 1000

_URL = re.compile(
    r"(?P<scheme>\w+)://(?:(?P<user>[^/?:]*)(?::(?P<password>[^/?]*))?@)?"
    r"(?P<host>\[[^/?@\]]+\]|[^\s/?@:\[\]]+)(?P<port>:\d+)?(?P<rest>[/?].*)?"
)


def _from_config_folder(path: Path, info: ValidationInfo) -> Path:
    folder: Path = (info.context or {}).get("folder", Path())
    return (folder / path.expanduser()).absolute()


ConfigPath = Annotated[Path, AfterValidator(_from_config_folder)]


class Endpoint(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)

    SCHEMES: ClassVar[tuple[str, ...]]

    url: SecretStr
    username: str | None = Field(None, max_length=1000)
    password: SecretStr | None = Field(None, max_length=10_000)
    ca_file: ConfigPath | None = None
    verify_tls: StrictBool = True
    timeout: float = Field(30, gt=0, le=3600, strict=True)

    @field_validator("url")
    @classmethod
    def _check_url(cls, url: SecretStr) -> SecretStr:
        text = url.get_secret_value().strip()
        parts = _URL.fullmatch(text) if text.isprintable() else None
        # With a / or ? in a password, a piece of it would pass for the host or port, which are shown.
        is_ambiguous = parts and "@" in (parts["rest"] or "") and (parts["port"] or parts["user"])
        if not parts or is_ambiguous or "#" in (parts["rest"] or "") or not _has_address(parts):
            raise ValueError(
                f"a URL must look like {cls.SCHEMES[0]}://HOST:PORT/PATH, with an IPv6 address in brackets. "
                "Give a password that holds / or ? as `password`; in a path, write @ as %40 and # as %23"
            )
        if parts["scheme"].lower() not in cls.SCHEMES:
            raise ValueError(f"this URL must start with {' or '.join(f'{s}://' for s in cls.SCHEMES)}")
        return SecretStr(text)

    @model_validator(mode="after")
    def _check_login(self) -> Self:
        if self._parts["user"] is not None and (self.username or self.password):
            raise ValueError("give the login either in `url` or as `username` and `password`, not both")
        if self.password and not self.username:
            raise ValueError("a `password` needs a `username`")
        if (self.ca_file or not self.verify_tls) and not self.uses_tls:
            raise ValueError(f"`ca_file` and `verify_tls` need a URL with TLS: {self.origin.scheme}s://")
        return self

    @property
    def _parts(self) -> re.Match[str]:
        parts = _URL.fullmatch(self.url.get_secret_value())
        assert parts
        return parts

    @property
    def origin(self) -> URL:
        """The scheme, host and port, which are safe to show."""
        return _origin(self._parts)

    @property
    def target(self) -> str:
        """The path and query as typed, since a signed address breaks if it is normalised."""
        return quote(self._parts["rest"] or "", safe="!$%&'()*+,/:;=?@[]")

    @property
    def login(self) -> tuple[str, str] | None:
        if self.username:
            return self.username, self.password.get_secret_value() if self.password else ""
        user, password = self._parts.group("user", "password")
        return None if user is None else (unquote(user), unquote(password or ""))

    @property
    def uses_tls(self) -> bool:
        return self.origin.scheme.endswith("s")

    def tls_context(self) -> ssl.SSLContext:
        context = client_context(self.ca_file, "the ca_file")
        if not self.verify_tls:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        return context

    def shown(self) -> dict[str, Any]:
        """The settings as JSON values, without secrets. A path or query counts as one."""
        url = f"{self.origin}/{HIDDEN}" if self.target.strip("/") else str(self.origin)
        return self.model_dump(mode="json", exclude_none=True) | {"url": url}

    def stored(self) -> dict[str, Any]:
        """The settings as JSON values, secrets included, from which they can be validated again."""
        secrets = {key: value.get_secret_value() for key, value in self if isinstance(value, SecretStr)}
        return self.model_dump(mode="json", exclude_none=True) | secrets


class BrokerEndpoint(Endpoint):
    SCHEMES = ("mqtt", "mqtts")

    @model_validator(mode="after")
    def _check_no_path(self) -> Self:
        if self.target.strip("/"):
            raise ValueError("a broker's URL has no path: give the topic as `topic`")
        return self


def _origin(parts: re.Match[str]) -> URL:
    return URL(f"{parts['scheme']}://{plain_zone(parts['host'])}{parts['port'] or ''}")


def _has_address(parts: re.Match[str]) -> bool:
    try:
        origin = _origin(parts)
        return bool((origin.raw_host or "").encode("idna")) and origin.port != 0
    except ValueError:
        return False
