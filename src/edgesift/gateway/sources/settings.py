"""The `[[sources]]` tables of the gateway's TOML file."""

import re
from typing import Annotated, Literal, TypeAlias

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StrictBool, field_validator

from edgesift.gateway.api.schemas import check_source
from edgesift.gateway.net.remote import MAX_TOPIC_LETTERS, BrokerEndpoint, ConfigPath, Endpoint
from edgesift.gateway.pipeline.inputs import Region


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
    fps: float = Field(1, ge=0.0001, le=120, strict=True)

    @property
    def is_rtsp(self) -> bool:
        return self.origin.scheme.startswith("rtsp")


class FolderSettings(CommonSourceSettings):
    kind: Literal["folder"] = "folder"
    path: ConfigPath
    settle: float = Field(1, gt=0, le=3600, strict=True)
    delete: StrictBool = False


SourceSettings: TypeAlias = Annotated[
    MqttSettings | CameraSettings | FolderSettings, Field(discriminator="kind")
]
