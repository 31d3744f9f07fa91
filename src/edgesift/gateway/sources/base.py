"""The interface of a source, and the settings that all sources share."""

from typing import TYPE_CHECKING, Annotated, Protocol

from pydantic import AfterValidator, BaseModel, ConfigDict

from edgesift.gateway.api.schemas import check_source
from edgesift.gateway.pipeline.inputs import Region

if TYPE_CHECKING:
    from edgesift.gateway.sources.ingest import Ingest


class CommonSourceSettings(BaseModel):
    """What every `[[sources]]` table has. A subclass adds its `kind` and its own keys.

    When read from a file, the validation context holds the file's `folder`, where relative paths start.
    """

    model_config = ConfigDict(extra="forbid", frozen=True)

    name: Annotated[str, AfterValidator(check_source)]
    region: Region | None = None


class Source(Protocol):
    async def run(self, ingest: "Ingest") -> None:
        """Connect, and feed frames until cancelled. If it raises, it runs again after a pause.

        An EdgesiftError's message is logged and shown, so it must hold no secret.
        """
