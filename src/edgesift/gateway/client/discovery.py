"""Finding the token for a gateway's URL."""

from pathlib import Path

from edgesift.errors import EdgesiftError
from edgesift.gateway.net.addresses import local_urls, parse_url
from edgesift.gateway.state_dir import TOKEN, default_state, read_token, recorded_address


def find_gateway(url: str, token_file: Path | None) -> tuple[str, str]:
    """The URL to call and the token to show there. The local token goes only to its recorded address."""
    asked = parse_url(url)
    if token_file:
        return str(asked), read_token(token_file)
    folder = default_state()
    recorded = recorded_address(folder)
    if not recorded:
        raise EdgesiftError(
            f"no gateway has run from {folder}: give --token-file, the 'token' in its state folder"
        )
    for local in local_urls(recorded):
        # "localhost" names two addresses, and someone else may be listening on the other.
        is_localhost = asked.host == "localhost" and local.host in ("::1", "127.0.0.1")
        if (asked.scheme, asked.port) == (local.scheme, local.port) and (
            is_localhost or asked.host == local.host
        ):
            return str(asked.with_host(local.host or "")), read_token(folder / TOKEN)
    raise EdgesiftError(f"the local token is for {recorded}, not {asked}: give --token-file")
