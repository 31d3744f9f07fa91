"""edgesift bench"""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from edgesift.cli.options import AsJson
from edgesift.cli.output import print_json, print_table, printable, tell
from edgesift.errors import EdgesiftError

_IMAGES, _NOISE_IMAGES, _PEER_IMAGES = 200, 8, 32


def command(
    model: Annotated[
        Path | None, typer.Argument(metavar="MODEL", help="A .sift file.", show_default=False)
    ] = None,
    data: Annotated[
        Path | None, typer.Option("--data", metavar="DATA", help="Real images, which speed auto needs.")
    ] = None,
    with_peers: Annotated[
        bool, typer.Option("--peers", help="Also time ONNX Runtime and OpenVINO on the whole network.")
    ] = False,
    target: Annotated[str | None, typer.Option(help="A slower target than this CPU's best.")] = None,
    profile: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Also write this device's times, for search on another machine."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Time one image on one thread, called from Python."""
    if model is None and profile is None:
        raise EdgesiftError("give a MODEL to time, or --profile FILE")
    if profile:
        _write_profile(profile, model, data, target)
    if model:
        _time(model, data, with_peers, target, as_json)


def _write_profile(path: Path, model: Path | None, data: Path | None, target: str | None) -> None:
    from edgesift.files import check_writable
    from edgesift.images.data_files import data_files
    from edgesift.model import load_model
    from edgesift.runtime.profiling.latency_model import Device
    from edgesift.runtime.profiling.synthetic import synthetic_models

    check_writable(path, *([model] if model else []), *(data_files(data) if data else []))
    own = [load_model(model)] if model else []
    tell("timing layers of every kind; leave this machine idle")
    device = Device.measure([*own, *synthetic_models()], target)
    device.save(path)
    tell(printable(f"{path}: the times of {len(device.kinds)} kinds of kernel on {device.target}"))


def _time(model: Path, data: Path | None, with_peers: bool, target: str | None, as_json: bool) -> None:
    import numpy as np

    from edgesift.cli.unseen import unseen_images
    from edgesift.model import SPEEDS
    from edgesift.runtime import load
    from edgesift.runtime.profiling.benchmark import Workload, race

    classifier = load(model, target)
    shape, stages = classifier.model.preprocessing.shape, len(classifier.model.stages)
    if data:
        pixels = unseen_images(classifier.model, data).images.spread(_IMAGES).pixels(slice(None))
    else:
        pixels = np.random.default_rng(0).integers(256, size=(_NOISE_IMAGES, *shape), dtype=np.uint8)
    # Noise says nothing of how often real images stop early.
    speeds = [speed for speed in SPEEDS if speed == "slow" or (stages > 1 and (data or speed != "auto"))]
    workloads: dict[str, Workload] = {
        speed: (partial(classifier.run, speed=speed), list(pixels)) for speed in speeds
    }
    if with_peers:
        from edgesift.exchange.baselines import baseline_workloads

        workloads |= baseline_workloads(classifier.model, pixels[:: max(1, len(pixels) // _PEER_IMAGES)])
    times = race(workloads)
    own = {speed: times.pop(speed) for speed in speeds}
    if as_json:
        print_json({"latency_us": own["slow"], "speeds": own, "peers": times, "target": classifier.target})
        return
    rows = {f"edgesift {speed} ({classifier.target})": time for speed, time in own.items()} | times
    print_table(
        ("runtime", "µs an image", "against slow"),
        [(name, f"{time:,.1f}", f"{time / own['slow']:.2f}×") for name, time in rows.items()],
    )
