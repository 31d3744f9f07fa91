"""edgesift train"""

import time
from pathlib import Path
from typing import Annotated

import typer

from edgesift.cli.options import (
    AsJson,
    Changes,
    DataPath,
    Minutes,
    OnCpu,
    OutputModel,
    PrecisionOption,
    RegionOption,
    Seed,
    Unlabelled,
    region_changes,
)
from edgesift.cli.training.summary import print_trained, resumable
from edgesift.errors import EdgesiftError
from edgesift.files import check_writable


def _print_recipe(name: str | None) -> None:
    if name is not None:
        from edgesift.learn.pipeline.recipe import recipe_text

        print(recipe_text(name), end="")
        raise typer.Exit


def command(
    data: DataPath,
    output: OutputModel,
    recipe: Annotated[str, typer.Option(metavar="NAME|FILE", help="The training settings.")] = "default",
    changes: Changes = None,
    minutes: Minutes = None,
    size: Annotated[int | None, typer.Option(metavar="PX", help="The side of a square input.")] = None,
    precision: PrecisionOption = "auto",
    region: RegionOption = None,
    unlabelled: Unlabelled = None,
    old: Annotated[
        Path | None,
        typer.Option("--from", metavar="MODEL", help="Continue from this model, and compare the two."),
    ] = None,
    seed: Seed = 0,
    cpu: OnCpu = False,
    as_json: AsJson = False,
    print_recipe: Annotated[
        str | None,
        typer.Option(metavar="NAME", callback=_print_recipe, is_eager=True, help="Print a recipe and stop."),
    ] = None,
) -> None:
    """Train a classifier on labelled images, then quantise, calibrate and save it."""
    started = time.monotonic()
    from edgesift.learn import lead_or_help, load_recipe, train
    from edgesift.learn.models.registry import is_saved_model

    def work() -> None:
        check_writable(output, recipe)
        flags = region_changes(region) + ([] if size is None else [f"size={size}"])
        settings = load_recipe(recipe, [*(changes or []), *flags])
        if old:
            if not is_saved_model(str(old)):
                raise EdgesiftError(f"--from takes a .sift file, not {old}")
            settings = settings.model_copy(update={"weights": str(old)})
        with resumable():
            trained = train(
                data,
                output,
                settings,
                unlabelled=unlabelled,
                minutes=minutes,
                precision=precision,
                seed=seed,
                cpu=cpu,
                started=started,
            )
        print_trained(trained, output, as_json)

    lead_or_help(work, cpu)
