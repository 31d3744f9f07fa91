"""edgesift train"""

import time
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from edgesift.cli.options import AsJson, DataPath
from edgesift.cli.output import print_json, print_table, printable, tell

if TYPE_CHECKING:
    from edgesift.learn import Trained


def _print_recipe(name: str | None) -> None:
    if name is not None:
        from edgesift.learn import recipe_text

        print(recipe_text(name), end="")
        raise typer.Exit


def command(
    data: DataPath,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="MODEL", help="The .sift file to write.")],
    recipe: Annotated[str, typer.Option(metavar="NAME|FILE", help="The training settings.")] = "default",
    changes: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change one setting of the recipe.")
    ] = None,
    minutes: Annotated[
        float | None, typer.Option(help="The time for the whole command. By default it suits the data.")
    ] = None,
    size: Annotated[int | None, typer.Option(metavar="PX", help="The side of a square input.")] = None,
    precision: Annotated[
        Literal["auto", "int8", "float"], typer.Option(help="auto is int8, unless that loses accuracy.")
    ] = "auto",
    seed: Annotated[int, typer.Option(help="Sets the splits, the first weights and the augmentation.")] = 0,
    as_json: AsJson = False,
    print_recipe: Annotated[
        str | None,
        typer.Option(metavar="NAME", callback=_print_recipe, is_eager=True, help="Print a recipe and stop."),
    ] = None,
) -> None:
    """Train a classifier on labelled images, then quantise, calibrate and save it."""
    started = time.monotonic()
    from edgesift.learn import load_recipe, train

    settings = load_recipe(recipe, [*(changes or []), *([] if size is None else [f"size={size}"])])
    try:
        trained = train(
            data, output, settings, minutes=minutes, precision=precision, seed=seed, started=started
        )
    except KeyboardInterrupt:
        tell("stopped; the same command resumes")
        raise
    if as_json:
        print_json(_summary(trained, output))
    else:
        _describe(trained, output)


def _summary(trained: "Trained", output: Path) -> dict[str, object]:
    model, splits = trained.model, trained.splits
    return {
        "model": str(output),
        "classes": model.classes,
        "input_shape": model.preprocessing.shape,
        "images": {
            name: len(getattr(splits, name)) for name in ("train", "validation", "calibration", "test")
        },
        "skipped": splits.skipped,
        "notes": model.notes,
        "speeds": {speed: asdict(score) for speed, score in trained.scores.items()},
        "seconds": round(trained.seconds, 1),
    }


def _describe(trained: "Trained", output: Path) -> None:
    model, splits = trained.model, trained.splits
    print(
        f"{printable(str(output))}: {len(model.classes)} classes, "
        f"{model.preprocessing.width}×{model.preprocessing.height} px, {model.notes['precision']}, "
        f"{output.stat().st_size / 1000:,.0f} kB, made in {trained.seconds:,.0f} s\n"
    )
    rows = [
        (speed, f"{score.validation:.1%}", f"{score.test:.1%}", f"{score.mean_macs / 1e6:.2f}")
        for speed, score in trained.scores.items()
    ]
    counts = ("images", f"{len(splits.validation):,}", f"{len(splits.test):,}", "")
    print_table(("speed", "validation", "test", "million MACs"), [*rows, counts])
