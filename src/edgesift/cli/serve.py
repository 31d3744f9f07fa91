"""edgesift serve"""

from pathlib import Path
from typing import Annotated

import typer

from edgesift.cli.options import ModelPath
from edgesift.cli.output import tell


def command(
    model: ModelPath,
    listen: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="By default [::1]:8600. Port 0 takes a free one.")
    ] = None,
    state: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The folder for the token and the waiting frames.")
    ] = None,
    config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="These settings as TOML; flags win over it.")
    ] = None,
    allow_plain_http: Annotated[
        bool, typer.Option("--allow-plain-http", help="Serve other machines, without encryption.")
    ] = False,
) -> None:
    """Run the gateway: classify each frame and keep it for those who want it."""
    import asyncio

    from edgesift.gateway import serving
    from edgesift.gateway.settings import Settings, read_settings
    from edgesift.gateway.signals import run_until_stopped
    from edgesift.gateway.state import TOKEN
    from edgesift.runtime import load

    settings = read_settings(config) if config else Settings()
    folder = (state or settings.state).expanduser()
    classifier = load(model)

    async def serve() -> None:
        async with serving(
            classifier,
            settings.listen if listen is None else listen,
            folder,
            allow_plain_http=allow_plain_http or settings.allow_plain_http,
        ) as gateway:
            tell(f"the token is in {folder / TOKEN}")
            print(f"listening on {gateway.listening}", flush=True)
            await asyncio.Event().wait()

    run_until_stopped(serve())
