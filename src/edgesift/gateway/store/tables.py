"""The tables of subscriptions and of tokens."""

import json
from dataclasses import replace

from pydantic import TypeAdapter, ValidationError

from edgesift.gateway.api.destinations import Destination
from edgesift.gateway.api.limits import SCENES_REMEMBERED
from edgesift.gateway.api.schemas import Principal, Rule
from edgesift.gateway.pipeline.types import Subscription
from edgesift.gateway.store.damage import DamageError
from edgesift.gateway.store.database import Table


class SubscriptionTable(Table):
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


class StateTable(Table):
    """The last state that each subscription was sent of each source, so that a restart repeats none."""

    def load(self) -> list[tuple[int, str, str]]:
        return self._execute("SELECT subscription, source, state FROM states ORDER BY number").fetchall()

    def put(self, key: int, source: str, state: str) -> None:
        query = "REPLACE INTO states (subscription, source, state) VALUES (?, ?, ?)"
        number = self._execute(query, (key, source, state)).lastrowid
        self._execute("DELETE FROM states WHERE number <= ? - ?", (number, SCENES_REMEMBERED))

    def forget(self, key: int) -> None:
        self._execute("DELETE FROM states WHERE subscription = ?", (key,))


class TokenTable(Table):
    """It holds only their hashes."""

    def load(self) -> dict[bytes, Principal]:
        rows = self._execute("SELECT digest, name, role FROM tokens")
        try:
            return {digest: Principal(name=name, role=role) for digest, name, role in rows}
        except ValidationError:
            raise DamageError("a token cannot be read") from None

    def add(self, digest: bytes, principal: Principal) -> bool:
        """False if the name is taken."""
        query = "INSERT OR IGNORE INTO tokens (digest, name, role) VALUES (?, ?, ?)"
        return bool(self._execute(query, (digest, principal.name, principal.role)).rowcount)

    def delete(self, name: str) -> bool:
        return bool(self._execute("DELETE FROM tokens WHERE name = ?", (name,)).rowcount)
