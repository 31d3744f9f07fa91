"""Who may call the gateway. Only a hash of each token is kept, but for the one in the state folder."""

import hashlib
import secrets

from edgesift.gateway.api.errors import GatewayError
from edgesift.gateway.api.limits import MAX_TOKENS
from edgesift.gateway.api.schemas import Holder, NewToken, Role, check_name
from edgesift.gateway.store.group_commit import Committer
from edgesift.gateway.store.subscriptions import Registry

LOCAL_ADMIN = Holder(name="", role="admin")


class Tokens:
    def __init__(self, registry: Registry, committer: Committer, local_token: str) -> None:
        self._registry, self._committer = registry, committer
        self._holders: dict[bytes, Holder] = {}
        self.replace_local(local_token)

    async def start(self) -> None:
        self._holders = await self._committer.run(self._registry.tokens)

    def store_again(self) -> None:
        """For the committer, after damage that may have taken their rows."""
        for digest, holder in list(self._holders.items()):
            self._registry.add_token(digest, holder)

    def replace_local(self, token: str) -> None:
        self._local = _digest(token)

    def holder_of(self, token: str) -> Holder | None:
        # The time that comparing hashes takes tells nothing of the token.
        digest = _digest(token)
        return LOCAL_ADMIN if digest == self._local else self._holders.get(digest)

    def holders(self) -> list[Holder]:
        return sorted(self._holders.values(), key=lambda holder: holder.name)

    async def add(self, name: str, role: Role) -> NewToken:
        holder, token = Holder(name=check_name(name, "token"), role=role), secrets.token_hex(32)
        if len(self._holders) >= MAX_TOKENS:
            raise GatewayError(f"the gateway has its limit of {MAX_TOKENS} tokens: revoke one")
        if not await self._committer.run(self._registry.add_token, _digest(token), holder):
            raise GatewayError(f"there is a token named {name!r} already: revoke it first", 409)
        self._holders[_digest(token)] = holder
        return NewToken(name=name, role=role, token=token)

    async def revoke(self, name: str) -> None:
        if not await self._committer.run(self._registry.revoke_token, check_name(name, "token")):
            raise GatewayError(f"there is no token named {name!r}", 404)
        self._holders = {digest: holder for digest, holder in self._holders.items() if holder.name != name}


def _digest(token: str) -> bytes:
    """A token is too long to guess, so its hash need not be slow."""
    return hashlib.sha256(token.encode(errors="replace")).digest()
