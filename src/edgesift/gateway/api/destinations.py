"""Where a subscription's frames are pushed, and the subscription that carries this `deliver` field."""

import re
from typing import Annotated, Any, Literal, Self, TypeAlias

from pydantic import AfterValidator, Field, SecretStr, StrictBool, field_validator, model_validator

from edgesift.gateway.api.schemas import Rule, check_name
from edgesift.gateway.net.remote import MAX_TOPIC_LETTERS, BrokerEndpoint, Endpoint

SLOWEST_BYTES_PER_SECOND = 4000
TOPIC_FIELDS = re.compile(r"\{(subscription|source|class)\}")


class _Destination(Endpoint):
    def seconds_for(self, size: int) -> float:
        """How long a delivery may take. A fixed time would never let a large photo over a thin link."""
        return self.timeout + size / SLOWEST_BYTES_PER_SECOND


class WebhookDestination(_Destination):
    SCHEMES = ("http", "https")

    kind: Literal["webhook"] = "webhook"
    headers: dict[str, SecretStr] = Field({}, max_length=32)

    @field_validator("headers")
    @classmethod
    def _check_headers(cls, headers: dict[str, SecretStr]) -> dict[str, SecretStr]:
        for name, value in headers.items():
            if not (
                re.fullmatch(r"[A-Za-z0-9_-]+", name) and re.fullmatch(r"[ -~]*", value.get_secret_value())
            ):
                raise ValueError("a header needs a name of letters, digits and '-', and one line of ASCII")
            if name.lower().startswith(("content-", "transfer-", "edgesift-")):
                raise ValueError(f"the gateway sets {name} itself")
        return headers

    @model_validator(mode="after")
    def _check_authorization(self) -> Self:
        if self.login and "authorization" in map(str.lower, self.headers):
            raise ValueError("give either a login or an Authorization header, not both")
        return self

    def stored(self) -> dict[str, Any]:
        headers = {name: value.get_secret_value() for name, value in self.headers.items()}
        return super().stored() | {"headers": headers}


class MqttDestination(_Destination, BrokerEndpoint):
    kind: Literal["mqtt"] = "mqtt"
    topic: str = Field("edgesift/{subscription}", min_length=1, max_length=MAX_TOPIC_LETTERS)
    need_listener: StrictBool = True
    discovery_prefix: str = Field(
        "homeassistant", pattern=r"^([\w-]+(/[\w-]+)*)?$", max_length=MAX_TOPIC_LETTERS
    )
    """Under which a state is announced to Home Assistant. If empty, it is not."""

    @field_validator("topic")
    @classmethod
    def _check_topic(cls, topic: str) -> str:
        if not topic.isprintable() or re.search(r"[#+{}]|^\$|/$", TOPIC_FIELDS.sub("x", topic)):
            raise ValueError(
                "a topic to publish on is printable text with no + or #, no $ first, no / last, "
                "and braces only in {subscription}, {source} and {class}"
            )
        return topic


Destination: TypeAlias = Annotated[WebhookDestination | MqttDestination, Field(discriminator="kind")]


class SubscriptionSpec(Rule, frozen=True):
    """A whole subscription, as a request or the config file gives it."""

    deliver: Destination | None = None
    owner: Annotated[str, AfterValidator(lambda name: check_name(name, "token"))] | None = None

    @model_validator(mode="after")
    def _check_state_topic(self) -> Self:
        if self.state and isinstance(self.deliver, MqttDestination) and "{class}" in self.deliver.topic:
            raise ValueError("a state stays on one topic, so that cannot hold {class}")
        return self

    def as_rule(self) -> Rule:
        return Rule.model_validate(self.model_dump(exclude={"deliver", "owner"}))
