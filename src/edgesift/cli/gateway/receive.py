"""edgesift receive"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from edgesift.cli.gateway.send import CaFile, GatewayUrl, TokenFile
from edgesift.cli.options import AsJson, split_names
from edgesift.cli.output import print_json, printable, tell
from edgesift.cli.rule import Except, HoldBack, HoldBackRecall, Pooled, Recall, Want, rule_fields
from edgesift.errors import EdgesiftError

if TYPE_CHECKING:
    from edgesift.gateway import Delivery, SubscriptionStatus


_RULE_OPTIONS = ("model", "speed", "budget_us", "state", "state_frames", "context_seconds", "audit")
_THROTTLE_OPTIONS = ("quiet_seconds", "skip_unchanged", "bytes_per_hour", "reduce_to", "crop", "keep_newest")


def command(
    context: typer.Context,
    url: GatewayUrl,
    into: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the frames.")],
    want: Want = None,
    excepted: Except = None,
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help="Which of the gateway's models to ask.")
    ] = None,
    sources: Annotated[list[str] | None, typer.Option(metavar="A,B", help="Only these cameras.")] = None,
    recall: Recall = None,
    pooled: Pooled = False,
    hold_back: HoldBack = None,
    hold_back_recall: HoldBackRecall = None,
    speed: Annotated[
        Literal["auto", "fast", "medium", "slow"] | None,
        typer.Option(help="In place of a recall, go by the top class at this exit."),
    ] = None,
    budget_us: Annotated[
        float | None, typer.Option(help="The same, at the deepest exit that takes no longer than this.")
    ] = None,
    state: Annotated[
        bool, typer.Option("--state", help="Get a frame only when a source's steady class changes.")
    ] = False,
    state_frames: Annotated[
        int | None, typer.Option(metavar="N", help="The frames for which it must hold; by default 4.")
    ] = None,
    context_seconds: Annotated[
        float | None,
        typer.Option(help="Also get the frames captured this long before and after a wanted one."),
    ] = None,
    audit: Annotated[float | None, typer.Option(help="Also get this share of the dropped frames.")] = None,
    quiet_seconds: Annotated[
        float | None, typer.Option(help="After a frame, skip its source and class for this long.")
    ] = None,
    skip_unchanged: Annotated[
        bool, typer.Option("--skip-unchanged", help="Skip a frame that looks like the last one.")
    ] = False,
    bytes_per_hour: Annotated[int | None, typer.Option(help="Skip frames beyond this.")] = None,
    reduce_to: Annotated[
        int | None, typer.Option(metavar="PX", help="Take copies of this longer side.")
    ] = None,
    crop: Annotated[
        bool, typer.Option("--crop", help="Take just the part of the frame that holds the subject.")
    ] = False,
    keep_newest: Annotated[
        int | None, typer.Option(metavar="N", help="Let the gateway drop all but the newest that wait.")
    ] = None,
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
    ca_file: CaFile = None,
    as_json: AsJson = False,
) -> None:
    """Subscribe to some classes and save their frames."""
    from edgesift.files import check_writable
    from edgesift.gateway import Client, GatewayError
    from edgesift.gateway.client.download import Receiver, default_name
    from edgesift.gateway.daemon import run_until_stopped
    from edgesift.gateway.state_dir import find_gateway, make_folder

    fields = rule_fields(context.params) | {
        key: context.params[key] for key in _RULE_OPTIONS + _THROTTLE_OPTIONS
    }
    if sources:
        fields["sources"] = [source for text in sources for source in split_names(text)]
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
        async with Client(address, token, ca_file) as client:
            try:
                status = await client.subscribe(name, replace=replace, **fields)
            except GatewayError as error:
                if error.status == 409:
                    raise EdgesiftError(
                        f"{error}: add --replace to change it, or choose another --name"
                    ) from None
                raise
            tell(f"subscribed as {name} to {_in_words(status)}; {status.backlog} waiting")
            tell(f"its rule {status.promise}")
            if status.unwanted_forwarded is not None:
                tell(f"expect about {status.unwanted_forwarded:.0%} of the other frames too")
            await Receiver(client, name, into, on_saved=show, on_problem=tell).run(once)

    run_until_stopped(receive(default_name(into) if name is None else name))


def _in_words(status: "SubscriptionStatus") -> str:
    if status.state:
        return "each change of state"
    classes = ", ".join(status.classes) if status.classes else f"all but {', '.join(status.excepted or ())}"
    if status.recall:
        return f"{classes}, at a {'pooled ' if status.pooled else ''}recall of {status.recall}"
    return f"{classes}, top-1 at {status.speed or f'exit {status.exit}'}"
