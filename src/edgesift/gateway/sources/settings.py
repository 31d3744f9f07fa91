"""The `[[sources]]` tables of the gateway's TOML file."""

import re
from typing import Annotated, Literal, Self, TypeAlias

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    SecretStr,
    StrictBool,
    field_validator,
    model_validator,
)

from edgesift.gateway.api.schemas import check_source
from edgesift.gateway.net.remote import MAX_TOPIC_LETTERS, BrokerEndpoint, ConfigPath, Endpoint
from edgesift.gateway.pipeline.inputs import Region

Rate = Annotated[float, Field(ge=0.0001, le=120, strict=True)]


class CommonSourceSettings(BaseModel):
    """What every `[[sources]]` table has. A subclass adds its `kind` and its own keys.

    When read from a file, the validation context holds the file's `folder`, where relative paths start.
    """

    model_config = ConfigDict(extra="forbid", frozen=True)

    name: Annotated[str, AfterValidator(check_source)]
    region: Region | None = None


class MqttSettings(CommonSourceSettings, BrokerEndpoint):
    kind: Literal["mqtt"] = "mqtt"
    topic: str = Field(min_length=1, max_length=MAX_TOPIC_LETTERS)
    client_id: str | None = Field(None, pattern=r"^[!-~]{1,128}$")

    @field_validator("topic")
    @classmethod
    def _check_topic(cls, topic: str) -> str:
        if not topic.isprintable() or re.search(r"[^/][+#]|\+[^/]|#.", topic):
            raise ValueError("a topic is printable text, in which + fills a whole level and # the last one")
        return topic


class CameraSettings(CommonSourceSettings, Endpoint):
    SCHEMES = ("rtsp", "rtsps", "http", "https")

    kind: Literal["camera"] = "camera"
    fps: Rate = 1
    skip_still: StrictBool = True
    forward_url: SecretStr | None = None
    hardware: str | None = Field(None, pattern=r"^\w{1,20}$")

    @field_validator("forward_url")
    @classmethod
    def _check_forward_url(cls, url: SecretStr | None) -> SecretStr | None:
        return url and cls._check_url(url)

    @model_validator(mode="after")
    def _check_video_keys(self) -> Self:
        if self.hardware and not self.is_rtsp:
            raise ValueError("`hardware` decodes video, so it needs an RTSP `url`")
        if self.large_stream and not (self.is_rtsp and self.large_stream.is_rtsp):
            raise ValueError("with a `forward_url`, both it and `url` must be RTSP")
        return self

    @property
    def is_rtsp(self) -> bool:
        return self.origin.scheme.startswith("rtsp")

    @property
    def large_stream(self) -> Self | None:
        """The same camera at its `forward_url`."""
        return (
            self.model_copy(update={"url": self.forward_url, "forward_url": None})
            if self.forward_url
            else None
        )


class VideoSettings(CommonSourceSettings):
    kind: Literal["video"] = "video"
    path: ConfigPath
    fps: Rate = 1


class FolderSettings(CommonSourceSettings):
    kind: Literal["folder"] = "folder"
    path: ConfigPath
    settle: float = Field(1, gt=0, le=3600, strict=True)
    delete: StrictBool = False


SourceSettings: TypeAlias = Annotated[
    MqttSettings | CameraSettings | VideoSettings | FolderSettings, Field(discriminator="kind")
]
