"""edgesift label"""

import asyncio
import json
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from edgesift.cli.options import AsJson, split_names
from edgesift.cli.output import print_json, print_table, printable, tell
from edgesift.files import check_writable

if TYPE_CHECKING:
    from edgesift.labelling.web.views import Views

_DOUBTS_SHOWN = 10


def command(
    frames: Annotated[
        list[Path],
        typer.Argument(metavar="FRAMES...", help="Folders, photos, videos or tables.", show_default=False),
    ],
    classes: Annotated[
        str | None,
        typer.Option(metavar="A,B=WORDS", help='The classes, such as "elk,empty=an empty trail".'),
    ] = None,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="The table to write, or to go on with.")
    ] = Path("labels.csv"),
    no_page: Annotated[bool, typer.Option("--no-page", help="Write the suggestions and stop.")] = False,
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="The page's port; by default any free one.")
    ] = 0,
    model: Annotated[
        str | None, typer.Option(metavar="NAME|FILE", help="The SigLIP model, which knows the names.")
    ] = None,
    teacher: Annotated[
        str | None, typer.Option(metavar="NAME|none", help="The timm network that adds its features.")
    ] = None,
    teacher_weights: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Its model.safetensors, in place of a download.")
    ] = None,
    seed: Annotated[
        int, typer.Option(min=0, max=2**32 - 1, help="Sets which frames are picked at random.")
    ] = 0,
    cpu: Annotated[bool, typer.Option("--cpu", help="Use the CPU, even if there is a GPU.")] = False,
    as_json: AsJson = False,
) -> None:
    """Suggest labels for frames from the names of the classes, and open a page to check them."""
    check_writable(output)

    from edgesift.gateway.daemon import run_until_stopped
    from edgesift.labelling.cache import Cache
    from edgesift.labelling.classes import Classes
    from edgesift.labelling.labeller import Labeller
    from edgesift.labelling.web.views import Views

    with closing(Cache()) as cache:
        labeller = Labeller(frames, output, Classes(split_names(classes or "")), cache, tell, seed)
        # Only now, so that a mistake in the arguments does not wait for a download.
        from edgesift.labelling.encoders import Encoders
        from edgesift.learn import ProgressBar

        steps, views = labeller.fill(Encoders(model, teacher, teacher_weights, cpu)), Views(labeller)
        with closing(ProgressBar("looking")) as bar:

            def step() -> bool:
                if (done := next(steps, None)) is not None:
                    bar.show(done / len(labeller.paths), f"{done:,} of {len(labeller.paths):,} frames")
                else:
                    bar.close()
                return done is not None

            if no_page:
                while step():
                    pass
            else:
                run_until_stopped(_with_page(views, port, step, as_json))
        _print_summary(views.status() | {"table": str(output), "doubts": views.doubts()}, as_json)


async def _with_page(views: "Views", port: int, step: Callable[[], bool], as_json: bool) -> None:
    from edgesift.labelling.web.server import serving

    async with serving(views, port) as address:
        print(json.dumps({"page": address}) if as_json else f"check the labels at {address}", flush=True)
        tell("every change is saved at once; press Ctrl-C when you have finished")
        while await asyncio.to_thread(step):
            pass
        await asyncio.Future()


def _print_summary(status: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print_json(status)
        return
    if not status["classes"]:
        return
    print(printable(f"{status['table']}: {status['progress']}"), end="\n\n")
    counts = ((each["name"], f"{each['checked']:,}", f"{each['suggested']:,}") for each in status["classes"])
    print_table(("class", "checked", "suggested"), counts)
    if doubts := status["doubts"][:_DOUBTS_SHOWN]:
        print("\nthe likeliest wrong labels:")
        print_table(("path", "label", "looks like"), (list(each.values()) for each in doubts), text_columns=3)
    print("", *map(printable, status["advice"]), sep="\n")
