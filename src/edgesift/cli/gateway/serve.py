"""edgesift serve"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from edgesift.cli.output import printable, tell
from edgesift.errors import EdgesiftError, listed

if TYPE_CHECKING:
    from edgesift.gateway.settings import Settings


def command(
    model: Annotated[
        Path | None,
        typer.Argument(
            metavar="[MODEL]",
            help="A .sift file, unless the config file names the models.",
            show_default=False,
        ),
    ] = None,
    listen: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="By default [::1]:8600. Port 0 takes a free one.")
    ] = None,
    state: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The folder for the token and the waiting frames.")
    ] = None,
    config: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Settings, sources and subscriptions as TOML; flags win over it."),
    ] = None,
    tls_cert: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Serve HTTPS with this PEM certificate.")
    ] = None,
    tls_key: Annotated[Path | None, typer.Option(metavar="FILE", help="The certificate's key.")] = None,
    allow_plain_http: Annotated[
        bool, typer.Option("--allow-plain-http", help="Serve other machines, without encryption.")
    ] = False,
    check: Annotated[
        bool,
        typer.Option(
            "--check", help="Only try the settings, each source and each delivery, and say what is wrong."
        ),
    ] = False,
) -> None:
    """Run the gateway: classify each frame and keep it for those who want it."""
    import asyncio
    from contextlib import suppress

    from edgesift.gateway import GatewayError, daemon, serving
    from edgesift.gateway.settings import Settings, read_settings
    from edgesift.gateway.state_dir import TOKEN

    settings = dict(read_settings(config) if config else Settings())
    flags = {"listen": listen, "state": state, "tls_cert": tls_cert, "tls_key": tls_key}
    settings |= {name: value for name, value in flags.items() if value is not None}
    settings["allow_plain_http"] |= allow_plain_http

    if check:
        asyncio.run(_check(model, Settings(**settings)))
        return

    async def serve() -> None:
        hung_up = asyncio.Event()
        daemon.on_signal("SIGHUP", hung_up.set)
        async with serving(model, **settings) as gateway:
            daemon.release_memory()
            tell(f"the token is in {settings['state'] / TOKEN}")
            print(f"listening on {gateway.listening}", flush=True)
            while await hung_up.wait():
                hung_up.clear()
                # The gateway has logged the refusal.
                with suppress(GatewayError):
                    await gateway.reload()

    daemon.set_limits()
    with daemon.logging_to(tell):
        daemon.run_until_stopped(serve(), daemon.new_loop)


async def _check(model: Path | None, settings: "Settings") -> None:
    from edgesift.gateway.check import check

    faulty = []
    async for subject, is_sound, remark in check(model, settings):
        print(printable(f"{'ok' if is_sound else 'WRONG':6}{subject}{remark and ': '}{remark}"), flush=True)
        faulty += [] if is_sound else [subject]
    if faulty:
        raise EdgesiftError(f"the check failed for {listed(faulty)}")
