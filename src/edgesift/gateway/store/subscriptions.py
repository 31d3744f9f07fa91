"""The table of subscriptions."""

import json
from dataclasses import replace

from pydantic import TypeAdapter

from edgesift.gateway.api.destinations import Destination
from edgesift.gateway.api.schemas import Rule
from edgesift.gateway.pipeline.types import Subscription
from edgesift.gateway.store.damage import DamageError
from edgesift.gateway.store.database import Database


class SubscriptionTable:
    def __init__(self, database: Database) -> None:
        self._execute = database.execute

    def load(self) -> list[Subscription]:
        read_destination = TypeAdapter[Destination](Destination).validate_json
        if self._execute(
            "SELECT 1 FROM subscriptions WHERE NOT (json_valid(rule) AND json_valid(coalesce(deliver, '0')))"
        ).fetchone():
            raise DamageError("a subscription cannot be read")
        rows = self._execute("SELECT key, name, rule, deliver, owner, declared FROM subscriptions")
        return [
            Subscription(
                key,
                name,
                Rule.model_validate_json(rule),
                read_destination(deliver) if deliver else None,
                owner,
                bool(declared),
            )
            for key, name, rule, deliver, owner, declared in rows
        ]

    def put(self, subscription: Subscription) -> Subscription:
        """The subscription with a new key in place of 0. One that changes keeps its key and backlog."""
        (key,) = self._execute(
            "INSERT INTO subscriptions (name, rule, deliver, owner, declared, firm, key)"
            " VALUES (?, ?, ?, ?, ?, ?, nullif(?, 0))"
            " ON CONFLICT DO UPDATE SET (rule, deliver, owner, declared, firm) = (?2, ?3, ?4, ?5, ?6)"
            " RETURNING key",
            (
                subscription.name,
                subscription.rule.model_dump_json(exclude_none=True),
                json.dumps(subscription.deliver.stored()) if subscription.deliver else None,
                subscription.owner,
                subscription.declared,
                not subscription.rule.keep_newest,
                subscription.key,
            ),
        ).fetchone()
        return replace(subscription, key=key)

    def delete(self, subscription: Subscription) -> None:
        self._execute("DELETE FROM deliveries WHERE subscription = ?", (subscription.key,))
        self._execute("DELETE FROM subscriptions WHERE key = ?", (subscription.key,))
