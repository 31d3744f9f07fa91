"""Arguments and options that several commands share."""

import csv
from pathlib import Path
from typing import Annotated, Literal

import typer

from edgesift.preprocessing import as_region

ModelPath = Annotated[Path, typer.Argument(metavar="MODEL", help="A .sift file.", show_default=False)]
DataPath = Annotated[
    Path,
    typer.Argument(
        metavar="DATA",
        help="Class folders, a CSV of paths and labels, or MNIST or CIFAR files.",
        show_default=False,
    ),
]
OutputModel = Annotated[
    Path, typer.Option("--output", "-o", metavar="MODEL", help="The .sift file to write.")
]
Changes = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change one setting, such as max_loss=0.02."),
]
Minutes = Annotated[
    float | None, typer.Option(help="The time for the whole command. By default it suits the data.")
]
Seed = Annotated[int, typer.Option(help="Sets the splits, the first weights and the augmentation.")]
PrecisionOption = Annotated[
    Literal["auto", "int8", "float"], typer.Option(help="auto is int8, unless that loses accuracy.")
]
RegionOption = Annotated[
    str | None,
    typer.Option(metavar="L,T,R,B", help="Look only at this part of each frame, such as 0.25,0,0.75,1."),
]
Unlabelled = Annotated[
    Path | None, typer.Option(metavar="DIR", help="More images, without labels, for the teacher to explain.")
]
OnCpu = Annotated[bool, typer.Option("--cpu", help="Train on the CPU, even if there is a GPU.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
SpeedOption = Annotated[
    Literal["auto", "fast", "medium", "slow"],
    typer.Option(help="The exit that answers; auto stops at the first that reaches its threshold."),
]


def split_names(text: str) -> list[str]:
    """Separated by commas or lines, with CSV's quotes around a name that holds a comma."""
    rows = csv.reader(text.splitlines(), skipinitialspace=True)
    return [name.strip() for row in rows for name in row if name.strip()]


def region_changes(region: str | None) -> list[str]:
    """The flag as a change to the recipe."""
    return [] if region is None else [f"region={list(as_region(region.split(',')))}"]
