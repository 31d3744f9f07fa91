"""edgesift cascade"""

from pathlib import Path
from typing import Annotated

import typer

from edgesift.cli.options import AsJson, Changes, OutputModel
from edgesift.cli.training.summary import print_trained


def command(
    models: Annotated[list[Path], typer.Argument(metavar="MODEL...", help=".sift files, in any order.")],
    data: Annotated[
        Path, typer.Option("--data", metavar="DATA", help="The labelled images to calibrate on.")
    ],
    output: OutputModel,
    changes: Changes = None,
    seed: Annotated[
        int, typer.Option(help="Sets the splits: give the one that the models were trained with.")
    ] = 0,
    mirror: Annotated[
        bool, typer.Option("--mirror", help="Run the costliest model again, on the mirrored image.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Join trained models so that each image stops at the first that is confident, or recalibrate one."""
    from edgesift.learn import combine
    from edgesift.learn.pipeline.recipe import load_goal

    print_trained(combine(models, data, output, load_goal(changes or []), seed, mirror), output, as_json)
