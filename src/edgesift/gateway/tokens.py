"""Who may call the gateway. Only a hash of each token is kept, but for the one in the state folder."""

import hashlib
import secrets

from edgesift.gateway.api.errors import GatewayError
from edgesift.gateway.api.limits import MAX_TOKENS
from edgesift.gateway.api.schemas import NewToken, Principal, Role, check_name
from edgesift.gateway.store.group_commit import Committer
from edgesift.gateway.store.tables import TokenTable

LOCAL_ADMIN = Principal(name="", role="admin")


class Tokens:
    def __init__(self, table: TokenTable, committer: Committer, local_token: str) -> None:
        self._table, self._committer = table, committer
        self._principals: dict[bytes, Principal] = {}
        self.replace_local(local_token)

    async def start(self) -> None:
        self._principals = await self._committer.run(self._table.load)

    def store_again(self) -> None:
        """For the committer, after damage that may have taken their rows."""
        for digest, principal in list(self._principals.items()):
            self._table.add(digest, principal)

    def replace_local(self, token: str) -> None:
        self._local = _digest(token)

    def principal_of(self, token: str) -> Principal | None:
        # The time that comparing hashes takes tells nothing of the token.
        digest = _digest(token)
        return LOCAL_ADMIN if digest == self._local else self._principals.get(digest)

    def principals(self) -> list[Principal]:
        return sorted(self._principals.values(), key=lambda principal: principal.name)

    async def add(self, name: str, role: Role) -> NewToken:
        principal, token = Principal(name=check_name(name, "token"), role=role), secrets.token_hex(32)
        if len(self._principals) >= MAX_TOKENS:
            raise GatewayError(f"the gateway has its limit of {MAX_TOKENS} tokens: revoke one")
        if not await self._committer.run(self._table.add, _digest(token), principal):
            raise GatewayError(f"there is a token named {name!r} already: revoke it first", 409)
        self._principals[_digest(token)] = principal
        return NewToken(name=name, role=role, token=token)

    async def revoke(self, name: str) -> None:
        if not await self._committer.run(self._table.delete, check_name(name, "token")):
            raise GatewayError(f"there is no token named {name!r}", 404)
        self._principals = {
            digest: principal for digest, principal in self._principals.items() if principal.name != name
        }


def _digest(token: str) -> bytes:
    """A token is too long to guess, so its hash need not be slow."""
    return hashlib.sha256(token.encode(errors="replace")).digest()
