"""edgesift token"""

from typing import Annotated, Literal

import typer

from edgesift.cli.gateway.send import CaFile, GatewayUrl, TokenFile
from edgesift.cli.output import print_table, tell
from edgesift.errors import EdgesiftError


def command(
    url: GatewayUrl,
    add: Annotated[str | None, typer.Option(metavar="NAME", help="Make a token and print it, once.")] = None,
    role: Annotated[
        Literal["sender", "subscriber", "admin"] | None, typer.Option(help="What the new token may do.")
    ] = None,
    revoke: Annotated[str | None, typer.Option(metavar="NAME", help="End a token at once.")] = None,
    token_file: TokenFile = None,
    ca_file: CaFile = None,
) -> None:
    """List, add or revoke the tokens of a running gateway."""
    import asyncio

    from edgesift.gateway import Client
    from edgesift.gateway.state_dir import find_gateway

    if (add is None) != (role is None):
        raise EdgesiftError("--add and --role go together")

    async def call() -> None:
        async with Client(*find_gateway(url, token_file), ca_file) as client:
            if revoke is not None:
                await client.revoke_token(revoke)
                tell(f"revoked {revoke}")
            if add is not None and role:
                print(await client.add_token(add, role))
            if add is None and revoke is None:
                print_table(("name", "role"), [(each.name, each.role) for each in await client.tokens()], 2)

    asyncio.run(call())
