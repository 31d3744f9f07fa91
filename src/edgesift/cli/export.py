"""edgesift export"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from edgesift.cli.options import ModelPath
from edgesift.cli.output import printable
from edgesift.errors import EdgesiftError
from edgesift.files import check_writable, replacing

if TYPE_CHECKING:
    from edgesift.model import Model, Speed


def command(
    model: ModelPath,
    to: Annotated[Literal["onnx", "c"], typer.Option(help="The format.")],
    output: Annotated[
        Path,
        typer.Option(
            "--output", "-o", metavar="PATH", help="The file to write for onnx, or else the folder."
        ),
    ],
    speed: Annotated[
        Literal["fast", "medium", "slow"] | None,
        typer.Option(help="onnx: the exit to export; slow by default."),
    ] = None,
    as_float: Annotated[
        bool,
        typer.Option(
            "--float", help="onnx: leave out the rounding, for a runtime that quantises its own way."
        ),
    ] = False,
    target: Annotated[
        str | None,
        typer.Option(
            help="c: avx512, avx2-vnni, avx2, generic (any x86-64), neon-dot, neon (any AArch64), armv7, "
            "cortex-m4 or riscv32. By default, this machine's."
        ),
    ] = None,
    name: Annotated[
        str | None, typer.Option(help="c: all names begin with sift_NAME. By default, the file's name.")
    ] = None,
) -> None:
    """Write a model for another runtime or a device."""
    from edgesift.model import load_model

    by_format: dict[str, dict[str, object]] = {
        "onnx": {"--speed": speed, "--float": as_float or None},
        "c": {"--target": target, "--name": name},
    }
    for kind, options in by_format.items():
        for option, value in options.items():
            if value is not None and kind != to:
                raise EdgesiftError(f"{option} is for --to {kind}, not --to {to}")
    loaded = load_model(model)
    if to == "onnx":
        check_writable(output, model)
        _write_onnx(loaded, output, speed or "slow", as_float)
    else:
        _write_c(loaded, model, output, name, target)


def _write_onnx(model: "Model", output: Path, speed: "Speed", as_float: bool) -> None:
    from edgesift.exchange.onnx_out import to_onnx
    from edgesift.model import exit_for

    network = to_onnx(model, exit_for(speed, len(model.stages)), quantized=not as_float)
    with replacing(output) as file:
        file.write(network.SerializeToString())
    height, width, channels = model.preprocessing.shape
    shapes = f"uint8 pixels (N, {height}, {width}, {channels}) in, logits (N, {len(model.classes)}) out"
    print(printable(f"{output}: {shapes}"))


def _write_c(model: "Model", source: Path, folder: Path, name: str | None, target: str | None) -> None:
    from edgesift.exchange.c_library import export_c, name_for

    done = export_c(model, folder, name_for(source) if name is None else name, target)
    stack = f", {done.stack_bytes:,} of stack" if done.stack_bytes else ""
    print(printable(f"{folder}: {', '.join(done.files)} for {done.target}"))
    print(f"flash: {done.flash_bytes:,} bytes")
    parts = f"{done.scratch_bytes:,} of scratch{stack}, {done.image_bytes:,} of image"
    print(f"RAM: {done.ram_bytes:,} bytes ({parts})")
