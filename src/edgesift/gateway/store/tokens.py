"""The table of tokens, which holds only their hashes."""

from pydantic import ValidationError

from edgesift.gateway.api.schemas import Principal
from edgesift.gateway.store.damage import DamageError
from edgesift.gateway.store.database import Database


class TokenTable:
    def __init__(self, database: Database) -> None:
        self._execute = database.execute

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
