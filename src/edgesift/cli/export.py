"""edgesift export"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from edgesift.cli.options import ModelPath
from edgesift.cli.output import print_table, printable
from edgesift.errors import EdgesiftError
from edgesift.files import check_writable, replacing

if TYPE_CHECKING:
    from edgesift.model import Model, Speed

_BENCH_IMAGES = 32
_VERILOG_FILES = ("accelerator.v", "testbench.v", "pixels.hex", "answers.hex", "plan.json")


def command(
    model: ModelPath,
    to: Annotated[Literal["onnx", "c", "verilog"], typer.Option(help="The format.")],
    output: Annotated[
        Path,
        typer.Option(
            "--output", "-o", metavar="PATH", help="The file to write for onnx, or else the folder."
        ),
    ],
    speed: Annotated[
        Literal["fast", "medium", "slow"] | None,
        typer.Option(help="onnx, verilog: the exit to export; slow by default."),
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
    cycles: Annotated[
        int | None, typer.Option(help="verilog: the smallest design that takes this many an image.")
    ] = None,
    rate: Annotated[
        float | None, typer.Option(help="verilog: the same goal in images a second; 1,000 by default.")
    ] = None,
    clock_mhz: Annotated[
        float | None, typer.Option(help="verilog: the clock that a rate assumes; 100 by default.")
    ] = None,
    luts: Annotated[
        int | None,
        typer.Option(help="verilog: the most six-input LUTs. With no rate, the fastest design that fits."),
    ] = None,
    block_rams: Annotated[int | None, typer.Option(help="verilog: the most block RAMs of 36 kb.")] = None,
    data: Annotated[
        Path | None,
        typer.Option("--data", metavar="DATA", help="verilog: the test bench's images; noise by default."),
    ] = None,
) -> None:
    """Write a model for another runtime or a device."""
    from edgesift.images.data_files import data_files
    from edgesift.model import load_model

    goal = {"cycles": cycles, "rate": rate, "clock_mhz": clock_mhz, "luts": luts, "block_rams": block_rams}
    by_format: dict[str, dict[str, object]] = {
        "onnx": {"speed": speed, "float": as_float or None},
        "c": {"target": target, "name": name},
        "verilog": {"speed": speed, **goal, "data": data},
    }
    for kind, options in by_format.items():
        for option, value in options.items():
            if value is not None and option not in by_format[to]:
                raise EdgesiftError(f"--{option.replace('_', '-')} is for --to {kind}, not --to {to}")
    loaded = load_model(model)
    if to == "onnx":
        check_writable(output, model)
        _write_onnx(loaded, output, speed or "slow", as_float)
    elif to == "c":
        _write_c(loaded, model, output, name, target)
    else:
        _check_folder(output, _VERILOG_FILES, model, *(data_files(data) if data else []))
        _write_verilog(loaded, output, speed or "slow", data, **goal)


def _check_folder(folder: Path, names: tuple[str, ...], *inputs: Path | str) -> None:
    """An input may have one of these names, or a link of that name may lead to it."""
    for path in folder.glob("*"):
        if path.name in names:
            check_writable(path, *inputs)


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

    name = name_for(source) if name is None else name
    _check_folder(folder, (f"libsift_{name}.a", f"sift_{name}.h", f"sift_{name}_example.c"), source)
    done = export_c(model, folder, name, target)
    stack = f", {done.stack_bytes:,} of stack" if done.stack_bytes else ""
    print(printable(f"{folder}: {', '.join(done.files)} for {done.target}"))
    print(f"flash: {done.flash_bytes:,} bytes")
    parts = f"{done.scratch_bytes:,} of scratch{stack}, {done.image_bytes:,} of image"
    print(f"RAM: {done.ram_bytes:,} bytes ({parts})")


def _write_verilog(model: "Model", folder: Path, speed: "Speed", data: Path | None, **goal: Any) -> None:
    from edgesift.fpga.export import USUAL_CLOCK_MHZ, plan_accelerator, write_design
    from edgesift.images import open_data
    from edgesift.model import exit_for

    clock_mhz = goal["clock_mhz"] = USUAL_CLOCK_MHZ if goal["clock_mhz"] is None else goal["clock_mhz"]
    plan, pixels = plan_accelerator(model, speed=speed, **goal), None
    if data:
        images, _ = open_data(data).for_evaluation(model.preprocessing)
        pixels = images.spread(_BENCH_IMAGES).pixels(slice(None))
    write_design(model, plan, folder, speed, pixels)
    print(printable(f"{folder}: {', '.join(_VERILOG_FILES)}"))
    if len(model.stages) > 1:
        print(f"It always answers at exit {exit_for(speed, len(model.stages))}, as --speed {speed} does.")
    rows = [
        (row.name, row.kind, *(f"{n:,}" for n in (row.pe, row.simd, row.cycles, row.luts, row.block_rams)))
        for row in plan.layers
    ]
    print_table(("layer", "kind", "PE", "SIMD", "cycles", "LUTs", "block RAMs"), rows, text_columns=2)
    rate = f"{clock_mhz * 1e6 / plan.cycles:,.1f} a second at {clock_mhz:g} MHz"
    print(f"an image every {plan.cycles:,} cycles ({rate})")
    print(f"about {plan.luts:,} LUTs and {plan.block_rams:,} block RAMs")
