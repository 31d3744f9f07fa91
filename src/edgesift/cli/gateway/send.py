"""edgesift send"""

from pathlib import Path
from typing import Annotated

import typer

from edgesift.cli import USER_MISTAKE
from edgesift.cli.options import AsJson
from edgesift.cli.output import complain, print_json, printable
from edgesift.cli.predict import FpsOption

GatewayUrl = Annotated[
    str, typer.Argument(metavar="URL", help="Such as http://[::1]:8600.", show_default=False)
]
TokenFile = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="The gateway's token; a local gateway's is found without it."),
]
CaFile = Annotated[
    Path | None, typer.Option(metavar="FILE", help="For https: the gateway's certificate, or its issuer's.")
]


def command(
    url: GatewayUrl,
    paths: Annotated[
        list[Path], typer.Argument(metavar="PATH...", help="Photos and videos, or folders of them.")
    ],
    source: Annotated[str, typer.Option(metavar="NAME", help="The camera's name.")] = "default",
    again: Annotated[
        bool, typer.Option("--again", help="Also forward the files that were sent before.")
    ] = False,
    fps: FpsOption = 1,
    token_file: TokenFile = None,
    ca_file: CaFile = None,
    as_json: AsJson = False,
) -> None:
    """Send photos, and frames of videos, to a gateway, as a camera would."""
    import asyncio

    from edgesift.gateway import Client, GatewayError
    from edgesift.gateway.api.schemas import check_source
    from edgesift.gateway.client.upload import send_files
    from edgesift.gateway.state_dir import find_gateway
    from edgesift.images import image_files, video_files

    check_source(source)
    address, token = find_gateway(url, token_file)
    bad: list[Path] = []

    def report_bad(path: Path, cause: object) -> None:
        bad.append(path)
        complain(f"{path}: {cause}")
        if as_json:
            print_json({"path": str(path), "error": str(cause)})

    def files_under(path: Path) -> list[Path]:
        files = sorted({*image_files([path]), *video_files([path])})
        if not files:
            report_bad(path, "there are no images or videos in this folder")
        return files

    async def send() -> None:
        files = [file for path in paths for file in files_under(path)]
        async with Client(address, token, ca_file) as client:
            async for (path, offset), outcome in send_files(client, files, source, again, fps):
                if isinstance(outcome, GatewayError):
                    report_bad(path, outcome)
                    continue
                if outcome.missed_by:
                    complain(
                        f"{path}: missed by {', '.join(outcome.missed_by)}, whose share of the outbox is full"
                    )
                if as_json:
                    when = {} if offset is None else {"offset": offset}
                    print_json({"path": str(path), **outcome.model_dump(), **when})
                else:
                    cells = [str(path), outcome.label, ", ".join(outcome.forwarded_to) or "-"]
                    cells += [] if offset is None else [f"at {offset:.2f} s"]
                    print("\t".join(map(printable, cells)), flush=True)

    asyncio.run(send())
    if bad:
        raise typer.Exit(USER_MISTAKE)
