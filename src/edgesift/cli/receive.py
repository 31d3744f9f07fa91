"""edgesift receive"""

import csv
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from edgesift.cli.options import AsJson
from edgesift.cli.output import print_json, printable, tell
from edgesift.cli.send import GatewayUrl, TokenFile
from edgesift.errors import EdgesiftError

if TYPE_CHECKING:
    from edgesift.gateway import Delivery


def command(
    url: GatewayUrl,
    want: Annotated[list[str], typer.Option(metavar="A,B", help="The classes to receive.")],
    into: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the frames.")],
    speed: Annotated[Literal["fast", "medium", "slow"], typer.Option(help="The exit that decides.")] = "slow",
    recall: Annotated[float | None, typer.Option(hidden=True)] = None,
    name: Annotated[
        str | None, typer.Option(help="The subscription's name; by default made from this machine and DIR.")
    ] = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Change the subscription if it asks for something else.")
    ] = False,
    once: Annotated[
        bool, typer.Option("--once", help="Take the frames that are waiting, then stop.")
    ] = False,
    token_file: TokenFile = None,
    as_json: AsJson = False,
) -> None:
    """Subscribe to some classes and save their frames."""
    from edgesift.files import check_writable
    from edgesift.gateway import Client, GatewayError
    from edgesift.gateway.receiver import Receiver, default_name
    from edgesift.gateway.signals import run_until_stopped
    from edgesift.gateway.state import find_gateway, make_folder

    if recall is not None:
        raise EdgesiftError(
            "the gateway cannot keep a recall: leave --recall out and use --speed fast, medium or slow"
        )
    classes = _class_names(want)
    address, token = find_gateway(url, token_file)
    if into.exists() and not into.is_dir():
        raise EdgesiftError(f"cannot save frames in {into}: it is not a folder")
    make_folder(into)
    check_writable(into / "frame.jpg")

    def show(frame: "Delivery", path: Path) -> None:
        if as_json:
            print_json({"path": str(path), **frame.model_dump(mode="json")})
        else:
            print(printable(str(path)), flush=True)

    async def receive(name: str) -> None:
        async with Client(address, token) as client:
            try:
                status = await client.subscribe(name, classes, speed, replace=replace)
            except GatewayError as error:
                if error.status == 409:
                    raise EdgesiftError(
                        f"{error}: add --replace to change it, or choose another --name"
                    ) from None
                raise
            tell(f"subscribed as {name} to {', '.join(classes)}, top-1 at {speed}; {status.backlog} waiting")
            await Receiver(client, name, into, on_saved=show, on_trouble=tell).run(once)

    run_until_stopped(receive(default_name(into) if name is None else name))


def _class_names(lists: list[str]) -> list[str]:
    """Read as CSV, so that a name with a comma can be given in double quotes."""
    rows = csv.reader((line for text in lists for line in text.splitlines()), skipinitialspace=True)
    names = [name.strip() for row in rows for name in row if name.strip()]
    if not names:
        raise EdgesiftError("--want needs at least one class")
    return names
