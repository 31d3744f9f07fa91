"""Reading deliveries from their rows."""

from collections.abc import Sequence

from edgesift.gateway.api.schemas import Delivery

_FIELDS = (
    *("id", "label", "confidence", "exit", "unfamiliar", "matched"),
    *("source", "original_path", "received", "captured", "size", "reduced"),
)
# A left join, so that a delivery whose frame is gone fails, and is not passed over.
DELIVERIES = (
    f"SELECT subscription, frame, {', '.join(_FIELDS)} FROM deliveries LEFT JOIN frames ON key = frame"
)


def delivery_of(row: Sequence[object]) -> Delivery:
    fields = dict(zip(_FIELDS, row[2:], strict=True))
    return Delivery.model_validate(fields | {"audit": fields["matched"] is None})
