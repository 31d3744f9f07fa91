"""edgesift convert"""

import re
from dataclasses import asdict
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from edgesift.cli.options import AsJson, OutputModel, PrecisionOption, split_names
from edgesift.cli.output import complain, print_json, print_table, printable, tell
from edgesift.errors import EdgesiftError
from edgesift.files import check_writable

if TYPE_CHECKING:
    from edgesift.exchange.onnx_in.conversion import Converted


def command(
    network: Annotated[
        Path, typer.Argument(metavar="NET.onnx", help="A float classifier.", show_default=False)
    ],
    data: Annotated[
        Path, typer.Option("--data", metavar="DATA", help="Labelled images like those it will see.")
    ],
    output: OutputModel,
    mean: Annotated[
        str | None, typer.Option(metavar="R,G,B", help="The mean it was trained with, on the 0 to 1 scale.")
    ] = None,
    std: Annotated[
        str | None, typer.Option(metavar="R,G,B", help="Likewise the std; 1/255 if it takes 0 to 255.")
    ] = None,
    classes: Annotated[
        str | None,
        typer.Option(metavar="A,B", help="Its outputs in order; by default DATA's classes, sorted."),
    ] = None,
    size: Annotated[
        str | None, typer.Option(metavar="PX|WxH", help="The input's size, if the network leaves it free.")
    ] = None,
    fit: Annotated[
        Literal["stretch", "crop"], typer.Option(help="Keep the whole frame, or keep its proportions.")
    ] = "stretch",
    bgr: Annotated[
        bool | None,
        typer.Option(
            "--bgr/--rgb", help="The order of its channels; by default RGB, unless BGR is clearly better."
        ),
    ] = None,
    precision: PrecisionOption = "auto",
    as_json: AsJson = False,
) -> None:
    """Import an ONNX classifier, then quantise, calibrate and save it."""
    means, stds, sides = _numbers("--mean", mean), _numbers("--std", std), _sides(size)

    from edgesift.exchange.onnx_in import from_onnx
    from edgesift.exchange.onnx_in.conversion import convert
    from edgesift.exchange.onnx_in.network import weight_files
    from edgesift.images import open_data
    from edgesift.images.data_files import data_files
    from edgesift.images.readers.index import class_name

    check_writable(output, network, *weight_files(network), *data_files(data))
    labelled = open_data(data)
    names = labelled.classes if classes is None else [class_name(name) for name in split_names(classes)]
    imported = partial(from_onnx, network, names, means, stds, sides, fit)
    model = imported(bool(bgr))
    as_bgr = imported(True) if bgr is None and model.preprocessing.channels == 3 else None
    converted = convert(model, labelled, precision, output, tell, as_bgr)
    if as_json:
        print_json(_summary(converted, output))
    else:
        _print_scores(converted, output)
    if converted.doubt:
        complain(converted.doubt)


def _numbers(option: str, text: str | None) -> list[float] | None:
    if text is None:
        return None
    try:
        return [float(Fraction(part)) for part in re.split(r"\s*,\s*|\s+", text.strip(" ,[]()"))]
    except (ValueError, ArithmeticError):
        raise EdgesiftError(f"{option} takes numbers such as 0.5,0.5,0.5 or 1/255, not {text!r}") from None


def _sides(text: str | None) -> tuple[int, int] | None:
    """(height, width)."""
    if text is None:
        return None
    if not (found := re.fullmatch(r"(\d{1,9})(?:[xX×](\d{1,9}))?", text.strip())):
        raise EdgesiftError(
            f"--size takes a side such as 224, or a width and height such as 320x240, not {text!r}"
        )
    return int(found[2] or found[1]), int(found[1])


def _summary(converted: "Converted", output: Path) -> dict[str, object]:
    return {
        "model": str(output),
        "classes": converted.model.classes,
        "input_shape": converted.model.preprocessing.shape,
        "precision": converted.model.notes["precision"],
        "accuracy": {split: asdict(score) for split, score in converted.scores.items()},
        "skipped": converted.skipped,
        "doubt": converted.doubt,
    }


def _print_scores(converted: "Converted", output: Path) -> None:
    model = converted.model
    print(
        f"{printable(str(output))}: {len(model.classes)} classes, "
        f"{model.preprocessing.width}×{model.preprocessing.height} px, {model.notes['precision']}, "
        f"{output.stat().st_size / 1000:,.0f} kB\n"
    )
    print_table(
        ("split", "images", "float network", "saved file"),
        [
            (split, f"{score.images:,}", f"{score.float_network:.1%}", f"{score.saved:.1%}")
            for split, score in converted.scores.items()
        ],
    )
