"""edgesift export"""

from pathlib import Path
from typing import Annotated, Literal

import typer

from edgesift.cli.options import ModelPath
from edgesift.cli.output import printable
from edgesift.files import check_writable, replacing


def command(
    model: ModelPath,
    to: Annotated[Literal["onnx"], typer.Option(help="The format.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="PATH", help="The file to write.")],
    speed: Annotated[Literal["fast", "medium", "slow"], typer.Option(help="The exit to export.")] = "slow",
    as_float: Annotated[
        bool,
        typer.Option("--float", help="Leave out the rounding, for a runtime that quantises its own way."),
    ] = False,
) -> None:
    """Write a model for another runtime."""
    from edgesift.exchange.onnx_out import to_onnx
    from edgesift.model import exit_for, load_model

    loaded = load_model(model)
    check_writable(output, model)
    network = to_onnx(loaded, exit_for(speed, len(loaded.stages)), quantized=not as_float)
    with replacing(output) as file:
        file.write(network.SerializeToString())
    height, width, channels = loaded.preprocessing.shape
    shapes = f"uint8 pixels (N, {height}, {width}, {channels}) in, logits (N, {len(loaded.classes)}) out"
    print(printable(f"{output}: {shapes}"))
